"""Feishu-specific end-to-end behaviour. Common behaviour is tested on every platform."""

import pytest

from tests.fakes.feishu_api import ALL_GROUP_MESSAGES


@pytest.fixture
def platform():
    return "feishu"


def test_manager_confirms_in_topic_and_card_is_updated(team):
    team.set_channel("dev", members=["lin", "mia"], mode="topic")
    team.feishu.chats[team.get_channel_id("dev")].managers = [team.get_user_id("lin")]
    team.feishu.rename_chat(team.get_channel_id("dev"), name="研发")
    save_turn = team.send_message("mia", "／保存 登录态用 Redis session")
    assert [reply.thread for reply in save_turn.replies] == [save_turn.id]

    (refusal,) = team.click_button("mia", save_turn.get_button("confirm")).replies
    assert (refusal.channel, refusal.only_to) == (None, "mia")

    team.click_button("lin", save_turn.get_button("confirm"))
    assert team.list_records() == [("D-1", "active", "登录态用 Redis session")]
    card = team.feishu.messages[save_turn.get_button("confirm").handle[0]]
    assert "lin" in card.rendered.text and card.topic == team.feishu.messages[save_turn.id].topic


@pytest.mark.settings(TUSKMATE_PROPOSALS_PER_DAY="0")
def test_at_all_post_is_indexed_without_reply_and_deleted_on_recall(team):
    team.set_channel("dev", members=["lin"])
    dev, lin = team.get_channel_id("dev"), team.get_user_id("lin")
    rows = [[{"tag": "at", "user_id": "@_all"}, {"tag": "text", "text": " 灰度发布是在周四"}]]
    post = team.feishu.send_message(dev, lin, {"title": "通知", "content": rows}, kind="post")
    assert team.wait_until_idle().replies == []

    assert post in team.mention_bot("lin", "灰度发布是什么时候？").sources
    team.feishu.recall_message(post)
    assert "周四" not in team.mention_bot("lin", "灰度发布是什么时候？").text


def test_message_redelivered_after_restart_is_answered_once(team):
    assert len(team.mention_bot("lin", "help").replies) == 1
    payload, _, _ = team.feishu.delivered[-1]
    team.installation.restart_bot()
    payload["header"]["event_id"] = "another"
    assert team.feishu.transport.deliver_payload(payload)[0] == 200
    assert team.wait_until_idle().replies == []


def test_mentions_work_without_group_message_scope(team):
    team.feishu.scopes.remove(ALL_GROUP_MESSAGES)
    assert team.send_message("lead", "/save We deploy on Fridays").replies == []
    team.mention_bot("lead", "/save We deploy on Tuesdays")
    assert "Tuesdays" in team.mention_bot("lead", "when do we deploy?").text


def test_rate_limited_answer_is_retried(team):
    team.set_channel("dev", members=["lin"])
    team.feishu.inject_fault("/reply", 230020)
    assert len(team.mention_bot("lin", "help").replies) == 1


def test_diff_file_is_reviewed_from_reply(team):
    team.set_channel("dev", members=["lin"])
    team.feishu.files["file_1"] = b"--- a/login.py\n+++ b/login.py\n@@ -1 +1 @@\n-old = 1\n+new = 2\n"
    file_content = {"file_key": "file_1", "file_name": "login.diff"}
    sent_message = team.feishu.send_message(
        team.get_channel_id("dev"), team.get_user_id("lin"), file_content, kind="file"
    )
    assert "login.py" in team.mention_bot("lin", "review", thread=team.wait_until_idle(id=sent_message)).text
