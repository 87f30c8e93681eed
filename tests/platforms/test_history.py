"""The join notice, backfill, catch-up after downtime, and channel change events."""

import time
from datetime import timedelta

import pytest
from sqlalchemy import func, select, update

from bot import ingestion
from bot.sync import reconnect
from tests.drivers.feishu import FeishuTeam
from tests.drivers.slack import SlackTeam
from tests.fakes import feishu_api
from tests.fakes.slack_api import BOT
from tests.servers import wait_until
from tuskmate.core.clock import get_utc_now
from tuskmate.core.events import ConnectedEvent
from tuskmate.jobs.payloads import SyncChannels
from tuskmate.memory import directory
from tuskmate.storage.models.directory import Channel, SyncState
from tuskmate.storage.models.jobs import Job
from tuskmate.storage.models.messages import Message

DAY_SECONDS = 86_400
FEISHU_HISTORY_CALL = "GET /open-apis/im/v1/messages"


@pytest.fixture
def slack(installation):
    return installation.start(SlackTeam(installation, "http"))[0]


@pytest.fixture
def feishu(installation):
    return installation.start(FeishuTeam(installation))[0]


def get_stored_texts(team):
    with team.services.database.begin_transaction() as session:
        return set(session.scalars(select(Message.text).where(~Message.erased)))


def load_channel(team, name):
    with team.services.database.begin_transaction() as session:
        return directory.find_channel(session, team.platform, team.get_channel_id(name))


def test_backfill_posts_one_notice_and_resumes_after_restart(slack, installation, fake_llm):
    server, dev_id, mia_id = slack.slack, slack.get_channel_id("dev"), slack.get_user_id("mia")
    server.add_channel(dev_id, "dev", members=[mia_id])
    server.page_size, now = 3, time.time()
    server.store_message(dev_id, mia_id, "too old to read", at=now - 100 * DAY_SECONDS)
    root = server.store_message(
        dev_id, mia_id, "staging is down, nobody can log in", at=now - 30 * DAY_SECONDS
    )["ts"]
    history_texts = [f"<@{BOT}> help", *(f"note {number}" for number in range(8))]
    for text in history_texts:
        server.store_message(dev_id, mia_id, text, at=now - 20 * DAY_SECONDS)
    for number in range(4):
        server.store_message(dev_id, mia_id, f"reply {number}", at=now - 29 * DAY_SECONDS, thread_ts=root)
    server.inject_fault("conversations.history", None, None, "limit")

    server.join_channel(dev_id, BOT, inviter=mia_id)
    wait_until(lambda: "note 7" in get_stored_texts(slack))
    installation.restart_bot()
    server.emit_event({"type": "member_joined_channel", "user": BOT, "channel": dev_id})

    (notice,) = slack.wait_until_idle().replies
    assert all(phrase in notice.text for phrase in ("90 days", "“slack”", "127.0.0.1", "opt out", "退出记录"))
    assert len(get_stored_texts(slack)) == 14
    assert {"help", "reply 3"} < get_stored_texts(slack)
    # One call before the notice, four pages, and one more for the restart's gap.
    assert server.calls["conversations.history"] == 6


def test_backfilled_due_date_is_relative_to_send_time(slack):
    server, dev_id, lead_id = slack.slack, slack.get_channel_id("dev"), slack.get_user_id("lead")
    sent_at = get_utc_now() - timedelta(days=80)
    server.add_channel(dev_id, "dev", members=[lead_id])
    server.store_message(
        dev_id, lead_id, f"<@{slack.get_user_id('小王')}> 明天把压测报告发出来", at=sent_at.timestamp()
    )
    server.join_channel(dev_id, BOT)
    (notice,) = slack.wait_until_idle().replies
    assert "最近 90 天" in notice.text
    assert f"{sent_at + timedelta(days=1):%Y-%m-%d}" in slack.mention_bot("lead", "T-1").text


def test_slack_catch_up_applies_missed_changes_without_replying(slack, installation):
    old_root = slack.send_message("mia", "which queue should we use?", at=get_utc_now() - timedelta(days=9))
    kept_message, edited_message, deleted_message = (
        slack.send_message("mia", text) for text in ("kept", "port is 80", "said in haste")
    )
    slack.send_message("mia", "reply that stays", thread=kept_message)
    deleted_reply = slack.send_message("mia", "reply in haste", thread=kept_message)
    slack.send_message("lead", "/save We deploy on Tuesdays")
    for name in ("plans", "ops", "leads"):
        slack.set_channel(name, members=["lead", "mia"], private=name == "leads")
    slack.send_message("lead", "the reorg starts in March", channel="leads")
    server, dev_id, mia_id = slack.slack, slack.get_channel_id("dev"), slack.get_user_id("mia")

    installation.stop()
    messages = server.channels[dev_id].messages
    messages[edited_message.id] |= {"text": "port is 8443", "edited": {"ts": server.create_timestamp()}}
    del messages[deleted_message.id], messages[deleted_reply.id]
    server.store_message(dev_id, mia_id, "late reply", thread_ts=old_root.id)
    mention = server.store_message(dev_id, mia_id, f"<@{BOT}> help", at=time.time() - 3600)
    server.channels[slack.get_channel_id("plans")].type = "group"
    server.channels[slack.get_channel_id("ops")].members.remove(BOT)
    server.channels[slack.get_channel_id("leads")].members.remove(mia_id)
    server.add_channel(slack.get_channel_id("new"), "new", members=[mia_id, BOT])
    installation.restart_bot()
    server.emit_message_event(dev_id, mention)

    assert [reply.channel for reply in slack.wait_until_idle().replies] == ["new"]
    assert {
        "port is 8443",
        "late reply",
        "help",
        "reply that stays",
        "/save We deploy on Tuesdays",
    } < get_stored_texts(slack)
    assert not {"port is 80", "said in haste", "reply in haste"} & get_stored_texts(slack)
    assert [load_channel(slack, name).shared for name in ("dev", "plans", "ops")] == [True, False, False]
    assert "March" not in slack.send_direct_message("mia", "when does the reorg start?").text


def test_incomplete_backfill_erases_nothing(slack, installation):
    root = slack.send_message("mia", "root")
    slack.send_message("mia", "reply", thread=root)
    slack.slack.scopes.remove("channels:history")
    installation.restart_bot()
    assert get_stored_texts(slack) == {"root", "reply"}

    slack.slack.scopes.add("channels:history")
    slack.slack.inject_fault("conversations.replies", "down")
    installation.restart_bot()
    assert get_stored_texts(slack) == {"root", "reply"}


def test_event_replayed_after_restart_is_answered_once(slack, installation):
    request = slack.mention_bot("mia", "help")
    dev_id = slack.get_channel_id("dev")
    missed_message = slack.slack.store_message(dev_id, slack.get_user_id("mia"), f"<@{BOT}> help")
    installation.restart_bot()
    for message in (slack.slack.channels[dev_id].messages[request.id], missed_message) * 2:
        slack.slack.emit_message_event(dev_id, message)
        slack.slack.emit_event(message | {"type": "app_mention", "channel": dev_id})
    assert [reply.thread for reply in request.replies + slack.wait_until_idle().replies] == [
        request.id,
        missed_message["ts"],
    ]


def test_thread_of_request_is_fetched_once(slack):
    live_root = slack.send_message("mia", "heard from the start")
    server, dev_id, mia_id = slack.slack, slack.get_channel_id("dev"), slack.get_user_id("mia")
    slack.mention_bot("mia", "help", thread=live_root)
    assert server.calls["conversations.replies"] == 0

    root = server.store_message(dev_id, mia_id, "an ancient question", at=time.time() - 400 * DAY_SECONDS)[
        "ts"
    ]
    server.store_message(
        dev_id, mia_id, "an ancient answer", at=time.time() - 399 * DAY_SECONDS, thread_ts=root
    )
    server.inject_fault("conversations.replies", "down")
    assert len(slack.mention_bot("mia", "help", thread_ts=root).replies) == 1
    assert "an ancient answer" not in get_stored_texts(slack)
    for _ in range(2):
        slack.mention_bot("mia", "help", thread_ts=root)
    assert "an ancient answer" in get_stored_texts(slack)
    assert server.calls["conversations.replies"] == 1


@pytest.mark.both_stacks
def test_channel_is_merged_if_message_precedes_id_change_event(slack):
    slack.set_channel("deal", private=True, members=["lead"], project="apollo")
    slack.send_message("lead", "the contract price is 40k", channel="deal")
    deleted_message, deleted_late = (
        slack.send_message("lead", text, channel="deal") for text in ("said in haste", "deleted late")
    )
    server, old_id, new_id = slack.slack, slack.get_channel_id("deal"), slack.get_channel_id("deal2")
    server.channels[new_id] = server.channels.pop(old_id)
    server.channels[new_id].id = new_id
    slack.send_message("lead", "/save The signing is in Lisbon", channel="deal2")
    server.delete_message(new_id, deleted_message.id)
    for _ in range(2):
        server.emit_event({"type": "channel_id_changed", "old_channel_id": old_id, "new_channel_id": new_id})
    deletion = {
        "type": "message",
        "subtype": "message_deleted",
        "channel": old_id,
        "deleted_ts": deleted_late.id,
    }
    server.emit_event(deletion, "message.groups")
    slack.wait_until_idle()

    assert get_stored_texts(slack) == {"the contract price is 40k", "/save The signing is in Lisbon"}
    assert "apollo" in slack.mention_bot("lead", "project", channel="deal2").text
    assert "40k" in slack.mention_bot("lead", "what is the contract price?", channel="deal2").text
    assert "Lisbon" in slack.mention_bot("lead", "where is the signing?", channel="deal2").text


def test_channel_events_update_scope_and_stale_event_does_not_widen_it(slack):
    slack.send_message("lead", "the launch code name is heron", channel="plans")
    server, dev_id, plans_id = slack.slack, slack.get_channel_id("dev"), slack.get_channel_id("plans")
    question = "what is the launch code name?"
    slack.set_channel("dev", members=["mia"])
    server.channels[plans_id].name = "roadmap"
    server.emit_event({"type": "channel_rename", "channel": {"id": plans_id, "name": "roadmap"}})
    assert "#roadmap" in slack.mention_bot("mia", question).text

    server.channels[dev_id].external = True
    server.emit_event({"type": "channel_shared", "channel": dev_id})
    slack.wait_until_idle()
    late_message = server.store_message(dev_id, slack.get_user_id("mia"), f"<@{BOT}> {question}")
    server.emit_event(
        late_message | {"channel": dev_id, "channel_type": "channel"}, "message.channels", external=False
    )
    assert "found nothing" in slack.wait_until_idle().text

    server.channels[dev_id].external = False
    server.emit_event({"type": "channel_unshared", "channel": dev_id, "is_ext_shared": False})
    assert "heron" in slack.mention_bot("mia", question).text

    server.leave_channel(plans_id, BOT)
    assert "heron" not in slack.mention_bot("mia", question).text
    assert "heron" not in slack.send_direct_message("lead", question).text
    server.join_channel(plans_id, BOT)
    assert "This channel is closed" in slack.wait_until_idle().text


def test_feishu_backfill_and_catch_up_apply_missed_changes_without_replying(feishu, installation):
    server, mia_id, now = feishu.feishu, feishu.get_user_id("mia"), feishu_api.get_now_ms()
    chat_id = server.add_group("研发", mia_id, id=feishu.get_channel_id("dev"), has_bot=False)
    root = server.send_message(
        chat_id, mia_id, "灰度怎么做", created=now - 9 * DAY_SECONDS * 1000, topic="omt_1"
    )
    server.send_message(chat_id, mia_id, "先放百分之五", created=now - 8 * DAY_SECONDS * 1000, root=root)
    server.add_bot(chat_id, by=mia_id)
    assert "不对外共享" in feishu.wait_until_idle().text
    edited_message, recalled_message = (feishu.send_message("mia", text) for text in ("端口是 80", "说错了"))
    direct_message = feishu.send_direct_message("mia", "帮助")

    installation.stop()
    server.edit_message(edited_message.id, "端口是 8443")
    server.recall_message(recalled_message.id)
    server.recall_message(direct_message.id)
    server.send_message(chat_id, mia_id, "再放到一半", root=root)
    server.send_message(chat_id, mia_id, f"@{feishu_api.BOT} 在吗")
    installation.restart_bot()

    assert feishu.wait_until_idle().replies == []
    assert get_stored_texts(feishu) == {"灰度怎么做", "先放百分之五", "端口是 8443", "再放到一半", "在吗"}


def test_join_notice_names_missing_feishu_scope(feishu):
    feishu.feishu.scopes.remove(feishu_api.ALL_GROUP_MESSAGES)
    feishu.feishu.add_group("dev", feishu.get_user_id("mia"), id=feishu.get_channel_id("dev"))
    feishu.feishu.add_bot(feishu.get_channel_id("dev"), by=feishu.get_user_id("mia"))
    (notice,) = feishu.wait_until_idle().replies
    assert "im:message.group_msg" in notice.text
    assert "90 days" not in notice.text
    assert feishu.mention_bot("mia", "help").replies


def test_repeated_reconnects_respect_feishu_quota_and_skip_idle_groups(feishu):
    for name in ("busy", "idle"):
        feishu.set_channel(name)
    with feishu.services.database.begin_transaction() as session:
        statement = update(SyncState).filter_by(channel_id=load_channel(feishu, "idle").id)
        session.execute(statement.values(joined_at=get_utc_now() - timedelta(days=30)))
    calls = feishu.feishu.calls
    calls.clear()

    for _ in range(25):
        ingestion.ingest_event(feishu.services, ConnectedEvent(platform="feishu"))
        feishu.wait_until_idle()

    assert 0 < calls.count(FEISHU_HISTORY_CALL) <= reconnect.READ_QUOTAS["feishu"] / 3
    assert not any(feishu.get_channel_id("idle") in call for call in calls)
    with feishu.services.database.begin_transaction() as session:
        assert session.scalar(select(func.count()).where(Job.task == SyncChannels.task)) == 1
        assert all(session.scalars(select(Channel.joined)))
