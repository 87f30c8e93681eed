"""Access scopes and admin rights."""

from datetime import timedelta

import pytest
from sqlalchemy import select

from tests.drivers.slack import SlackTeam
from tests.fakes.slack_api import BOT
from tests.servers import wait_until
from tuskmate.core.clock import get_utc_now
from tuskmate.storage.models.outbox import Post
from tuskmate.storage.models.sync import PlatformConnection

SECRET, QUESTION = "The reorg starts in March", "when does the reorg start?"


@pytest.fixture
def slack(installation):
    return installation.start(SlackTeam(installation, "http"))[0]


@pytest.mark.every_platform
@pytest.mark.both_stacks
def test_private_channel_is_visible_only_to_current_members(team):
    team.set_channel("leads", private=True, members=["lead", "mia"])
    team.set_channel("dev", members=["lead", "mia", "sam"])
    empty_answer = team.mention_bot("lead", QUESTION).text
    team.send_message("lead", f"/save {SECRET}", channel="leads")

    assert team.mention_bot("lead", QUESTION).text == empty_answer
    assert "March" not in team.send_direct_message("sam", QUESTION).text
    assert "March" in team.send_direct_message("mia", QUESTION).text
    team.leave_channel("mia", "leads")
    assert "March" not in team.send_direct_message("mia", QUESTION).text


def test_forbidden_records_are_indistinguishable_from_missing_ones(team):
    team.set_channel("leads", private=True)
    questions = ("show D-1", "history D-1", "decisions", "pending", "project", "delete D-1")
    expected_replies = [team.mention_bot("lead", question).text for question in questions]
    team.send_message("lead", f"/save {SECRET}", channel="leads")
    team.send_message("mia", "/save Bonuses are frozen", channel="leads")
    assert [team.mention_bot("lead", question).text for question in questions] == expected_replies


def test_prompt_excludes_records_outside_access_scope(team, fake_llm):
    team.set_channel("leads", private=True)
    team.send_message("lead", f"/save {SECRET}", channel="leads")
    team.send_message("mia", "I heard that the reorg starts soon")
    initial_call_count = len(fake_llm.calls)
    team.mention_bot("mia", QUESTION)
    prompts = str(fake_llm.calls[initial_call_count:])
    assert "starts soon" in prompts
    assert "March" not in prompts


def test_scope_includes_shared_project_channels_unless_channel_has_guests(team):
    team.send_message("lead", SECRET, channel="plans")
    team.send_direct_message("lead", "/save The reorg budget is 40k")
    team.set_channel("closed", private=True)
    team.set_channel("vendors", members=["mia"], guests=["vic"])
    team.set_channel("other", project="zeus")
    answers = {
        name: team.mention_bot("mia", QUESTION, channel=name).text
        for name in ("dev", "closed", "vendors", "other")
    }

    assert [name for name, text in answers.items() if "March" in text] == ["dev", "closed"]
    assert "this channel" in answers["vendors"]
    assert "March" not in team.send_direct_message("vic", QUESTION).text
    assert "40k" not in team.mention_bot("lead", "what is the reorg budget?").text
    assert "plans" not in team.mention_bot("vic", "project", channel="vendors").text


def test_closed_channel_record_cannot_supersede_shared_record(team):
    team.set_channel("leads", private=True)
    team.send_message("lead", "/save We deploy on Tuesdays")
    assert "replace" not in team.send_message("lead", "/save We deploy on Fridays", channel="leads").actions
    team.mention_bot("lead", "replace D-1 with D-2", channel="leads")
    assert [status for _, status, _ in team.list_records()] == ["active", "active"]


@pytest.mark.parametrize("change", ["unshare", "create project zeus"])
def test_records_of_unshared_or_moved_channel_do_not_leak(team, change):
    team.send_message("lead", "/save We deploy on Tuesdays")
    team.send_message("lead", "/save Logs are kept for 30 days")
    team.send_message("lead", "/save The API is written in Go")
    successor = team.send_message("lead", "/save We deploy on Fridays", channel="plans")
    team.click_button("lead", successor.get_button("replace"))
    conflicting = team.send_message("lead", "/save Logs are kept for 90 days", channel="plans")
    duplicate = team.send_message("lead", "/save The API is written in Go", channel="plans")
    thread = team.mention_bot("mia", "when do we deploy?")
    assert "Fridays" in thread.text

    team.mention_bot("lead", change, channel="plans")

    team.click_button("lead", conflicting.get_button("replace"))
    assert team.list_records()[1][:2] == ("D-2", "active")
    questions = ("show D-1", "history D-1", "show D-2", "show D-3", "decisions all", "when do we deploy?")
    results = [team.mention_bot("mia", question) for question in questions] + [
        team.mention_bot("mia", "why?", thread=thread)
    ]
    assert "no longer current" in results[0].text
    for result in results:
        assert not any(
            hidden_text in result.text for hidden_text in ("Fridays", "90 days", "D-4", "D-5", "plans")
        )
        assert duplicate.id not in result.sources


def test_delayed_reply_is_authorized_again_at_delivery(slack):
    slack.send_message("lead", SECRET, channel="plans")
    slack.set_channel("dev", members=["mia"])
    server = slack.slack
    server.inject_fault("chat.postMessage", *["limit"] * 2)
    server.send_message(slack.get_channel_id("dev"), slack.get_user_id("mia"), f"<@{BOT}> {QUESTION}")

    def is_reply_queued():
        with slack.services.database.begin_transaction() as session:
            return "March" in str(session.scalars(select(Post.body).where(Post.sent_at.is_(None))).all())

    wait_until(is_reply_queued)
    slack.set_channel("plans", private=True)
    assert "ask again" in str(server.sent_messages[-1])
    assert "March" not in str(server.sent_messages)


def test_unavailable_member_list_restricts_scope_to_channel(slack):
    slack.send_message("lead", SECRET, channel="plans")
    assert "March" in slack.mention_bot("mia", QUESTION).text
    slack.slack.scopes.remove("channels:read")
    assert "March" not in slack.mention_bot("sam", QUESTION).text


def test_member_demoted_to_guest_during_downtime_restricts_scope(slack, installation):
    slack.send_message("lead", SECRET, channel="plans")
    slack.set_channel("dev", members=["mia", "sam"])
    installation.stop()
    slack.slack.users[slack.get_user_id("sam")]["is_restricted"] = True
    with slack.services.database.begin_transaction() as session:
        session.merge(PlatformConnection(platform="slack", connected_at=get_utc_now() - timedelta(hours=1)))
    installation.restart_bot()
    assert "March" not in slack.mention_bot("mia", QUESTION).text


def test_channel_admins_are_creator_inviter_and_workspace_admins_unless_guests(slack):
    server, dev_id = slack.slack, slack.get_channel_id("dev")
    user_ids = [slack.get_user_id(name) for name in ("lead", "ivy", "wes", "mia")]
    server.users[slack.get_user_id("wes")]["is_admin"] = True
    server.add_channel(dev_id, "dev", creator=user_ids[0], members=user_ids)
    server.join_channel(dev_id, BOT, inviter=user_ids[1])
    slack.wait_until_idle()

    def is_admin(name):
        return "Only an admin" not in slack.mention_bot(name, "share").text

    assert [is_admin(name) for name in ("lead", "ivy", "wes", "mia")] == [True, True, True, False]
    slack.set_channel("dev", guests=["ivy"])
    assert not is_admin("ivy")
