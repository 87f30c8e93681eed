"""Edits and deletions that were missed during a gap never reach a reply or an LLM prompt."""

import json
import time
from datetime import timedelta
from types import SimpleNamespace

import pytest
from sqlalchemy import select

from bot import ingestion
from bot.slack import importer
from bot.slack.archive import open_archive
from bot.slack.export import Export, ImportStats
from bot.sync import reconnect
from tests.drivers.feishu import FeishuTeam
from tests.drivers.slack import SlackTeam
from tests.fakes.slack_api import BOT
from tests.servers import wait_until
from tuskmate.core.clock import get_utc_now
from tuskmate.core.events import ConnectedEvent
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.sync import ChannelGap

DAY_SECONDS = 86_400
QUESTION = "what is the staging database port?"
DELETED_TEXT, KEPT_TEXT = "the staging database port is 6543", "our staging database listens on port 7001"


@pytest.fixture
def slack_team(installation):
    return installation.start(SlackTeam(installation, "http"))[0]


@pytest.fixture(params=["slack", "feishu"])
def chat_team(request, installation):
    is_slack = request.param == "slack"
    return installation.start(SlackTeam(installation, "http") if is_slack else FeishuTeam(installation))[0]


def subtract_days(day_count):
    return get_utc_now() - timedelta(days=day_count)


def get_stored_texts(team):
    with team.services.database.begin_transaction() as session:
        return set(session.scalars(select(Message.text).where(~Message.erased)))


def get_slack_messages(team):
    return team.slack.channels[team.get_channel_id("dev")].messages


def delete_without_event(team, message):
    if team.platform == "slack":
        del get_slack_messages(team)[message.id]
    else:
        team.feishu.messages[message.id].deleted = True


def count_read_calls(team):
    if team.platform == "slack":
        return team.slack.calls["conversations.history"] + team.slack.calls["conversations.replies"]
    return sum(call.startswith("GET /open-apis/im/v1/messages") for call in team.feishu.calls)


def import_message(team, directory, channel_name, text, *, age_days):
    message = {"user": "U9", "ts": f"{int(time.time() - age_days * DAY_SECONDS)}.000100", "text": text}
    (directory / channel_name).mkdir(parents=True)
    (directory / channel_name / "2020-01-01.json").write_text(json.dumps([message]))
    (directory / "channels.json").write_text(
        json.dumps([{"id": team.get_channel_id(channel_name), "name": channel_name}])
    )
    with open_archive(directory) as entries:
        export = Export(entries, ImportStats(), stored_users={})
        importer.import_export(team.services, export, ImportStats(), project=None, on_read=lambda _: None)


@pytest.mark.parametrize("in_thread", [False, True])
def test_old_message_deleted_during_downtime_reaches_no_reply_or_prompt(
    chat_team, installation, fake_llm, in_thread
):
    fake_llm.set_response(
        "Answer", lambda data: {"answered": True, "text": "7001", "cited": [data["messages"][0]["id"]]}
    )
    root = chat_team.send_message("mia", "infrastructure notes", at=subtract_days(41)) if in_thread else None
    deleted_message = chat_team.send_message("mia", DELETED_TEXT, at=subtract_days(40), thread=root)
    kept_message = chat_team.send_message("lin", KEPT_TEXT, at=subtract_days(30))
    installation.stop()
    delete_without_event(chat_team, deleted_message)
    fake_llm.calls.clear()
    installation.restart_bot()

    answer = chat_team.mention_bot("lead", QUESTION)

    assert len(answer.replies) == 1
    assert kept_message.id in answer.sources
    assert "6543" not in answer.text
    assert [call.schema_name for call in fake_llm.calls].count("Answer") == 1
    assert not any("6543" in str(call.prompt_data) for call in fake_llm.calls)
    assert DELETED_TEXT not in get_stored_texts(chat_team)


@pytest.mark.both_stacks
def test_missed_edit_is_applied_and_verification_lasts_until_next_gap(chat_team, installation):
    edited_message = chat_team.send_message("mia", DELETED_TEXT, at=subtract_days(40))
    installation.stop()
    if chat_team.platform == "slack":
        edit = {"text": KEPT_TEXT, "edited": {"ts": chat_team.slack.create_timestamp()}}
        get_slack_messages(chat_team)[edited_message.id] |= edit
    else:
        chat_team.feishu.edit_message(edited_message.id, KEPT_TEXT)
    installation.restart_bot()
    answer = chat_team.mention_bot("lead", QUESTION)
    assert "7001" in answer.text
    assert "6543" not in answer.text

    disconnected_at = get_utc_now() - timedelta(seconds=5)
    ingestion.ingest_event(
        chat_team.services, ConnectedEvent(platform=chat_team.platform, disconnected_at=disconnected_at)
    )
    chat_team.wait_until_idle()
    call_count = count_read_calls(chat_team)
    assert "7001" in chat_team.mention_bot("lead", QUESTION).text
    assert count_read_calls(chat_team) == call_count

    delete_without_event(chat_team, edited_message)
    ingestion.ingest_event(
        chat_team.services, ConnectedEvent(platform=chat_team.platform, disconnected_at=subtract_days(1))
    )
    assert "7001" not in chat_team.mention_bot("lead", QUESTION).text


def test_only_recent_message_deleted_during_downtime_is_not_quoted(slack_team, installation):
    slack_team.send_message("mia", DELETED_TEXT)
    installation.stop()
    get_slack_messages(slack_team).clear()
    installation.restart_bot()
    assert "found nothing" in slack_team.send_direct_message("mia", QUESTION).text
    assert DELETED_TEXT not in get_stored_texts(slack_team)


def test_message_deleted_while_bot_was_out_of_channel_is_not_quoted(chat_team):
    deleted_message = chat_team.send_message("mia", DELETED_TEXT, at=subtract_days(5))
    channel_id = chat_team.get_channel_id("dev")
    if chat_team.platform == "slack":
        chat_team.slack.leave_channel(channel_id, BOT)
    else:
        chat_team.feishu.remove_bot(channel_id)
    chat_team.wait_until_idle()
    delete_without_event(chat_team, deleted_message)
    if chat_team.platform == "slack":
        chat_team.slack.join_channel(channel_id, BOT)
    else:
        chat_team.feishu.add_bot(channel_id, by=chat_team.get_user_id("mia"))
    chat_team.wait_until_idle()
    assert "found nothing" in chat_team.mention_bot("mia", QUESTION).text


def test_record_from_deleted_message_is_not_shown(slack_team, installation):
    deleted_message = slack_team.send_message(
        "mia", "We decided to use RabbitMQ for the billing queue", at=subtract_days(20)
    )
    assert "RabbitMQ" in slack_team.mention_bot("mia", "D-1").text
    installation.stop()
    delete_without_event(slack_team, deleted_message)
    installation.restart_bot()
    answer = slack_team.mention_bot("mia", "D-1")
    assert len(answer.replies) == 1
    assert "RabbitMQ" not in answer.text


def test_diff_deleted_during_downtime_reaches_no_review_prompt(slack_team, installation, fake_llm):
    fake_llm.set_response("Review", {"findings": []})
    for port, age_days in ((7001, 41), (6543, 40)):
        diff = f"--- a/db.py\n+++ b/db.py\n@@ -1 +1 @@\n-port = 0\n+port = {port}\n"
        latest_message = slack_team.send_message("mia", f"```\n{diff}```", at=subtract_days(age_days))
    installation.stop()
    delete_without_event(slack_team, latest_message)
    installation.restart_bot()

    slack_team.mention_bot("lead", "review this")

    (call,) = [call for call in fake_llm.calls if call.schema_name == "Review"]
    assert "+port = 7001" in call.prompt_data["files"]["db.py"]


def test_summary_is_verified_by_page(chat_team, installation, fake_llm):
    start_time = subtract_days(6)
    messages = [
        chat_team.send_message("mia", f"rollout step {index}", at=start_time + timedelta(minutes=index))
        for index in range(12)
    ]
    installation.stop()
    delete_without_event(chat_team, messages[7])
    installation.restart_bot()
    fake_llm.calls.clear()
    call_count = count_read_calls(chat_team)

    chat_team.mention_bot("mia", "summarize last 10 days")

    assert count_read_calls(chat_team) == call_count + 1
    prompts = str([call.prompt_data for call in fake_llm.calls])
    assert "rollout step 8" in prompts
    assert "rollout step 7" not in prompts


def test_rate_limited_lookup_postpones_reply(slack_team, installation):
    deleted_message = slack_team.send_message("mia", DELETED_TEXT, at=subtract_days(40))
    installation.restart_bot()
    delete_without_event(slack_team, deleted_message)
    slack_team.slack.inject_fault("conversations.history", "limit")
    assert "found nothing" in slack_team.mention_bot("mia", QUESTION).text


@pytest.mark.parametrize("has_older_message", [False, True])
def test_absent_message_over_90_days_old_is_erased_only_if_older_one_is_visible(
    slack_team, installation, has_older_message
):
    absent = slack_team.send_message("mia", DELETED_TEXT, at=subtract_days(120))
    if has_older_message:
        slack_team.send_message("mia", "good morning", at=subtract_days(200))
    installation.stop()
    delete_without_event(slack_team, absent)
    installation.restart_bot()
    assert ("6543" in slack_team.mention_bot("mia", QUESTION).text) is not has_older_message
    call_count = count_read_calls(slack_team)
    slack_team.mention_bot("mia", QUESTION)
    assert count_read_calls(slack_team) == call_count


def test_recent_reply_under_hidden_root_is_kept(slack_team, installation):
    root = slack_team.send_message("mia", "infrastructure notes", at=subtract_days(120))
    slack_team.send_message("mia", KEPT_TEXT, at=subtract_days(40), thread=root)
    installation.stop()
    delete_without_event(slack_team, root)
    installation.restart_bot()
    assert "7001" in slack_team.mention_bot("mia", QUESTION).text


@pytest.mark.parametrize("channel_name", ["dev", "archive"])
def test_imported_message_that_slack_does_not_list_stays_usable(
    slack_team, installation, tmp_path, channel_name
):
    slack_team.send_message("mia", "good morning")
    import_message(slack_team, tmp_path / "export", channel_name, KEPT_TEXT, age_days=40)
    installation.restart_bot()
    assert "7001" in slack_team.mention_bot("mia", QUESTION).text


def test_refused_lookup_erases_nothing(slack_team, installation):
    slack_team.send_message("mia", KEPT_TEXT, at=subtract_days(40))
    slack_team.slack.scopes.remove("channels:history")
    installation.restart_bot()
    assert "7001" in slack_team.mention_bot("mia", QUESTION).text


def test_socket_refresh_is_not_a_gap(installation, monkeypatch):
    (team,) = installation.start(SlackTeam(installation, "socket"))
    team.send_message("mia", KEPT_TEXT)
    events, record_gap = [], reconnect.record_gap
    monkeypatch.setattr(reconnect, "record_gap", lambda *args: (record_gap(*args), events.append(args[1])))

    def get_gap_end():
        with team.services.database.begin_transaction() as session:
            return session.scalars(select(ChannelGap.ended_at)).one()

    gap_end = get_gap_end()
    team.slack.refresh_socket()
    wait_until(lambda: events)
    team.wait_until_idle()
    assert events[0].disconnected_at is not None
    assert get_gap_end() == gap_end


@pytest.mark.parametrize(("reply_count", "faults"), [(2101, ()), (401, (None, "limit"))])
def test_every_page_of_long_thread_is_fetched(slack_team, monkeypatch, reply_count, faults):
    slack_team.set_channel("dev", members=["mia"])
    monkeypatch.setattr("workers.tasks._embed_batch", lambda *_: False)
    monkeypatch.setattr(
        "workers.tasks.classification.classify_batch",
        lambda *_: SimpleNamespace(classifications={}, has_more=False),
    )
    server, channel_id, user_id = (
        slack_team.slack,
        slack_team.get_channel_id("dev"),
        slack_team.get_user_id("mia"),
    )
    start_time = time.time() - 30 * DAY_SECONDS
    root = server.store_message(channel_id, user_id, "incident log", at=start_time)["ts"]
    for index in range(reply_count):
        server.store_message(channel_id, user_id, f"entry {index}", at=start_time + 1 + index, thread_ts=root)
    server.inject_fault("conversations.replies", *faults)
    slack_team.mention_bot("mia", "help", thread_ts=root)
    assert {f"entry {index}" for index in range(reply_count)} <= get_stored_texts(slack_team)


def test_command_in_channel_that_removed_bot_quotes_nothing(slack_team, fake_llm):
    deleted_message = slack_team.send_message("mia", DELETED_TEXT)
    slack_team.slack.leave_channel(slack_team.get_channel_id("dev"), BOT)
    slack_team.wait_until_idle()
    delete_without_event(slack_team, deleted_message)
    fake_llm.calls.clear()
    assert "Invite me back" in slack_team.send_message("mia", "/summarize").text
    assert fake_llm.calls == []
