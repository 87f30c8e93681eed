from datetime import UTC, datetime, timedelta

import pytest

from skills.records.decisions import PAGE_SIZE
from tuskmate.core.events import ChannelInfo
from tuskmate.memory import directory
from tuskmate.memory.records import ledger
from tuskmate.storage.models.records import Kind, Record, Status

MONDAY = datetime(2026, 1, 12, 10, tzinfo=UTC)
TUESDAY, WEDNESDAY, THURSDAY = (MONDAY + timedelta(days=days) for days in (1, 2, 3))


def get_statuses(team):
    return {key: status for key, status, _ in team.list_records("decision")}


def build_relation_responder(**relations):
    """Return a fake LLM responder. `relations` maps a keyword of an earlier entry to its relation."""

    def build_response(prompt_data):
        pairs = (
            (entry, keyword)
            for entry in prompt_data["earlier"]
            for keyword in relations
            if keyword in entry["text"]
        )
        return {
            "relations": [
                {"number": entry["number"], "relation": relations[keyword]} for entry, keyword in pairs
            ]
        }

    return build_response


@pytest.mark.every_platform
def test_offer_stays_valid_after_confirmation_and_undo_reverts_replacement(team):
    team.mention_bot("lead", "save We deploy on Tuesdays")
    assert "replace" not in team.mention_bot("lead", "save Invoices are due in 30 days").actions
    offer_turn = team.mention_bot("mia", "save We deploy on Fridays")
    assert offer_turn.get_button("replace").target == "D-1"

    team.click_button("mia", offer_turn.get_button("replace"))
    confirm_turn = team.click_button("lead", offer_turn.get_button("confirm"))
    assert set(get_statuses(team).values()) == {"active"}
    assert "replace" in confirm_turn.actions

    replace_turn = team.click_button("lead", offer_turn.get_button("replace"))
    assert get_statuses(team) == {"D-1": "superseded", "D-2": "active", "D-3": "active"}
    team.click_button("lead", replace_turn.get_button("undo"))
    assert set(get_statuses(team).values()) == {"active"}


def test_duplicate_adds_source_and_changed_text_conflicts_across_languages(team):
    first_save = team.send_message("mia", "/save Access tokens expire after 15 minutes")
    duplicate_save = team.send_message("lead", "/save access tokens expire after １５ minutes.")
    assert "confirmed it and added this as a source" in duplicate_save.text
    assert (duplicate_save.sources, get_statuses(team)) == (
        [first_save.id, duplicate_save.id],
        {"D-1": "active"},
    )

    assert team.send_message("lead", "/save Access tokens expire after 1.5 minutes").get_button(
        "replace", "D-1"
    )
    assert team.send_message("lead", "/save 访问令牌一小时后过期").get_button("replace", "D-1")


def test_narrower_decision_has_no_offer_and_contradiction_requires_admin(team, fake_llm):
    team.send_message("lead", "/save Login uses Redis sessions, not JWT")
    fake_llm.set_response("Relations", build_relation_responder(Login="narrower"))
    assert (
        "replace"
        not in team.send_message("lead", "/save Mobile is moving to JWT; web stays on Redis sessions").actions
    )

    fake_llm.set_response("Relations", build_relation_responder(Login="contradicts", Mobile="unrelated"))
    conflict_turn = team.send_message("kim", "/save we're dropping Redis everywhere")
    assert "contradicts an earlier one" in conflict_turn.text
    assert "Only an admin" in team.mention_bot("kim", "replace D-1 with D-3").text
    assert "dropping Redis" in team.mention_bot("mia", "show D-1").text
    assert get_statuses(team) == {"D-1": "active", "D-2": "active", "D-3": "proposed"}

    team.click_button("lead", conflict_turn.get_button("keep_both"))
    assert "dropping Redis" not in team.mention_bot("mia", "show D-1").text
    assert "contradicts" in team.mention_bot("lead", "undo D-3").text


def test_llm_same_relation_is_ignored_for_changed_number_or_unknown_entry(team, fake_llm):
    team.send_message("lead", "/save Logs are kept for 30 days")
    fake_llm.set_response("Relations", build_relation_responder(Logs="same"))
    assert "already says that" in team.send_message("lead", "/save We keep 30 days of logs").text
    assert team.send_message("lead", "/save We keep 90 days of logs").get_button("replace", "D-1")

    fake_llm.set_response(
        "Relations", {"relations": [{"number": 0, "relation": "same"}, {"number": 9, "relation": "same"}]}
    )
    assert team.send_message("lead", "/save Logs are kept for ever").get_button("replace", "D-1")


def test_history_and_as_of_listing_show_past_versions(team):
    team.send_message("mia", "/save 登录态用 Redis session", at=MONDAY)
    team.send_message("lead", "/save 发票每月 25 号开", at=MONDAY)
    team.mention_bot("lead", "确认 d1", at=TUESDAY)
    team.mention_bot("lead", "编辑 Ｄ－１ 登录态用 Redis 集群，原因：单机撑不住", at=TUESDAY)
    team.send_message("mia", "/save 登录态改用 JWT", at=WEDNESDAY)
    team.mention_bot("lead", "用 D-3 取代 D-1，因为要支持移动端", at=THURSDAY)

    history = team.mention_bot("mia", "D-1 的历史", at=THURSDAY).text
    for expected_text in (
        "mia · 登录态用 Redis session",
        "lead · 登录态用 Redis 集群 · 原因：单机撑不住",
        "要支持移动端",
        "JWT",
    ):
        assert expected_text in history

    monday_text = team.mention_bot("mia", "周一的时候方案是什么？", at=THURSDAY).text
    assert "D-1 登录态用 Redis session · 现状：已被 D-3 取代" in monday_text
    assert "发票" in monday_text and "JWT" not in monday_text
    tuesday_text = team.mention_bot("mia", "what held on Tuesday about Redis?", at=THURSDAY).text
    assert "Redis 集群" in tuesday_text and "发票" not in tuesday_text
    wednesday_text = team.mention_bot("mia", "decisions on 2026-01-14", at=THURSDAY).text
    assert "JWT" in wednesday_text and "Redis" not in wednesday_text

    team.mention_bot("lead", "edit D-3 to 登录态改用 PASETO", at=THURSDAY + timedelta(hours=1))
    assert team.list_records()[-1] == ("D-3", "active", "登录态改用 PASETO")
    team.mention_bot("lead", "undo", at=THURSDAY + timedelta(hours=2))
    assert team.list_records()[-1] == ("D-3", "active", "登录态改用 JWT")


def test_typed_actions_are_atomic_and_ignore_questions(team):
    for text in ("Lunch is at noon", "The logo is green", "Invoices are due in 30 days"):
        team.send_message("mia", f"/save {text}")
    team.mention_bot("lead", "dismiss D-2")
    assert "nothing changed" in team.mention_bot("lead", "confirm D-1, D-2").text
    for question in ("delete D-1 or keep it?", "confirm the D-1 lunch", "replace what?"):
        team.mention_bot("lead", question)
    assert get_statuses(team) == {"D-1": "proposed", "D-2": "dismissed", "D-3": "proposed"}

    team.mention_bot("lead", "Confirm d-1 and d-3.")
    team.mention_bot("lead", "retire D-1 because nobody came")
    assert "nobody came" in team.mention_bot("mia", "history D-1").text
    assert "must both be current" in team.mention_bot("lead", "replace D-3 with D-1").text
    team.mention_bot("lead", "delete D-3")
    assert get_statuses(team) == {"D-1": "archived", "D-2": "dismissed", "D-3": "deleted"}


def test_record_outside_scope_is_not_offered_referenced_or_restored(team):
    team.set_channel("leads", private=True, members=["lead"])
    team.send_message("lead", "/save We deploy on Tuesdays", channel="leads")
    assert "replace" not in team.send_message("lead", "/save We deploy on Fridays").actions
    assert "can't see D-1" in team.mention_bot("lead", "replace D-2 with D-1", channel="leads").text
    team.mention_bot("lead", "replace D-1 with D-2 because of the layoffs", channel="leads")

    turns = [
        team.mention_bot("lead", command_text)
        for command_text in ("history D-2", "show D-2", "undo D-2", "decisions")
    ]
    assert not any(
        keyword in turn.text for turn in turns for keyword in ("D-1", "layoffs", "replaced", "Tuesdays")
    )
    assert get_statuses(team)["D-1"] == "superseded"
    team.mention_bot("lead", "undo D-1", channel="leads")
    assert get_statuses(team)["D-1"] == "active"


def test_click_in_pending_list_renders_updated_list(team):
    team.send_message("mia", "/save Lunch is at noon")
    team.send_message("mia", "/save The logo is green")
    assert "Nothing is waiting" in team.mention_bot("mia", "pending").text

    confirm_turn = team.click_button("lead", team.mention_bot("lead", "待确认").get_button("confirm", "D-1"))
    assert "logo" in confirm_turn.text and "Lunch" not in confirm_turn.text
    assert "Lunch" in team.click_button("lead", confirm_turn.get_button("undo")).text


def test_decision_list_is_paginated(team):
    with team.services.database.begin_transaction() as session:
        channel = directory.upsert_channel(session, "terminal", ChannelInfo(id="dev"))
        for day in range(PAGE_SIZE + 1):
            sent_at = MONDAY + timedelta(days=day)
            record = Record(kind=Kind.DECISION, status=Status.ACTIVE, channel_id=channel.id, sent_at=sent_at)
            record.text = f"Rule {day}"
            ledger.add_record(session, record, ledger.ChangeContext(None, sent_at))

    first_page = team.mention_bot("mia", "decisions")
    assert "1–15 of 16" in first_page.text and "Rule 0" not in first_page.text
    assert "Rule 0" in team.click_button("mia", first_page.get_button("ledger_page")).text
