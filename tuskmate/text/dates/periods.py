"""Finds the past time period that a question or command refers to."""

import re
from dataclasses import dataclass
from datetime import datetime

from tuskmate.text.dates.grammar import find_date_matches
from tuskmate.text.dates.lexicon import normalize_date_text
from tuskmate.text.dates.spans import ReferenceTime, TimeSpan

_SINCE = re.compile(r"(?:\bsince (?:the )?|自从?)$", re.ASCII)
_ONWARDS = re.compile(r"以来|至今|到现在|[之以]后| onwards?| (?:to|until) now")
_THROUGH = re.compile(r" ?(?:to|until|till|through|and|[-~到至]|\.\.) ?")


@dataclass(frozen=True)
class Period:
    """The half-open interval [`start`, `end`). `text` is the phrase that it was parsed from."""

    start: datetime
    end: datetime
    text: str


def _resolve_phrase(phrase: str, reference_time: datetime, *, forward: bool) -> TimeSpan | None:
    return next(
        (match.span for match in find_date_matches(phrase, ReferenceTime(reference_time, forward))), None
    )


def _resolve_range(
    start_phrase: str, end_phrase: str, now: datetime
) -> tuple[TimeSpan | None, TimeSpan | None]:
    """Resolve both ends of "March to May 2023". An underspecified end is relative to the other one."""
    start_span, end_span = (
        _resolve_phrase(phrase, now, forward=False) for phrase in (start_phrase, end_phrase)
    )
    if start_span and _resolve_phrase(end_phrase, now, forward=True) not in (end_span, None):
        return start_span, _resolve_phrase(end_phrase, start_span.start, forward=True)
    if start_span and end_span and start_span.start >= end_span.end:
        return _resolve_phrase(start_phrase, end_span.start, forward=False), end_span
    return start_span, end_span


def find_period(text: str, now: datetime) -> Period | None:
    """Return the first period in `text` that starts by `now`, which is aware and in the author's zone."""
    text = text.strip()
    normalized_text = normalize_date_text(text)
    matches = find_date_matches(normalized_text, ReferenceTime(now, forward=False))
    for match, next_match in zip(matches, [*matches[1:], None], strict=False):
        # Datetimes of one zone compare by wall time, which repeats in a DST fold.
        if match.span is None or match.span.start.timestamp() > now.timestamp():
            continue
        start_offset, end_offset, end = match.start, match.end, match.span.end
        if (
            next_match
            and next_match.span
            and _THROUGH.fullmatch(normalized_text, end_offset, next_match.start)
        ):
            start_span, end_span = _resolve_range(
                normalized_text[start_offset:end_offset],
                normalized_text[next_match.start : next_match.end],
                now,
            )
            if start_span and end_span and start_span.start < end_span.end:
                return Period(start_span.start, end_span.end, text[start_offset : next_match.end])
        if since_match := _SINCE.search(normalized_text, max(0, start_offset - 10), start_offset):
            start_offset, end = since_match.start(), now
        if onwards_match := _ONWARDS.match(normalized_text, end_offset):
            end_offset, end = onwards_match.end(), now
        return Period(match.span.start, end, text[start_offset:end_offset])
    return None
