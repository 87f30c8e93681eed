"""Periodic tasks on the ledger: expiration, reminders and the source audit."""

from datetime import UTC, datetime, timedelta

import pytest

from tuskmate.core.clock import get_utc_now
from tuskmate.jobs.payloads import (
    ArchiveExpiredRecords,
    AuditRecords,
    SendRestateRequests,
    SendReviewReminders,
)
from tuskmate.memory.records import expiration
from tuskmate.storage.models.records import Kind


def get_future_time(days):
    return get_utc_now() + timedelta(days=days)


@pytest.mark.parametrize(
    ("text", "days"),
    [
        ("Staging is down", 7),
        ("Outage: card payments time out", 7),
        ("测试环境挂了", 7),
        ("The VPN is down until Feb 3", 23),
        ("Outage reports go in #incidents", None),
        ("If staging is down, page the platform team", None),
        ("从今天起提交信息用英文", None),
        ("服务不可用时返回 503", None),
    ],
)
def test_only_transient_facts_expire(text, days):
    sent_at = datetime(2027, 1, 11, 9, tzinfo=UTC)
    expires_at = expiration.compute_expiry(Kind.FACT, text, sent_at)
    assert (expires_at and (expires_at - sent_at).days) == days
    assert expiration.compute_expiry(Kind.DECISION, text, sent_at) is None


def test_expiration_archives_transient_facts_and_proposals_without_conflicts(team):
    team.send_message("lead", "/save fact: Staging is down")
    team.send_message("lead", "/save We deploy on Tuesdays")
    team.send_message("mia", "/save We deploy on Fridays")
    team.send_message("mia", "/save The logo is green")

    team.run_periodic_task(ArchiveExpiredRecords, at=get_future_time(8))
    assert [status for _, status, _ in team.list_records()] == ["archived", "active", "proposed", "proposed"]
    team.mention_bot("lead", "undo F-1")
    team.run_periodic_task(ArchiveExpiredRecords, at=get_future_time(31))
    assert [status for _, status, _ in team.list_records()] == ["active", "active", "proposed", "archived"]


def test_review_reminder_is_sent_once_per_week(team):
    team.send_message("lead", "good morning")
    team.send_message("mia", "/save The logo is green")
    monday = get_future_time(14 - get_utc_now().weekday()).replace(hour=10)
    assert team.run_periodic_task(SendReviewReminders, at=monday.replace(hour=3)).replies == []
    (reminder,) = team.run_periodic_task(SendReviewReminders, at=monday).replies
    assert (reminder.only_to, reminder.channel) == ("lead", None)

    team.installation.restart_bot()
    assert team.run_periodic_task(SendReviewReminders, at=monday + timedelta(days=4)).replies == []
    team.click_button(
        "lead",
        team.run_periodic_task(SendReviewReminders, at=monday + timedelta(days=7)).get_button("confirm"),
    )
    assert team.run_periodic_task(SendReviewReminders, at=monday + timedelta(days=14)).replies == []


def test_restate_request_is_sent_once_per_erasure(team):
    team.delete_message(team.send_message("lead", "/save The logo is green"))
    restate_request = team.run_periodic_task(SendRestateRequests)
    assert team.run_periodic_task(SendRestateRequests).replies == []

    team.click_button("lead", restate_request.get_button("edit"), "Our logo is dark green")
    team.run_periodic_task(AuditRecords)
    assert team.list_records() == [("D-1", "active", "Our logo is dark green")]
    assert "Nothing is waiting" in team.mention_bot("lead", "pending").text


def test_audit_calls_llm_once_per_edited_source(team, fake_llm):
    text = "/save Every release to production goes out on Tuesdays, after the morning standup"
    save_turn = team.send_message("lead", text)
    team.run_periodic_task(AuditRecords)
    assert not [call for call in fake_llm.calls if call.schema_name == "Audit"]

    team.edit_message(save_turn, f"{text}, or so we thought")
    fake_llm.set_response("Audit", {"unsupported": [1, 7]})
    team.run_periodic_task(AuditRecords)
    pending_turn = team.mention_bot("lead", "pending")
    assert "no longer support" in pending_turn.text

    team.click_button("lead", pending_turn.get_button("confirm"))
    team.run_periodic_task(AuditRecords)
    assert "no longer support" not in team.mention_bot("lead", "show D-1").text
    assert len([call for call in fake_llm.calls if call.schema_name == "Audit"]) == 1
