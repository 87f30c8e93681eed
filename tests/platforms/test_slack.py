"""End-to-end tests on Slack, through the real Bolt SDK."""

import pytest
from sqlalchemy import select, update

from tests.drivers.slack import SlackTeam
from tests.fakes.slack_api import BOT
from tuskmate.core.clock import get_utc_now
from tuskmate.core.events import ChannelKind
from tuskmate.jobs.payloads import DeliverPost
from tuskmate.memory import directory
from tuskmate.storage.models.jobs import Job
from tuskmate.storage.models.messages import Message


@pytest.fixture
def team(request, installation):
    (team,) = installation.start(SlackTeam(installation, getattr(request, "param", "socket")))
    team.set_channel("dev", members=["lead", "mia"])
    return team


def list_stored_texts(team):
    with team.services.database.begin_transaction() as session:
        return list(session.scalars(select(Message.text).where(~Message.erased).order_by(Message.id)))


def find_channel(team, channel_id):
    with team.services.database.begin_transaction() as session:
        return directory.find_channel(session, "slack", channel_id)


@pytest.mark.parametrize(("stack", "team"), [("embedded", "socket"), ("servers", "http")], indirect=True)
def test_mentions_commands_shortcuts_and_buttons_work_on_both_transports(stack, team):
    message_turn = team.send_message("mia", "The staging database listens on port 6432")
    answer = team.mention_bot("lead", "which port does the staging database listen on?")
    assert [(reply.thread, reply.sources) for reply in answer.replies] == [(answer.id, [message_turn.id])]

    save_turn = team.send_message("mia", "/save We deploy on Tuesdays")
    assert [reply.only_to for reply in team.click_button("mia", save_turn.get_button("confirm")).replies] == [
        "mia"
    ]
    confirm_turn = team.click_button("lead", save_turn.get_button("confirm"))
    assert team.slack.sent_messages[-1]["updated"]
    assert team.list_records("decision") == [("D-1", "active", "We deploy on Tuesdays")]
    assert "Tuesdays" in team.send_message("mia", "/summarize").text
    assert "confirm" in confirm_turn.get_button("delete").handle[1]
    team.click_button("lead", confirm_turn.get_button("delete"))

    shortcut_turn = team.use_shortcut("mia", "save", message_turn)
    assert (shortcut_turn.replies[0].thread, shortcut_turn.sources) == (message_turn.id, [message_turn.id])
    assert message_turn.id in team.use_shortcut("mia", "summarize", message_turn).sources
    team.click_button("lead", shortcut_turn.get_button("dismiss"))
    assert [status for _, status, _ in team.list_records("decision")] == ["deleted", "dismissed"]


def test_mention_gets_one_reply_for_any_event_combination(team):
    pair = ("message", "app_mention")
    for events in (pair[:1], pair[1:], pair[::-1] + pair):
        turn = team.mention_bot("mia", "help", events=events)
        assert len(turn.replies) == 1
    assert team.edit_message(turn, "@tuskmate help!").replies == []


def test_reply_is_posted_once_after_rate_limit_and_lost_response(team):
    team.slack.inject_fault("chat.postMessage", "limit", "drop")
    assert len(team.mention_bot("mia", "help").replies) == 1
    with team.services.database.begin_transaction() as session:
        assert session.scalar(
            update(Job).filter_by(task=DeliverPost.task).values(due_at=get_utc_now()).returning(Job.id)
        )
    assert team.wait_until_idle().replies == []


@pytest.mark.settings(TUSKMATE_SAVE_COMMAND="keep")
def test_command_in_channel_without_bot_gets_ephemeral_reply(team):
    lead = team.get_user_id("lead")
    team.slack.add_channel("COPS", "ops", members=[lead], creator=lead)
    team.slack.send_command("COPS", lead, "/keep &lt;!channel&gt; *Fridays* are frozen")
    save_turn = team.wait_until_idle()
    assert [(reply.only_to, "<!channel> *Fridays*" in reply.text) for reply in save_turn.replies] == [
        ("lead", True)
    ]
    assert [reply.only_to for reply in team.click_button("lead", save_turn.get_button("delete")).replies] == [
        "lead"
    ]
    assert team.slack.sent_messages[-1]["updated"]


def test_edits_and_deletions_update_stored_messages(team):
    root = team.send_message("mia", "first words")
    answer = team.send_message("lead", "ask @mia", thread=root)
    team.edit_message(root, "second words")
    assert list_stored_texts(team) == ["second words", "ask @mia"]
    team.delete_message(root)
    assert list_stored_texts(team) == ["ask @mia"]
    team.delete_message(answer)
    assert list_stored_texts(team) == []


def test_channel_lifecycle_events_update_directory(team):
    slack, old_id = team.slack, team.get_channel_id("dev")
    dev = slack.channels[old_id]
    assert find_channel(team, old_id).shared

    dev.name = "web"
    slack.emit_event({"type": "channel_rename", "channel": {"id": old_id, "name": "web"}})
    team.set_channel("dev", private=True)
    stored_channel = find_channel(team, old_id)
    assert (stored_channel.name, stored_channel.kind, stored_channel.shared) == (
        "web",
        ChannelKind.PRIVATE,
        False,
    )

    dev.id, dev.external, slack.channels["CNEW"] = "CNEW", True, slack.channels.pop(old_id)
    slack.emit_event({"type": "channel_id_changed", "old_channel_id": old_id, "new_channel_id": "CNEW"})
    slack.emit_event({"type": "channel_shared", "channel": "CNEW"})
    team.wait_until_idle()
    assert (find_channel(team, "CNEW").id, find_channel(team, "CNEW").external) == (stored_channel.id, True)

    slack.leave_channel("CNEW", BOT)
    team.wait_until_idle()
    assert not find_channel(team, "CNEW").joined


def test_private_channel_is_in_scope_only_for_current_members(team):
    question = "what is the acquisition budget?"
    team.set_channel("leads", private=True, members=["lead", "mia"])
    secret = team.send_message("lead", "The acquisition budget is nine million", channel="leads")
    assert "nine" not in team.mention_bot("mia", question).text
    assert secret.id in team.send_direct_message("mia", question).sources
    team.leave_channel("mia", "leads")
    assert "nine" not in team.send_direct_message("mia", question).text


def test_attached_diff_is_downloaded_and_reviewed(team):
    diff = b"--- a/app/login.py\n+++ b/app/login.py\n@@ -1 +1 @@\n-session = 1\n+token = 2\n"
    file = team.slack.add_file("change.diff", diff)
    assert "app/login.py" in team.mention_bot("mia", "review", subtype="file_share", files=[file]).text


def test_command_works_as_first_direct_message(team):
    save_turn = team.send_direct_message("mia", "/save I review on Mondays")
    team.click_button("mia", save_turn.get_button("delete"))
    assert team.list_records() == [("D-1", "deleted", "")]
