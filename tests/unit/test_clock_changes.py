"""Period boundaries in DST gaps and folds."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tuskmate.core.clock import find_timezone
from tuskmate.text.dates import find_period
from tuskmate.text.dates.spans import get_calendar_span

zone_loaders = pytest.mark.parametrize("load_zone", [find_timezone, ZoneInfo])


def parse_utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


@zone_loaders
@pytest.mark.parametrize(
    ("zone_name", "transition_day"),
    [
        ("America/Santiago", "2026-09-06"),  # gap from 00:00
        ("America/Santiago", "2026-04-05"),  # fold until 00:00
        ("America/Havana", "2026-11-01"),  # fold from 00:00
        ("America/Nuuk", "2026-03-29"),  # gap until 00:00
        ("America/Asuncion", "2023-10-01"),  # gap at the start of a month and a quarter
        ("Australia/Lord_Howe", "2026-10-04"),  # 30-minute gap
    ],
)
def test_day_span_contains_exactly_the_instants_of_its_local_date(load_zone, zone_name, transition_day):
    zone = load_zone(zone_name)
    for half_hours in range(-96, 96):
        instant = parse_utc(transition_day) + timedelta(minutes=30 * half_hours)
        local_time = instant.astimezone(zone)
        span = get_calendar_span("day", local_time)
        start, end = span.start.astimezone(UTC), span.end.astimezone(UTC)
        before_start, before_end = (boundary - timedelta(seconds=1) for boundary in (start, end))
        dates = [value.astimezone(zone).date() for value in (before_start, start, before_end, end)]
        assert [(day - local_time.date()).days for day in dates] == [-1, 0, 0, 1], local_time


@zone_loaders
@pytest.mark.parametrize(
    ("zone_name", "now", "text", "expected_start", "expected_end"),
    [
        ("America/Santiago", "2026-09-07T13:00", "yesterday", "2026-09-06T04:00", "2026-09-07T03:00"),
        ("America/Santiago", "2026-09-07T03:30", "last 1 day", "2026-09-06T04:30", "2026-09-07T03:30"),
        ("America/Asuncion", "2023-11-10T12:00", "last month", "2023-10-01T04:00", "2023-11-01T03:00"),
        ("America/Scoresbysund", "2026-03-30T12:00", "on Saturday", "2026-03-28T02:00", "2026-03-29T01:00"),
        ("Asia/Damascus", "2006-04-04T12:00", "last weekend", "2006-03-31T22:00", "2006-04-02T21:00"),
        ("Europe/Berlin", "2026-10-25T01:15", "last 30 minutes", "2026-10-25T00:45", "2026-10-25T01:15"),
    ],
)
def test_period_boundaries_at_a_transition(load_zone, zone_name, now, text, expected_start, expected_end):
    period = find_period(text, parse_utc(now).astimezone(load_zone(zone_name)))
    assert period.start.astimezone(UTC) == parse_utc(expected_start)
    assert period.end.astimezone(UTC) == parse_utc(expected_end)


def test_summary_of_a_day_without_midnight_excludes_the_previous_evening(installation):
    installation.variables["TUSKMATE_TIMEZONE"] = "America/Santiago"
    (team,) = installation.start("terminal")
    team.send_message("tom", "/save Backups go to Lisbon", at=datetime.fromisoformat("2026-09-05T23:40"))
    team.send_message("tom", "/save Invoices are sent weekly", at=datetime.fromisoformat("2026-09-06T01:10"))
    now = datetime.fromisoformat("2026-09-07T09:00")

    sunday = team.send_message("tom", "/summarize yesterday", at=now).text
    assert "Invoices" in sunday and "Lisbon" not in sunday and "2026-09-05" not in sunday
    saturday = team.send_message("tom", "/summarize 2026-09-05", at=now).text
    assert "Lisbon" in saturday and "Invoices" not in saturday and "2026-09-06" not in saturday
