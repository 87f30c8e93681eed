"""Calendar arithmetic on time spans, relative to a reference time."""

import itertools
from calendar import SATURDAY
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from dateutil.relativedelta import relativedelta

from tuskmate.core.clock import resolve_local_time

_UNIT_LENGTHS = {
    "day": relativedelta(days=1),
    "week": relativedelta(weeks=1),
    "fortnight": relativedelta(weeks=2),
    "month": relativedelta(months=1),
    "quarter": relativedelta(months=3),
    "year": relativedelta(years=1),
}
_MONTHS_PER_UNIT = {"month": 1, "quarter": 3, "year": 12}
# On 12 January, "10 January" resolves to two days ago rather than next year.
_PAST_DATE_TOLERANCE = timedelta(days=14)


@dataclass(frozen=True)
class TimeSpan:
    """The half-open interval [`start`, `end`). The `unit` "clock" is a day implied by a time of day."""

    start: datetime
    end: datetime
    unit: str

    def __post_init__(self) -> None:
        """Resolve boundaries in a DST gap, where tzinfo implementations disagree on the UTC offset."""
        object.__setattr__(self, "start", resolve_local_time(self.start))
        object.__setattr__(self, "end", resolve_local_time(self.end))


def shift_datetime(timestamp: datetime, count: int, unit: str) -> datetime:
    if unit in ("minute", "hour"):  # elapsed time, also across a DST transition
        return (timestamp.astimezone(UTC) + timedelta(**{f"{unit}s": count})).astimezone(timestamp.tzinfo)
    if unit == "workday":
        days = (timestamp + timedelta(days=step if count > 0 else -step) for step in itertools.count(1))
        workdays = (day for day in days if day.weekday() < SATURDAY)
        return [timestamp, *itertools.islice(workdays, abs(count))][-1]
    return timestamp + _UNIT_LENGTHS[unit] * count


def get_calendar_span(unit: str, timestamp: datetime, *, offset: int = 0) -> TimeSpan:
    """Return the day, week (from Monday), month, quarter or year `offset` units after `timestamp`'s."""
    start = timestamp.replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
    if unit == "week":
        start -= timedelta(days=start.weekday())
    elif month_count := _MONTHS_PER_UNIT.get(unit):
        start = start.replace(month=start.month - (start.month - 1) % month_count, day=1)
    start = shift_datetime(start, offset, unit)
    return TimeSpan(start, shift_datetime(start, 1, unit), unit)


@dataclass(frozen=True)
class ReferenceTime:
    """A message's send time. If `forward`, an unqualified "Friday" or "May" is in the future."""

    now: datetime
    forward: bool

    def get_span(self, year: int, month: int = 1, day: int = 1, *, unit: str = "day") -> TimeSpan:
        return get_calendar_span(unit, self.now.replace(year=year, month=month, day=day))

    def get_weekday_span(self, weekday: int, *, weeks: int) -> TimeSpan:
        return get_calendar_span("day", self.now, offset=7 * weeks + weekday - self.now.weekday())

    def find_nearest_span(self, build_span: Callable[[int], TimeSpan], *, lenient: bool = False) -> TimeSpan:
        """Return the first valid `build_span(0)`, `build_span(±1)`... in the direction of `forward`."""
        min_end = self.now - _PAST_DATE_TOLERANCE if lenient else self.now
        for offset in range(9) if self.forward else range(0, -9, -1):  # Leap days can be 8 years apart.
            try:
                span = build_span(offset)
            except ValueError:
                continue
            if span.end > min_end if self.forward else span.start <= self.now:
                return span
        raise ValueError("no valid date within 8 offsets of the reference time")
