"""Converts the named groups of each kind of date phrase to a `TimeSpan`."""

from calendar import FRIDAY, SATURDAY
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime, timedelta

from dateutil import relativedelta

from tuskmate.text.dates.lexicon import (
    MONTHS,
    NAMED_DAYS,
    ORDINALS,
    SEASONS,
    SHIFTS,
    UNITS,
    WEEKDAYS,
    parse_number,
)
from tuskmate.text.dates.spans import ReferenceTime, TimeSpan, get_calendar_span, shift_datetime

MatchGroups = Mapping[str, str]

_HALF_UNITS = {"hour": (30, "minute"), "day": (0, "day"), "month": (15, "day"), "year": (6, "month")}


def _get_offset(groups: MatchGroups) -> int | None:
    return 2 if "after_next" in groups else SHIFTS.get(groups.get("shift", ""))


def _get_year(groups: MatchGroups, reference: ReferenceTime) -> int | None:
    if "year" in groups:
        year = parse_number(groups["year"])
        return year + 2000 if year < 100 else year
    offset = _get_offset(groups)
    return None if offset is None else reference.now.year + offset


def resolve_named_day(groups: MatchGroups, reference: ReferenceTime) -> TimeSpan:
    return get_calendar_span(
        "day", reference.now, offset=NAMED_DAYS[groups["name"]] + 7 * parse_number(groups.get("weeks", "0"))
    )


def resolve_weekday(groups: MatchGroups, reference: ReferenceTime) -> TimeSpan:
    day, week_offset, today = WEEKDAYS[groups["weekday"]], _get_offset(groups), reference.now.weekday()
    if groups.get("bare_shift") == "last":
        week_offset = -1 if day >= today else 0
    elif groups.get("bare_shift") == "next":
        week_offset = 1
    elif week_offset is None or (week_offset == 0 and reference.forward and today >= SATURDAY):
        week_offset = int(day < today) if reference.forward else -int(day > today)
    return reference.get_weekday_span(day, weeks=week_offset + parse_number(groups.get("weeks", "0")))


def resolve_weekend(groups: MatchGroups, reference: ReferenceTime) -> TimeSpan:
    week_offset = _get_offset(groups) or (
        0 if reference.forward or reference.now.weekday() >= SATURDAY else -1
    )
    start = reference.get_weekday_span(SATURDAY, weeks=week_offset).start
    return TimeSpan(start, get_calendar_span("day", start, offset=2).start, "weekend")


def resolve_calendar_unit(groups: MatchGroups, reference: ReferenceTime) -> TimeSpan:
    return get_calendar_span(UNITS[groups["unit"]], reference.now, offset=_get_offset(groups) or 0)


def resolve_calendar_date(groups: MatchGroups, reference: ReferenceTime) -> TimeSpan:
    """Return a day or a whole month, in the explicit year or else the one nearest to `reference`."""
    month = MONTHS.get(groups["month"]) or parse_number(groups["month"])
    day, unit = parse_number(groups.get("day", "1")), "day" if "day" in groups else "month"
    if year := _get_year(groups, reference):
        return reference.get_span(year, month, day, unit=unit)
    if groups.get("bare_shift") in ("last", "next"):
        step = SHIFTS[groups["bare_shift"]]
        reference = ReferenceTime(shift_datetime(reference.now, step, "month"), forward=step > 0)
    return reference.find_nearest_span(
        lambda year_offset: reference.get_span(reference.now.year + year_offset, month, day, unit=unit),
        lenient="day" in groups,
    )


def resolve_unordered_date(groups: MatchGroups, reference: ReferenceTime) -> TimeSpan:
    """Accept 20/1 and 1/20 as the same day. Raise `ValueError` for an ambiguous date such as 01/02."""
    month, day = sorted((groups["first"], groups["second"]), key=int)
    if int(month) < int(day) <= 12:
        raise ValueError("the order of day and month is ambiguous")
    return resolve_calendar_date({**groups, "month": month, "day": day}, reference)


def resolve_day_of_month(groups: MatchGroups, reference: ReferenceTime) -> TimeSpan:
    def get_day_in_month(offset: int) -> TimeSpan:
        return get_calendar_span(
            "day", shift_datetime(reference.now, offset, "month").replace(day=parse_number(groups["day"]))
        )

    offset = _get_offset(groups)
    return reference.find_nearest_span(get_day_in_month) if offset is None else get_day_in_month(offset)


def _resolve_month(groups: MatchGroups, reference: ReferenceTime) -> TimeSpan:
    resolve_span = resolve_calendar_date if "month" in groups else resolve_calendar_unit
    return resolve_span(groups, reference)


def resolve_nth_weekday(groups: MatchGroups, reference: ReferenceTime) -> TimeSpan:
    month = _resolve_month(groups, reference)
    ordinal = ORDINALS[groups["ordinal"]]
    day = relativedelta.weekday(WEEKDAYS[groups["weekday"]], ordinal)
    return get_calendar_span(
        "day", month.start + relativedelta.relativedelta(day=1 if ordinal > 0 else 31, weekday=day)
    )


def resolve_last_workday(groups: MatchGroups, reference: ReferenceTime) -> TimeSpan:
    month = _resolve_month(groups, reference)
    last_day = month.end - timedelta(days=1)
    return get_calendar_span("day", last_day - timedelta(days=max(0, last_day.weekday() - FRIDAY)))


def resolve_year(groups: MatchGroups, reference: ReferenceTime) -> TimeSpan:
    return reference.get_span(parse_number(groups["year"]), unit="year")


def resolve_quarter(groups: MatchGroups, reference: ReferenceTime) -> TimeSpan:
    def get_span_in_year(year: int) -> TimeSpan:
        return reference.get_span(year, 3 * parse_number(groups["quarter"]) - 2, unit="quarter")

    if explicit_year := _get_year(groups, reference):
        return get_span_in_year(explicit_year)
    return reference.find_nearest_span(lambda year_offset: get_span_in_year(reference.now.year + year_offset))


def resolve_season(groups: MatchGroups, reference: ReferenceTime) -> TimeSpan:
    """Return a three-month northern-hemisphere season. A winter belongs to the year of its December."""

    def get_span_in_year(year: int) -> TimeSpan:
        start = reference.get_span(year, 3 * SEASONS[groups["season"]]).start
        return TimeSpan(start, get_calendar_span("month", start, offset=3).start, "season")

    if explicit_year := _get_year(groups, reference):
        return get_span_in_year(explicit_year)
    search_reference = (
        replace(reference, now=shift_datetime(reference.now, -3, "month"))
        if groups.get("bare_shift") == "last"
        else reference
    )
    return search_reference.find_nearest_span(
        lambda year_offset: get_span_in_year(reference.now.year + year_offset)
    )


def _apply_duration(groups: MatchGroups, reference: ReferenceTime, *, sign: int) -> datetime:
    unit = UNITS[groups["unit"]]
    timestamp = shift_datetime(
        reference.now, sign * parse_number(groups.get("count", "0" if "half" in groups else "1")), unit
    )
    if "half" in groups:
        count, smaller_unit = _HALF_UNITS[unit]
        return shift_datetime(timestamp, sign * count, smaller_unit)
    return timestamp


def resolve_future_offset(groups: MatchGroups, reference: ReferenceTime) -> TimeSpan:
    return get_calendar_span("day", _apply_duration(groups, reference, sign=1))


def resolve_rolling_window(groups: MatchGroups, reference: ReferenceTime) -> TimeSpan:
    return TimeSpan(_apply_duration(groups, reference, sign=-1), reference.now, "rolling")


def resolve_past_offset(groups: MatchGroups, reference: ReferenceTime) -> TimeSpan:
    unit = UNITS[groups["unit"]]
    if unit in ("day", "week", "month", "year"):
        return get_calendar_span(unit, _apply_duration(groups, reference, sign=-1))
    return resolve_rolling_window(groups, reference)


def resolve_time_of_day(groups: MatchGroups, reference: ReferenceTime) -> TimeSpan:
    """Return the day of `reference`, or the next day if `groups` has a morning hour that has passed."""
    has_passed = "morning_hour" in groups and parse_number(groups["morning_hour"]) < reference.now.hour
    return replace(get_calendar_span("day", reference.now + timedelta(days=has_passed)), unit="clock")
