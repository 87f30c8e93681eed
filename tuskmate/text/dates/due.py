"""Selects the due date among the date phrases of a message."""

import re
from calendar import FRIDAY, WEDNESDAY
from datetime import UTC, date, datetime, timedelta

from tuskmate.text.dates.grammar import DateMatch, find_date_matches
from tuskmate.text.dates.lexicon import normalize_date_text
from tuskmate.text.dates.spans import ReferenceTime, TimeSpan

_CONTEXT_LENGTH = 40
_DATE_MARKER = "\x01"  # replaces the date phrase in its context
_FILLER = (
    r"(?:\W|\b(?:on|the|is|date|at|of|end|start|early|mid|eod|cob|day|noon|\d+ ?[ap]m|\d+)\b"
    r"|[是为在于]|日期|时间)*"
)
_TIME = r"[ )早晚上中下午班傍凌晨底末初旬间点半分:\d一二两三四五六七八九十]*"

# Ranks by how strongly the context marks a date, written @, as the due date. The first match applies.
_NOT_DUE, _INCIDENTAL, _MENTIONED, _IMPLIED, _MARKED, _DECLARED, _RESCHEDULED = range(7)
_CONTEXT_RULES = [
    (_NOT_DUE, r"\b(?:since|every|each|not|instead of|was|were)(?: due| on| by)* @"),
    (_NOT_DUE, r"(?:不是|每个?)@|@(?:以来|不行|来不及)"),
    (_INCIDENTAL, r"\b(?:from|starting|after|originally)(?: on)? @"),
    (_INCIDENTAL, r"(?:原定于?|原计划|本来|从)@|@(?:开始|起(?!草)|请假|休假|到(?!期)|至(?!少))"),
    (_RESCHEDULED, rf"\b(?:mov|push|postpon|extend|reschedul|slip|delay).{{0,30}} to{_FILLER}@"),
    (_RESCHEDULED, rf"[改推延挪迟期][到至成为]{_FILLER}@"),
    (_DECLARED, rf"\b(?:due(?: by)?|deadline|ddl|eta|later than){_FILLER}@"),
    (_DECLARED, rf"(?:截[止至]到?|最[晚迟]){_FILLER}@|@{_TIME}(?:截止|到期)"),
    (_MARKED, rf"\b(?:by|before|until|till){_FILLER}@|@ (?:eod|at the latest)"),
    (_MARKED, rf"@{_TIME}(?:[之以]?前(?![端台])|之?内|为止)"),
    (_IMPLIED, r"@的\S{1,8}?[之以]?前(?![端台])"),  # before an event on that date
    (_INCIDENTAL, r"\b(?:out|off|away|ooo)(?: on)? @|(?:\bfor |准备)@(?:'s|的)"),
    (_MENTIONED, r"@的(?:时候|话)"),
    (_NOT_DUE, r"@(?:'s|的)"),  # in "Monday's notes" the date is a modifier
]
_RANK_PATTERNS = [
    (re.compile(pattern.replace("@", _DATE_MARKER), re.ASCII), rank) for rank, pattern in _CONTEXT_RULES
]
_SELF_MARKED = re.compile(r"^(?:in|within|by|before|eo[dwmqyb]|cob|end of)\b|[内前]$")
_CLAUSE_BREAK = re.compile(r"[,;.!?。\n]|\b(?:so|for|because|and|but|then)\b")
_EARLY = re.compile(
    rf"(?:early|(?:start|beginning) of(?: the)?) {_DATE_MARKER}|{_DATE_MARKER}月?初(?![稿版步])"
)
_MONTH_PART = re.compile(rf"(?:end of|mid|early)[ -]{_DATE_MARKER}|{_DATE_MARKER}[底末初中]")
_MIDDLE = re.compile(
    rf"\b(?:mid|middle of(?: the)?)[ -]{_DATE_MARKER}|{_DATE_MARKER}月?中(?![午国文])", re.ASCII
)


def _get_context(text: str, match: DateMatch) -> str:
    return (
        text[max(0, match.start - _CONTEXT_LENGTH) : match.start]
        + _DATE_MARKER
        + text[match.end : match.end + _CONTEXT_LENGTH]
    )


def _rank_match(text: str, match: DateMatch) -> int:
    context = _get_context(text, match)
    rank = next((rank for pattern, rank in _RANK_PATTERNS if pattern.search(context)), _MENTIONED)
    if rank != _MENTIONED:
        return rank
    if _SELF_MARKED.search(text[match.start : match.end]):
        return _MARKED if _is_time_of_day(match) else _IMPLIED
    is_coarse = match.span and match.span.unit in ("month", "quarter", "year")
    return _INCIDENTAL if is_coarse and not _MONTH_PART.search(context) else _MENTIONED


def _get_due_day(span: TimeSpan, *, context: str, today: date) -> date:
    """Return the due date for `span`: by default a week's Friday, or the last day of any other unit."""
    first_day, last_day = span.start.date(), span.end.date() - timedelta(days=1)
    day = last_day
    if span.unit in ("week", "month", "quarter", "year") and _EARLY.search(context):
        day = first_day
    elif span.unit == "weekend" and f"before {_DATE_MARKER}" in context:
        day = first_day - timedelta(days=1)
    elif span.unit == "week":
        day = first_day + timedelta(days=WEDNESDAY if _MIDDLE.search(context) else FRIDAY)
    elif span.unit in ("month", "year") and _MIDDLE.search(context):
        day = first_day.replace(day=15) if span.unit == "month" else first_day.replace(month=6, day=30)
    return day if day >= today else last_day


def _rank_matches(text: str, matches: list[DateMatch]) -> list[tuple[int, DateMatch]]:
    """Rank `matches`. A time of day passes its rank to a date in the same clause ("by EOD Friday")."""
    ranked_matches: list[tuple[int, DateMatch]] = []
    for match in matches:
        rank = _rank_match(text, match)
        if ranked_matches and rank > _INCIDENTAL and ranked_matches[-1][0] > _INCIDENTAL:
            previous_rank, previous_match = ranked_matches[-1]
            gap_text = text[previous_match.end : match.start].strip(", ")
            if _is_time_of_day(previous_match) != _is_time_of_day(match) and not _CLAUSE_BREAK.search(
                gap_text
            ):
                ranked_matches[-1] = (
                    max(rank, previous_rank),
                    previous_match if _is_time_of_day(match) else match,
                )
                continue
        ranked_matches.append((rank, match))
    return [(rank, match) for rank, match in ranked_matches if rank > _NOT_DUE]


def _is_time_of_day(match: DateMatch) -> bool:
    return match.span is not None and match.span.unit == "clock"


def find_due_date(text: str, sent_at: datetime) -> date | None:
    """Return the due date in `text`, or None if it is absent or ambiguous (see `find_ambiguous_date`).

    `sent_at` is aware and in the author's zone. Weeks start on Monday. Business days skip weekends only.
    """
    text, today = normalize_date_text(text).strip(), sent_at.date()
    candidates: list[tuple[tuple[int, bool], date | None]] = []
    for rank, match in _rank_matches(text, find_date_matches(text, ReferenceTime(sent_at, forward=True))):
        day = _get_due_day(match.span, context=_get_context(text, match), today=today) if match.span else None
        if day is None or day >= today:
            # At equal rank, prefer any date to today: "found it today, will fix it tomorrow".
            candidates.append(((rank, day != today or rank > _MENTIONED), day))
        elif rank >= _MARKED and re.search(r"\d", text[match.start : match.end]):
            candidates.append(((_NOT_DUE, False), day))  # an explicit date in the past
    return max(candidates, key=lambda candidate: candidate[0])[1] if candidates else None


def find_ambiguous_date(text: str) -> str | None:
    """Return the first date in `text`, verbatim, that is ambiguous (01/02) or invalid (30 February)."""
    matches = find_date_matches(normalize_date_text(text), ReferenceTime(datetime.now(UTC), forward=True))
    return next((text[match.start : match.end] for match in matches if match.span is None), None)
