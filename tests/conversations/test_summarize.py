import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.drivers.base import Turn
from tuskmate.core.events import ChannelInfo, ChannelKind, File, MessageEvent, UserInfo
from tuskmate.jobs import job_queue
from tuskmate.jobs.payloads import IndexMessages
from tuskmate.llm.client import estimate_token_count
from tuskmate.memory import directory, ingestion
from tuskmate.memory.access import build_operator_scope
from tuskmate.memory.records import ledger, queries
from tuskmate.memory.summaries import topics
from tuskmate.memory.summaries.window import MessageWindow
from tuskmate.storage.models.messages import Message

SAMPLE_MESSAGES = [
    "The checkout page renders slowly on older Android phones",
    "Rendering the checkout page on Android takes about four seconds",
    "新版首页的设计稿里，按钮颜色是蓝色的",
    "首页设计稿的蓝色按钮看起来干净多了",
]


def import_history(team, texts, *, at=None, thread=None, channel="dev"):
    """Store `texts` in one batch, as a backfill does, with the ids h0, h1 and so on."""
    start = at or datetime.now(UTC) - timedelta(hours=1)
    channel_info = ChannelInfo(id=channel, kind=ChannelKind.PUBLIC)
    events = [
        MessageEvent(
            platform="terminal",
            channel=channel_info,
            id=f"h{number}",
            author=UserInfo(id=("mia", "lin")[number % 2]),
            text=text,
            thread=thread,
            at=start + timedelta(seconds=number),
            files=() if text else (File(name="screenshot.png"),),
        )
        for number, text in enumerate(texts)
    ]
    with team.services.database.begin_transaction() as session:
        ingestion.store_messages(
            session,
            team.services.settings,
            directory.upsert_channel(session, "terminal", channel_info),
            events,
        )
        job_queue.enqueue_job(session, IndexMessages())
    team.wait_until_idle()


def supersede_record(team, older_key, newer_key, at=None):
    with team.services.database.begin_transaction() as session:
        older_record, newer_record = (
            queries.find_record(session, build_operator_scope(session), key) for key in (older_key, newer_key)
        )
        ledger.replace_record(
            session,
            older=older_record,
            newer=newer_record,
            change_context=ledger.ChangeContext(None, at or datetime.now(UTC)),
        )
    team.wait_until_idle()


def get_section_text(turn, title):
    """Return the bullet lines under `title`."""
    lines = turn.text.split(f"\n{title}\n")[1].splitlines()
    return "\n".join(lines[: next(index for index, line in enumerate(lines) if not line.startswith("•"))])


def list_map_batches(fake_llm):
    return [
        call.prompt_data["messages"]
        for call in fake_llm.calls
        if call.schema_name == "Summary" and "messages" in call.prompt_data
    ]


def test_channel_summary_without_llm_lists_records_and_quotes(team):
    messages = [
        team.send_message(("mia", "lin")[index % 2], text) for index, text in enumerate(SAMPLE_MESSAGES)
    ]
    question = team.send_message("lin", "Who has the credentials for the analytics dashboard?")
    team.send_message("lin", "Remember that Tuesdays are when we deploy, folks")
    team.send_message("mia", "The salary review is on Monday", channel="other")
    team.send_message("lead", "/save We deploy on Tuesdays")
    team.send_message("lead", "/save We deploy on Fridays")
    supersede_record(team, "D-1", "D-2")
    team.send_message("mia", "/save Logs are kept for thirty days")

    summary = team.send_message("mia", "/summarize")
    assert "the last 24 hours" in summary.text
    assert "Read 6 messages" in summary.text
    assert "Fridays" in get_section_text(summary, "Decided")
    assert "thirty days · proposed, not confirmed" in get_section_text(summary, "Decided")
    assert "Tuesdays · superseded by D-2" in get_section_text(summary, "No longer current")
    assert summary.text.count("Tuesdays") == 1
    assert "credentials" in get_section_text(summary, "Open")
    assert {question.id, messages[2].id, messages[3].id} <= set(summary.sources)
    assert "salary" not in summary.text
    assert "共读取 6 条消息" in team.send_message("mia", "／总结 ２４小时").text


def test_summary_argument_selects_messages_or_is_rejected(team):
    monday = datetime(2025, 1, 13, 10, tzinfo=UTC)
    root = team.send_message("mia", SAMPLE_MESSAGES[0], at=monday)
    team.send_message("lin", SAMPLE_MESSAGES[1], thread=root, at=monday)
    team.send_message("lin", SAMPLE_MESSAGES[2], at=monday + timedelta(days=1))
    team.set_channel("leads", private=True)
    team.send_message("lead", "The salary review is on Monday", channel="leads", at=monday)

    def request_summary(text, **options):
        return team.mention_bot("mia", text, at=monday + timedelta(days=3), **options).text

    assert "2025-01-14, the last day with any messages" in request_summary("summarize")
    assert "Read 3 messages" in request_summary("please summarize what happened this week")
    assert "Read 3 messages" in request_summary("summarize everything")
    assert "共读取 3 条消息" in request_summary("帮我总结一下本周的讨论")
    assert "no messages" in request_summary("summarize yesterday")
    assert "Read 2 messages" in request_summary("summarize this thread", thread=root)
    assert "本话题总结" in request_summary("总结一下", thread=root)
    assert "Read 3 messages" in request_summary("summarize the channel this week", thread=root)
    assert "can't read “yesteday”" in request_summary("summarize yesteday")
    assert "can't read “blorp”" in team.send_message("mia", "/summarize blorp").text
    assert "Summary of" not in request_summary("summarize our plans for the checkout page")
    assert request_summary("summarize #leads all") == request_summary("summarize #nope all").replace(
        "#nope", "#leads"
    )
    assert "Read 4 messages" in team.send_direct_message("lead", "summarize all").text
    assert "Read 3 messages" in team.send_direct_message("mia", "summarize all").text


@pytest.mark.settings(TUSKMATE_CONTEXT_TOKENS="1000")
def test_long_thread_is_summarized_in_batches_without_invalid_citations(team, fake_llm):
    def build_notes(prompt_data):
        if "notes" in prompt_data:
            return {"notes": list({note["section"]: note for note in prompt_data["notes"]}.values())}
        first_index = prompt_data["messages"][0][0]
        notes = [
            {"section": name, "text": f"A note on what was {name}", "cited": [first_index]}
            for name in ("decided", "assigned", "disputed", "open")
        ]
        return {"notes": [*notes, {"section": "open", "text": "Invented", "cited": [first_index, 9999]}]}

    fake_llm.set_response("Summary", build_notes)
    import_history(
        team, [*(SAMPLE_MESSAGES[index % 4] for index in range(138)), "很长" * 600, ""], thread="h0"
    )
    root = Turn([], id="h0")
    summary = team.mention_bot("mia", "summarize", thread=root)

    assert {row[0] for batch in list_map_batches(fake_llm) for row in batch} == set(range(139))
    assert sum(row[2].count("长") for batch in list_map_batches(fake_llm) for row in batch) == 600
    assert (
        max(
            estimate_token_count(json.dumps(batch, ensure_ascii=False))
            for batch in list_map_batches(fake_llm)
        )
        <= 1000
    )
    assert "Read 140 messages" in summary.text
    assert "not confirmed" in get_section_text(summary, "Decided")
    assert all(get_section_text(summary, title).count("•") == 1 for title in ("Assigned", "Disputed", "Open"))
    assert "unread: screenshot.png" in summary.text
    assert "Invented" not in summary.text
    assert "model" not in summary.text

    responders = iter([build_notes])
    fake_llm.set_response("Summary", lambda prompt_data: next(responders, lambda _: "no JSON")(prompt_data))
    partial_summary = team.mention_bot("mia", "summarize", thread=root)
    assert "gave out part way" in partial_summary.text
    assert "A note on what was open" in partial_summary.text
    assert "checkout page" in partial_summary.text


def test_llm_note_that_restates_superseded_decision_is_dropped(team, fake_llm):
    team.send_message("mia", "Nice weather for a walk by the river today")
    team.send_message("lead", "/save Sessions are stored in Redis")
    team.send_message("lead", "/save Sessions are stored in Postgres")
    supersede_record(team, "D-1", "D-2")
    fake_llm.set_response(
        "Summary", {"notes": [{"section": "topic", "text": "Redis stores the sessions", "cited": [0]}]}
    )
    summary = team.send_message("mia", "/summarize")
    assert "Postgres" in get_section_text(summary, "Decided")
    assert "Redis stores" not in summary.text


@pytest.mark.settings(TUSKMATE_CONTEXT_TOKENS="500", TUSKMATE_DAILY_TOKENS="1")
def test_messages_beyond_token_budget_are_summarized_extractively(team, fake_llm):
    fake_llm.set_response("Summary", {"notes": []})
    import_history(team, [SAMPLE_MESSAGES[index % 2] for index in range(40)])
    summary = team.send_message("mia", "/summarize")
    (batch,) = list_map_batches(fake_llm)
    assert f"budget ran out part way, so {40 - len(batch)} of them" in summary.text
    assert "checkout page" in summary.text


def test_messages_without_embeddings_are_clustered_by_terms():
    messages = [Message(text=text, external_id=str(index)) for index, text in enumerate(SAMPLE_MESSAGES)]
    window = MessageWindow(
        messages,
        [None] * len(messages),
        records=[],
        records_by_message_id={},
        superseded_texts=[],
        superseded_message_ids=(),
        continued_threads=(),
    )
    clusters = topics.cluster_messages(window, topics.build_unit_vectors(window), range(len(messages)))
    assert sorted(sorted(cluster) for cluster in clusters) == [[0, 1], [2, 3]]


def test_unresolved_contradiction_is_listed_as_dispute(team, fake_llm):
    fake_llm.set_response("Summary", {"notes": []})
    fake_llm.set_response("Relations", {"relations": [{"number": 1, "relation": "contradicts"}]})
    team.send_message("lead", "/save Sessions are stored in Redis")
    team.send_message("mia", "/save Sessions are no longer stored in Redis")
    decided_text, disputed_text = team.send_message("mia", "/summarize").text.split("\nDisputed\n")
    assert ("D-1" in decided_text, "D-2" in decided_text) == (True, False)
    assert "proposed, not confirmed" in disputed_text
    assert "contradicts D-1" in disputed_text
