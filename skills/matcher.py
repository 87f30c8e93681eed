"""The entry types of the skill registry, and the command matcher."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from skills.request import ActionRequest, CommandRequest
from tuskmate.core.replies import Reply
from tuskmate.inference.classifier import Classification
from tuskmate.jobs.payloads import Payload
from tuskmate.memory.query_analysis import POLITE_PREFIX
from tuskmate.services import Services
from tuskmate.storage.models.messages import Message
from tuskmate.storage.session import CommitPoints, Session

Skill = Callable[[CommandRequest], Reply | None]
Action = Callable[[ActionRequest], Reply | None]

_POLITE_PREFIXES = f"(?:{POLITE_PREFIX})*"
_MAX_PREFIX_LENGTH = 400


@dataclass(frozen=True)
class Command:
    """Aliases are separated by "|". In each, "…" marks where the argument goes.

    A Chinese alias needs no separator before its argument, unless ":…" requires a space or a colon.
    """

    name: str
    run: Skill
    aliases: str


class MutatingCommand(Command):
    """A command that needs a mention, and that a question such as "share?" never runs."""


@dataclass(frozen=True)
class Listener:
    """Runs on each live message not addressed to the bot, if `accepts`, which must be fast, is True."""

    name: str
    run: Skill
    accepts: Callable[[Services, Message, Classification], bool]


@dataclass(frozen=True)
class PeriodicTask:
    """Runs at startup and after each `interval`, and queries what is due. `run` may yield commit points."""

    payload_type: type[Payload]
    run: Callable[[Services, Session, datetime], CommitPoints | None]
    interval: timedelta


class CommandMatch(NamedTuple):
    command: Command
    alias: str
    argument: str
    slash: bool


class CommandMatcher:
    def __init__(self, commands: Sequence[Command]) -> None:
        aliases = [(alias.strip(), command) for command in commands for alias in command.aliases.split("|")]
        sorted_aliases = sorted(aliases, key=lambda pair: -len(pair[0]))
        self._patterns = [(_compile_alias(alias), alias, command) for alias, command in sorted_aliases]

    def find_matches(self, text: str) -> Iterator[CommandMatch]:
        """Yield every command that matches `text`, longest alias first."""
        prefix = "".join(map(_normalize_width, text[:_MAX_PREFIX_LENGTH]))
        for pattern, alias, command in self._patterns:
            if match := pattern.match(prefix):
                # Slice the argument from the original `text`, to preserve its punctuation.
                start, end = (
                    match.span("argument") if "argument" in pattern.groupindex else (match.end(), None)
                )
                slash = bool(match["slash"]) and not alias.startswith("…")  # "/tmp … done" is a path
                yield CommandMatch(command, alias, text[start:end].strip(), slash=slash)


def _compile_alias(alias: str) -> re.Pattern[str]:
    if alias.count("…") == 2:  # an infix alias: the argument is the whole text
        infix = re.escape(alias.strip("… "))
        return re.compile(rf"(?P<slash>/)?{_POLITE_PREFIXES}(?=.{{1,200}}?{infix})", re.IGNORECASE)
    separator = r"(?(slash)|(?![^\s:,]))" if ":…" in alias else ""
    leading_pattern, ellipsis, trailing_pattern = (
        re.escape(part.strip()).replace(r"\ ", r"\s+") for part in alias.replace(":…", "…").partition("…")
    )
    prefix = rf"(?P<slash>/)?{_POLITE_PREFIXES}{leading_pattern}" + (
        r"(?![a-z0-9_/-]|\.\w)" if leading_pattern[-1:].isascii() and leading_pattern else ""
    )
    if ellipsis and not trailing_pattern:
        return re.compile(rf"{prefix}{separator}[ :,]*", re.IGNORECASE)
    argument = r"\s*(?P<argument>.{1,200}?)\s*" if ellipsis else ""
    return re.compile(rf"{prefix}{argument}{trailing_pattern}(?:,? please)?[\s?!.。]*\Z", re.IGNORECASE)


def _normalize_width(character: str) -> str:
    """Convert a full-width `character` to its ASCII form. The result is always one character."""
    normalized_character = "'" if character == "’" else unicodedata.normalize("NFKC", character)
    return normalized_character if len(normalized_character) == 1 else character
