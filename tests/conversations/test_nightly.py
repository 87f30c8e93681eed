from datetime import UTC, datetime, timedelta

import pytest

from tests.conversations.test_summarize import (
    SAMPLE_MESSAGES,
    import_history,
    list_map_batches,
    supersede_record,
)
from tuskmate.jobs.payloads import DeleteOutdatedSummaries, WriteSummaries
from tuskmate.memory.access import build_operator_scope
from tuskmate.memory.search import search_records
from tuskmate.storage.models.records import Kind, Status

TUESDAY = datetime.fromisoformat("2025-01-14T10:00+08:00")
DAY = timedelta(days=1)


def list_active_summaries(team):
    return [text for _, status, text in team.list_records("summary") if status == "active"]


@pytest.mark.both_stacks
def test_period_is_summarized_once_and_rebuilt_when_sources_change(team):
    messages = [team.send_message("mia", text, at=TUESDAY) for text in SAMPLE_MESSAGES]
    team.send_message("lead", "/save We deploy on Tuesdays", at=TUESDAY)
    team.run_periodic_task(WriteSummaries, at=TUESDAY + timedelta(hours=13))
    assert list_active_summaries(team) == []

    past_midnight = TUESDAY + timedelta(hours=15)  # still Tuesday in UTC
    for _ in range(2):
        assert team.run_periodic_task(WriteSummaries, at=past_midnight).replies == []
    ((_, _, daily_summary),) = team.list_records("summary")
    assert all(
        phrase in daily_summary for phrase in ("2025-01-14", "D-1: We deploy on Tuesdays", SAMPLE_MESSAGES[3])
    )
    with team.services.database.begin_transaction() as session:
        filters = {"channel_ids": build_operator_scope(session).channel_ids, "statuses": [Status.ACTIVE]}
        (hit,) = search_records(session, team.services, "首页设计稿", kinds=[Kind.SUMMARY], **filters)
        assert hit.record.text == daily_summary

    next_week = TUESDAY + 7 * DAY
    team.run_periodic_task(WriteSummaries, at=next_week)
    assert ["week of 2025-01-13" in text or "一周" in text for text in list_active_summaries(team)] == [
        False,
        True,
    ]

    team.delete_message(messages[3])
    assert SAMPLE_MESSAGES[3] not in str(team.list_records())
    team.run_periodic_task(WriteSummaries, at=next_week + 400 * DAY)
    assert [
        (SAMPLE_MESSAGES[2] in text, SAMPLE_MESSAGES[3] in text) for text in list_active_summaries(team)
    ] == [(True, False)] * 2

    team.send_message("lead", "/save We deploy on Fridays", at=next_week)
    supersede_record(team, "D-1", "D-2")
    team.run_periodic_task(DeleteOutdatedSummaries)
    assert list_active_summaries(team) == []
    team.run_periodic_task(WriteSummaries, at=next_week)
    assert ["Tuesdays" in text for text in list_active_summaries(team)] == [False, False]
    assert team.list_records("decision")[0] == ("D-1", "superseded", "We deploy on Tuesdays")


def test_llm_summarizes_only_recent_days_and_prompted_messages_become_sources(team, fake_llm):
    fake_llm.set_response(
        "Summary", {"notes": [{"section": "topic", "text": "Checkout is slow", "cited": [0]}]}
    )
    import_history(team, SAMPLE_MESSAGES, at=datetime(2016, 3, 1, tzinfo=UTC), channel="old")
    messages = [team.send_message("mia", text, at=TUESDAY) for text in SAMPLE_MESSAGES[:2]]
    team.run_periodic_task(WriteSummaries, at=TUESDAY + 3 * DAY)
    assert len(list_map_batches(fake_llm)) == 1
    assert list_active_summaries(team) == ["#dev on 2025-01-14\nDiscussed: Checkout is slow"]

    team.send_message("lin", "History that arrives after the summary was written", at=TUESDAY)
    team.run_periodic_task(WriteSummaries, at=TUESDAY + 3 * DAY)
    assert (len(list_map_batches(fake_llm)[-1]), len(list_active_summaries(team))) == (3, 1)

    team.delete_message(messages[1])
    assert list_active_summaries(team) == []
