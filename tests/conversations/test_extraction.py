from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import select

from tuskmate.core.clock import get_utc_now
from tuskmate.core.events import ChannelInfo, MessageEvent, UserInfo
from tuskmate.jobs.payloads import ExtractRecords, RunWatchdog
from tuskmate.memory import access, directory, ingestion, messages
from tuskmate.memory.erasure import deletion
from tuskmate.memory.records import entities
from tuskmate.storage.models.entities import EntityName

REDIS_DECISION = "定了，登录态用 Redis session，不用 JWT，因为要能强制下线"
DECISIONS = [
    "We decided to use PostgreSQL for the orders database",
    "Decision: we are dropping support for Internet Explorer",
    "We agreed to release every second Tuesday",
    "Final call: the logo will be green, not blue",
    "We decided to write all new services in Go",
    "We've decided to postpone the Android launch until March",
]
MONDAY = datetime(2027, 1, 11, 10, tzinfo=UTC)


def extract_new_messages(prompt_data):
    """Return an LLM response with one verbatim decision per new message."""
    new_messages = [message for message in prompt_data["messages"] if message.get("new")]
    return {
        "items": [
            build_item(message["text"], (message["number"], message["text"])) for message in new_messages
        ]
    }


def build_item(text, *evidence, **fields):
    quotes = [{"message": number, "quote": quote_text} for number, quote_text in evidence]
    return {"kind": "decision", "text": text, "evidence": quotes, **fields}


def import_history(team, texts):
    with team.services.database.begin_transaction() as session:
        channel_info = ChannelInfo(id="dev")
        events = [
            MessageEvent(
                platform="terminal",
                channel=channel_info,
                id=f"old{index}",
                author=UserInfo(id="lin"),
                text=text,
                at=MONDAY - timedelta(days=90, minutes=-index),
            )
            for index, text in enumerate(texts)
        ]
        ingestion.store_messages(
            session,
            team.services.settings,
            directory.upsert_channel(session, "terminal", channel_info),
            events,
        )
    return team.run_periodic_task(RunWatchdog)


def find_aliases(team, query, channel="dev"):
    with team.services.database.begin_transaction() as session:
        scope = access.build_scope(session, directory.find_channel(session, "terminal", channel))
        return entities.find_aliases(session, scope, query)


@pytest.mark.every_platform
def test_decision_posts_one_card_and_joke_or_quotation_posts_none(team):
    turn = team.send_message("lin", REDIS_DECISION)
    (card,) = turn.replies
    assert card.thread == turn.id and "待确认" in card.text
    assert turn.actions == ["confirm", "edit", "dismiss"]
    assert team.send_message("mia", "要不干脆全换 MongoDB 算了😂").replies == []
    assert team.send_message("mia", f"> {DECISIONS[0]}\nlol").replies == []

    repeated_turn = team.send_message("mia", REDIS_DECISION)
    confirmation = team.click_button("lead", turn.get_button("confirm"))
    assert repeated_turn.replies == []
    assert confirmation.sources == [turn.id, repeated_turn.id]
    assert team.list_records() == [("D-1", "active", REDIS_DECISION)]


def test_cards_are_limited_to_three_per_day_and_stop_after_five_dismissals(team):
    monday_turns = [team.send_message("lin", text, at=MONDAY) for text in DECISIONS[:4]]
    tuesday_turns = [team.send_message("lin", text, at=MONDAY + timedelta(days=1)) for text in DECISIONS[4:]]
    assert [len(turn.replies) for turn in monday_turns + tuesday_turns] == [1, 1, 1, 0, 1, 1]

    for turn in monday_turns[:3] + tuesday_turns:
        team.click_button("lead", turn.get_button("dismiss"))
    assert team.send_message("lin", REDIS_DECISION, at=MONDAY + timedelta(days=2)).replies == []
    assert len(team.list_records()) == 7


def test_source_edit_replaces_proposal_and_source_deletion_erases_it(team):
    turn = team.send_message("lin", DECISIONS[0])
    team.edit_message(turn, DECISIONS[0] + ".")
    team.edit_message(turn, DECISIONS[4])
    assert [status for _, status, _ in team.list_records()] == ["deleted", "proposed"]
    team.delete_message(turn)
    assert [text for _, _, text in team.list_records()] == ["", ""]


@pytest.mark.both_stacks
def test_llm_extraction_uses_context_and_aliases_respect_access_scope(team, fake_llm):
    def extract_with_context(prompt_data):
        if len(prompt_data["messages"]) < 2:
            return {"items": []}
        entity = {"kind": "component", "name": "灰度", "aliases": ["Canary"]}
        evidence = [(2, "那就定方案 B"), (1, "方案 B 是先灰度")]
        return {
            "items": [
                build_item("上线先灰度", *evidence, reason="可以回滚", rejected=["全量"], things=[entity])
            ]
        }

    fake_llm.set_response("ExtractionResponse", extract_with_context)
    team.set_channel("dev")
    team.set_channel("leads", private=True)
    team.send_message("mia", "方案 A 是全量，方案 B 是先灰度，可以回滚，选哪个？", channel="leads")
    turn = team.send_message("lin", "好，那就定方案 B", channel="leads")
    assert all(expected in turn.text for expected in ("上线先灰度", "原因：可以回滚", "未采用：全量"))
    assert find_aliases(team, "is the canary on?", "leads") == {"canary": ["灰度"]}
    assert find_aliases(team, "is the canary on?", "dev") == {}

    team.click_button("lead", team.click_button("lead", turn.get_button("confirm")).get_button("delete"))
    with team.services.database.begin_transaction() as session:
        assert set(session.scalars(select(EntityName.body))) == {None}


def test_llm_items_with_invalid_evidence_or_assignee_are_not_stored(team, fake_llm):
    valid_citation = (1, "use PostgreSQL")
    invalid_items = [
        build_item("No evidence"),
        build_item("Made-up words", (1, "we chose Oracle")),
        build_item("Empty words", (1, " ")),
        build_item("Made-up message", (7, "use PostgreSQL")),
        build_item("Half made up", valid_citation, (-1, "use PostgreSQL")),
        build_item("Somebody else's words", (1, "Oracle is best")),
        build_item("Made-up person", valid_citation, kind="task", assignee="Zed"),
        build_item("Uninvolved person", valid_citation, kind="owner", assignee="mia"),
    ]
    fake_llm.set_response("ExtractionResponse", {"items": invalid_items})
    team.set_channel("dev", members=["mia"])
    turn = team.send_message("lin", f"> Oracle is best\n{DECISIONS[0]}")
    assert (len(fake_llm.calls), turn.replies, team.list_records()) == (1, [], [])


def test_message_erased_during_llm_call_creates_no_record(team, fake_llm):
    def erase_during_call(prompt_data):
        with team.services.database.begin_transaction() as session:
            channel = directory.find_channel(session, "terminal", "dev")
            deletion.erase_message(session, messages.find_message(session, channel, "m1"))
        return extract_new_messages(prompt_data)

    fake_llm.set_response("ExtractionResponse", erase_during_call)
    assert team.send_message("lin", DECISIONS[0]).replies == []
    assert (len(fake_llm.calls), team.list_records()) == (1, [])


def test_extraction_resumes_after_llm_failure(team, fake_llm):
    fake_llm.set_response("ExtractionResponse", extract_new_messages)
    fake_llm.inject_fault("not_json")
    team.send_message("lin", DECISIONS[0])
    team.run_periodic_task(ExtractRecords)
    assert team.list_records() == []
    fake_llm.clear_fault()
    assert "PostgreSQL" in team.run_periodic_task(ExtractRecords).text


def test_history_is_extracted_in_one_llm_call_without_cards(team, fake_llm):
    fake_llm.set_response("ExtractionResponse", extract_new_messages)
    assert import_history(team, DECISIONS).replies == []
    assert [text for _, _, text in team.list_records()] == DECISIONS
    assert len(fake_llm.calls) == 1


def test_llm_failure_on_one_message_does_not_block_backlog(team, fake_llm):
    def fail_on_second_decision(prompt_data):
        texts = [message["text"] for message in prompt_data["messages"] if message.get("new")]
        return "Sorry." if DECISIONS[1] in texts or len(texts) > 2 else extract_new_messages(prompt_data)

    fake_llm.set_response("ExtractionResponse", fail_on_second_decision)
    import_history(team, DECISIONS)
    assert [text for _, _, text in team.list_records()] == DECISIONS


@pytest.mark.settings(TUSKMATE_DAILY_TOKENS="100")
def test_extraction_pauses_when_token_budget_is_spent(team, fake_llm):
    fake_llm.set_response("ExtractionResponse", extract_new_messages)
    team.send_message("lin", DECISIONS[0])
    team.send_message("lin", DECISIONS[1])
    team.run_periodic_task(ExtractRecords)
    assert (len(fake_llm.calls), len(team.list_records())) == (1, 1)


@pytest.mark.parametrize("platform", ["slack"], indirect=True)
def test_live_messages_are_extracted_after_debounce_interval(team, fake_llm):
    fake_llm.set_response("ExtractionResponse", extract_new_messages)
    fake_llm.set_response("Relations", {"relations": []})
    for text in DECISIONS[:2]:
        team.send_message("lin", text, at=get_utc_now())
    assert fake_llm.calls == []
    assert len(team.run_periodic_task(ExtractRecords, at=get_utc_now() + timedelta(minutes=3)).replies) == 2
    assert [call.schema_name for call in fake_llm.calls].count("ExtractionResponse") == 1
