"""Deadlines and periods in both languages. The cases in data/due.jsonl are model-labelled."""

import json
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tuskmate.text.dates import find_ambiguous_date, find_due_date, find_period

ZONE = ZoneInfo("Asia/Shanghai")
NOW = datetime(2027, 1, 12, 10, tzinfo=ZONE)  # A Tuesday.
DUE_LINES = (Path(__file__).parents[1] / "data/due.jsonl").read_text(encoding="utf-8").splitlines()
DUE_CASES = [json.loads(line) for line in DUE_LINES]
TIMESTAMPS = st.integers(0, 100_000).map(lambda hours: NOW + timedelta(hours=hours))
seeded = settings(derandomize=True, max_examples=200, deadline=None)


@pytest.mark.parametrize("case", DUE_CASES, ids=lambda case: case["text"])
def test_due_date_is_parsed(case):
    due_date = find_due_date(case["text"], datetime.fromisoformat(case["time"]))
    assert (due_date and due_date.isoformat()) == case["due"], case["text"]


PERIODS = [
    ("24h|last 24 hours|the past day|过去24小时|２４Ｈ", "2027-01-11T10", "2027-01-12T10"),
    ("3d|3 days|past three days|最近三天|近3天|三天内|3天", "2027-01-09T10", "2027-01-12T10"),
    ("last 2 hours|2h|120m|最近两个小时", "2027-01-12T08", "2027-01-12T10"),
    ("past week|the last week|1w|最近一周", "2027-01-05T10", "2027-01-12T10"),
    ("today|今天|Tuesday", "2027-01-12", "2027-01-13"),
    ("yesterday|昨天|Monday|last Monday|周一|2027-01-11|Jan 11|1月11日|the 11th", "2027-01-11", "2027-01-12"),
    ("Friday|last Friday|上周五|4 days ago|四天前", "2027-01-08", "2027-01-09"),
    ("this week|本周|这个星期", "2027-01-11", "2027-01-18"),
    ("last week|上周|a week ago", "2027-01-04", "2027-01-11"),
    ("last weekend|上周末", "2027-01-09", "2027-01-11"),
    ("last month|上个月|December|12月|去年12月|2026-12", "2026-12-01", "2027-01-01"),
    ("since Monday|周一以来", "2027-01-11", "2027-01-12T10"),
    ("May|last May|五月份", "2026-05-01", "2026-06-01"),
    ("May 2023|May, 2023|2023年5月", "2023-05-01", "2023-06-01"),
    ("7 July 2023|July 7th, 2023|7 July, 2023|2023年7月7日", "2023-07-07", "2023-07-08"),
    ("2023|2023年", "2023-01-01", "2024-01-01"),
    ("last year|去年", "2026-01-01", "2027-01-01"),
    ("last summer|summer 2026|去年夏天", "2026-06-01", "2026-09-01"),
    ("Q3|Q3 2026|去年第三季度", "2026-07-01", "2026-10-01"),
    ("March to May 2023|2023-03-01 to 2023-05-31|2023年3月到5月", "2023-03-01", "2023-06-01"),
    ("上周一到周三|Jan 4 to Jan 6", "2027-01-04", "2027-01-07"),
]


@pytest.mark.parametrize(
    ("text", "start", "end"), [(text, *bounds) for texts, *bounds in PERIODS for text in texts.split("|")]
)
def test_period_is_parsed(text, start, end):
    period = find_period(text, NOW)
    start, end = (datetime.fromisoformat(value).replace(tzinfo=ZONE) for value in (start, end))
    assert period and (period.start, period.end, period.text) == (start, end, text), text


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        ("What did Lin decide in May about billing?", "May"),
        ("what happened in 2023 with auth", "2023"),
        ("errors Since Monday, please", "Since Monday"),
        ("我们上个月定了什么？", "上个月"),
        ("May I ask who owns billing?", None),
        ("what did April say about the 3d model", None),
        ("why port 2022? see #2023 and v1.2.2023", None),
        ("what ships next week or tomorrow", None),
        ("之前天气接口是谁写的", None),
        ("on 01/02", None),
    ],
)
def test_period_is_extracted_from_question(text, expected_text):
    period = find_period(text, NOW)
    assert (period and period.text) == expected_text


def test_dst_transition_changes_day_length_but_not_hour_periods():
    now = datetime(2027, 3, 14, 12, tzinfo=ZoneInfo("America/New_York"))
    periods = [find_period(text, now) for text in ("24h", "today")]
    lengths = [period.end.astimezone(UTC) - period.start.astimezone(UTC) for period in periods]
    assert lengths == [timedelta(hours=24), timedelta(hours=23)]


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [("by 01/02 ok?", "01/02"), ("０１/０２前", "０１/０２"), ("due Feb 30", "Feb 30"), ("by 13/02", None)],
)
def test_ambiguous_date_is_reported(text, expected_text):
    assert find_ambiguous_date(text) == expected_text


@seeded
@given(TIMESTAMPS, st.integers(0, 340))
def test_all_formats_of_future_date_parse_equally(sent_at, days):
    day = sent_at.date() + timedelta(days=days)
    variants = [f"{day}", f"{day:%b} {day.day}", f"{day.day} {day:%B %Y}", f"{day.month}月{day.day}号"]
    for text in [*variants, f"in {days} days", f"{days}天后"]:
        assert find_due_date(text, sent_at) == day


@seeded
@given(TIMESTAMPS, st.integers(0, 6))
def test_next_weekday_is_in_following_week(sent_at, weekday):
    expected = sent_at.date() + timedelta(days=7 - sent_at.weekday() + weekday)
    assert find_due_date(f"next {expected:%A}", sent_at) == expected
    assert find_due_date("下周" + "一二三四五六日"[weekday], sent_at) == expected


FRAGMENTS = [
    *"0129/-. 年月日号周下上半个天内前十两到İ",
    "999",
    "2027",
    "last ",
    "in ",
    "may ",
    "years",
    " ago",
    "since ",
]


@seeded
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=12).map("".join), TIMESTAMPS)
def test_any_text_returns_valid_result_or_none(text, now):
    assert isinstance(find_due_date(text, now), date | None)
    assert (find_ambiguous_date(text) or "") in text
    if period := find_period(text, now):
        assert period.start <= min(now, period.end) and period.text in text
