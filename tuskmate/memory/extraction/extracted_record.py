"""A record before it is stored, and the quotes that support it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import NamedTuple

from tuskmate.core.clock import find_timezone
from tuskmate.core.settings import Settings
from tuskmate.memory.records.entities import Entity
from tuskmate.storage.models.directory import Person
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.records import Kind

MAX_CHARACTERS = 1000  # of an extracted record's text, reason or quote
_QUOTED_TEXT = re.compile(r"^ *[>＞]{3}.*|^ *[>＞][^\n]*|```.*?(?:```|\Z)", re.MULTILINE | re.DOTALL)


class Quote(NamedTuple):
    message: Message
    text: str


@dataclass(frozen=True, kw_only=True)
class ExtractedRecord:
    kind: Kind
    text: str
    quotes: Sequence[Quote]  # the first is the primary source
    confidence: float
    assignees: Sequence[Person] = ()  # several if the name is ambiguous
    due: date | None = None
    subject: str = ""
    reason: str = ""
    rejected: Sequence[str] = ()
    entities: Sequence[Entity] = ()
    is_transient: bool | None = None  # None unless an LLM judged whether it expires soon

    @property
    def message(self) -> Message:
        return self.quotes[0].message

    @property
    def assignee(self) -> Person | None:
        return self.assignees[0] if len(self.assignees) == 1 else None


def strip_quoted_text(text: str) -> str:
    """Remove quotations and code blocks from `text`, since they are not its author's statements."""
    return _QUOTED_TEXT.sub("", text).strip()


def extract_quoted_text(text: str) -> str:
    return "\n".join(_QUOTED_TEXT.findall(text))


def get_local_time(message: Message, settings: Settings) -> datetime:
    """Return `message.sent_at` in its author's time zone."""
    zone = find_timezone(message.author.zone) if message.author else None
    return message.sent_at.astimezone(zone or settings.zone)
