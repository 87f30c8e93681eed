"""Extracts a question's speaker filter, period filter and expected answer type."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from sqlalchemy import exists, func, select

from tuskmate.storage.models.directory import NAME_KEY_LENGTH, Channel, Person
from tuskmate.storage.models.messages import Message
from tuskmate.storage.session import Session
from tuskmate.text.dates import Period, find_period
from tuskmate.text.normalization import normalize_text
from tuskmate.text.tokenization import contains_cjk, extract_terms

MAX_CHARACTERS = 2_000

# Captures the next characters at each offset where `build_name_pattern` lets a name start.
_NAME_START = re.compile(rf"(?<![\w-])(?=([^ ]{{1,{NAME_KEY_LENGTH}}}))", re.ASCII)

# Maps the pattern of a question for a date or a number to the pattern of its answer.
_ANSWER_PATTERNS = {
    re.compile(r"\bwhen\b|how long|什么时候|啥时|何时|哪天"): re.compile(
        r"(?:day|tonight|tomorrow|\bago|\blast|\bnext|recently|week|weekend|month|year)s?\b"
        r"|[昨今明前后]天|[周月号]"
    ),
    re.compile(r"how (?:many|much|fast|big|often)|多[少久长大]|几"): re.compile(r"\d"),
}


@dataclass(frozen=True)
class Question:
    text: str
    topic: str  # the text without the speakers' names, which would match every greeting
    speaker_ids: Collection[int]
    period: Period | None
    channel_ids: Collection[int]  # the channels to search
    aliases: Mapping[str, Sequence[str]]

    @cached_property
    def answer_pattern(self) -> re.Pattern[str] | None:
        for question_pattern, answer_pattern in _ANSWER_PATTERNS.items():
            if question_pattern.search(self.text):
                return answer_pattern
        return None


def normalize_query(query: str) -> str:
    return normalize_text(query[:MAX_CHARACTERS].encode(errors="replace").decode().replace("\0", " "))


def parse_question(
    session: Session,
    query: str,
    *,
    channel_ids: Collection[int],
    now: datetime,
    aliases: Mapping[str, Sequence[str]] = {},
) -> Question:
    text = topic = normalize_query(query)
    speakers = _find_named_speakers(session, text, channel_ids)
    for name in sorted(set(speakers.values()), key=lambda name: (-len(name), name)):
        topic = build_name_pattern(name).sub(_replace_with_pronoun, topic)
    period = _resolve_period(session, query[:MAX_CHARACTERS], channel_ids, now)
    topic = normalize_text(topic) if extract_terms(topic) else text
    return Question(text, topic, list(speakers), period, channel_ids, aliases)


def _replace_with_pronoun(name_match: re.Match[str]) -> str:
    """Return the first-person pronoun for `name_match`, or "" in Chinese, which usually omits it."""
    if contains_cjk(name_match.string):
        return ""
    return "my" if name_match[0].endswith("'s") else "i"


def _resolve_period(
    session: Session, query: str, channel_ids: Collection[int], now: datetime
) -> Period | None:
    """Parse the period of `query`. An absolute date without a year is relative to the last message.

    In a history that ended years ago, "in May" is its last May, but "last week" is still relative to `now`.
    """
    if (period := find_period(query, now)) is None:
        return None
    sent_times = select(Message.sent_at).where(Message.channel_id == Channel.id, Message.searchable)
    last_sent_at = sent_times.order_by(Message.sent_at.desc()).limit(1).scalar_subquery()
    history_end = session.scalar(
        select(func.max(last_sent_at)).select_from(Channel).where(Channel.id.in_(channel_ids))
    )
    if history_end is None or history_end >= period.start:
        return period
    past_period = find_period(query, history_end.astimezone(now.tzinfo))
    return past_period if past_period and f"{past_period.start:%m-%d}" == f"{period.start:%m-%d}" else period


def _find_named_speakers(session: Session, text: str, channel_ids: Collection[int]) -> dict[int, str]:
    """Map the id of each author in `channel_ids` to their full or first name, if `text` contains it."""
    has_message = exists().where(
        Message.author_id == Person.id, Message.channel_id.in_(channel_ids), Message.searchable
    )
    statement = select(Person.id, Person.name).where(Person.name_key.in_(_list_name_keys(text)), has_message)
    speakers: dict[int, str] = {}
    for person_id, display_name in session.execute(statement):
        full_name = normalize_text(display_name)
        for name in (full_name, full_name.partition(" ")[0]):
            if (
                len(name) > 1
                and name in text
                and extract_terms(name)
                and build_name_pattern(name).search(text)
            ):
                speakers.setdefault(person_id, name)
    return speakers


def _list_name_keys(text: str) -> set[str]:
    """Return every `Person.name_key` that a name in the normalized `text` could have."""
    return {
        match[1][:length] for match in _NAME_START.finditer(text) for length in range(1, len(match[1]) + 1)
    }


def build_name_pattern(name: str) -> re.Pattern[str]:
    """Return a pattern that matches `name` as whole words. CJK characters count as word boundaries."""
    return re.compile(rf"@?(?<![\w-]){re.escape(name)}(?![\w-])(?:['’]s\b)?", re.ASCII)
