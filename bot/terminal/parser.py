"""Parses and validates the input lines of `tuskmate chat --json`."""

import re
from datetime import datetime
from typing import Annotated, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    field_validator,
    model_validator,
)

from tuskmate.memory.messages import MAX_CHARACTERS
from tuskmate.text.normalization import normalize_text

BOT_NAMES = ("tuskmate", "bot")
_MENTION = re.compile(r"(?<![A-Za-z0-9._])[@＠](\w+(?:[.-]\w+)*)")

Name = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200, pattern=r"^[^\x00]*$")
]


class InputLine(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, hide_input_in_errors=True)

    channel: Name
    user: Name
    id: Name | None = None
    text: str | None = Field(None, max_length=MAX_CHARACTERS)
    click: Name | None = None
    delete: Name | None = None
    thread: Name | None = None
    time: datetime | None = None
    admin: bool = False
    guest: bool | None = None
    private: bool | None = None
    direct: bool | None = None
    project: Name | None = None

    @field_validator("time")
    @classmethod
    def _validate_year(cls, time: datetime | None) -> datetime | None:
        if time and not 1970 <= time.year <= 2200:
            raise ValueError("should be between the years 1970 and 2200")
        return time

    @model_validator(mode="after")
    def _validate_single_action(self) -> Self:
        if self.text is None and not (self.click or self.delete):
            raise ValueError("an event needs text, click or delete")
        if self.delete and (self.click or self.text is not None):
            raise ValueError("delete goes in an event of its own")
        return self


def format_validation_error(validation_error: ValidationError) -> str:
    return "; ".join(
        ": ".join([*map(str, error["loc"]), error["msg"]]) for error in validation_error.errors()
    )


def parse_mentions(text: str, user_names: list[str]) -> tuple[str, bool, list[str]]:
    """Return `text` without the bot's mention, whether it mentions the bot, and the mentioned users."""
    names_by_length = sorted([*BOT_NAMES, *user_names], key=len, reverse=True)
    mentioned_names: list[str] = []

    def resolve_mention(mention: re.Match[str]) -> str:
        token = mention[1]
        # Chinese has no word separators, so a user name may be only a prefix of `token`.
        name = next(
            (candidate for candidate in names_by_length if _starts_with_name(token, candidate)), token
        )
        mentioned_names.append(name)
        return ("" if name in BOT_NAMES else f"@{name}") + token[len(name) :]

    # In a diff or a code block, "@" is syntax.
    prose, *code_parts = re.split(r"(?m)(?=```|^diff --git |^--- \S)", text, maxsplit=1)
    text = _MENTION.sub(resolve_mention, prose) + "".join(code_parts)
    users = [name for name in dict.fromkeys(mentioned_names) if name not in BOT_NAMES]
    mentions_bot = any(name in BOT_NAMES for name in mentioned_names)
    return text.lstrip(" ,，:：\u3000") if mentions_bot else text, mentions_bot, users


def _starts_with_name(token: str, name: str) -> bool:
    suffix = normalize_text(token[len(name) :])
    return normalize_text(token[: len(name)]) == normalize_text(name) and not (suffix and suffix[0].isascii())
