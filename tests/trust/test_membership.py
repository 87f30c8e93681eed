"""Membership is checked at the time of use, and only evidence that the platform supplies proves it."""

from contextlib import contextmanager
from datetime import timedelta
from importlib import import_module
from threading import Event

import pytest
from sqlalchemy import select, text, update

from bot import middleware
from tests.drivers.slack import SlackTeam
from tests.fakes.slack_api import Conversation
from tests.servers import wait_until
from tuskmate.core.clock import get_utc_now
from tuskmate.jobs.payloads import DeliverPost, SendOverdueReminders
from tuskmate.storage.models.directory import Channel, MembershipObservation, Person
from tuskmate.storage.models.jobs import Job, JobState
from tuskmate.storage.models.outbox import Post
from tuskmate.storage.models.sync import PlatformConnection

SECRET, QUESTION = "The reorg starts in March", "when does the reorg start?"
MIGRATION = "migrations.versions.0004_membership_evidence"
NOT_FOUND = "I can't find T-1 here."

on_feishu = pytest.mark.parametrize("platform", ["feishu"], indirect=True)
on_slack = pytest.mark.parametrize("platform", ["slack"], indirect=True)


def assign_task(team):
    team.set_channel("leads", private=True, members=["lead", "sam", "mia"])
    return team.mention_bot("lead", "todo @mia draft the reorg plan by tomorrow", channel="leads")


def execute_sql(team, statement):
    with team.services.database.begin_transaction() as session:
        session.execute(statement)


def has_row(team, statement):
    with team.services.database.begin_transaction() as session:
        return session.scalar(select(statement.exists()))


def send_feishu_command(team, user, command):
    """Unlike `team.mention_bot`, return before the bot has processed it."""
    team.feishu.send_message(
        team.get_channel_id("leads"), team.get_user_id(user), f"@{team.get_user_id('tuskmate')} {command}"
    )


def cap_member_list(team, member_limit):
    team.feishu.chats[team.get_channel_id("leads")].member_limit = member_limit
    team.feishu.rename_chat(team.get_channel_id("leads"), name="leads")
    team.wait_until_idle()


@contextmanager
def block_requests(monkeypatch):
    """Block each request in its worker, before the access check."""
    release_event, build_request = Event(), middleware.build_request

    def wait_and_build_request(*arguments, **options):
        release_event.wait()
        return build_request(*arguments, **options)

    monkeypatch.setattr(middleware, "build_request", wait_and_build_request)
    try:
        yield
    finally:
        release_event.set()


@pytest.mark.every_platform
@pytest.mark.both_stacks
def test_removed_member_cannot_use_old_buttons(team):
    public_card = assign_task(team)
    private_card = team.mention_bot("mia", "home", channel="leads")
    assert all(reply.only_to == "mia" for reply in private_card.replies)
    team.leave_channel("mia", "leads")
    team.mention_bot("lead", "edit T-1 draft the layoff plan", channel="leads")
    expected_records = team.list_records()

    for card in (private_card, public_card):
        result = team.click_button("mia", card.get_button("done"))
        is_deliverable = card is private_card or team.platform != "slack"  # which needs a response URL
        expected_replies = [(NOT_FOUND, "mia")] if is_deliverable else []
        assert [(reply.text, reply.only_to) for reply in result.replies] == expected_replies
    assert team.list_records() == expected_records

    private_card = team.mention_bot("mia", "home", channel="leads")  # joins again
    team.click_button("mia", private_card.get_button("done"))
    assert team.list_records() != expected_records


@on_slack
def test_removed_member_cannot_use_app_home_buttons(team):
    assign_task(team)
    (button,) = [button for button in team.open_home("mia").buttons if button.action == "done"]
    team.leave_channel("mia", "leads")
    expected_records = team.list_records()

    assert team.click_button("mia", button).text == NOT_FOUND
    assert team.list_records() == expected_records
    assert "reorg" not in team.open_home("mia").text


@on_slack
def test_removed_member_cannot_submit_a_modal(team):
    button = assign_task(team).get_button("reassign")
    team.leave_channel("mia", "leads")
    assert "reorg" not in team.click_button("mia", button, "@sam").text
    assert "mia" in team.mention_bot("lead", "show T-1", channel="leads").text


@on_feishu
def test_queued_commands_of_a_removed_member_are_refused_except_opt_out(team, monkeypatch):
    assign_task(team)
    expected_records = team.list_records()
    with block_requests(monkeypatch):
        send_feishu_command(team, "mia", "done T-1")
        send_feishu_command(team, "mia", "opt out")
        team.feishu.leave_channel(team.get_channel_id("leads"), team.get_user_id("mia"))

    assert "reorg" not in team.wait_until_idle().text
    assert team.list_records() == expected_records
    with team.services.database.begin_transaction() as session:
        assert session.scalars(select(Person.name).where(Person.opted_out)).all() == ["mia"]


@on_feishu
def test_private_reply_is_withheld_if_the_recipient_leaves_before_delivery(team):
    assign_task(team)
    team.feishu.inject_fault("POST /open-apis/im/v1/messages", 99991400, status=429, times=1000)
    send_feishu_command(team, "mia", "home")

    def is_reply_queued():
        with team.services.database.begin_transaction() as session:
            return "reorg" in str(session.scalars(select(Post.body).where(Post.sent_at.is_(None))).all())

    def is_departure_stored():
        return has_row(team, select(MembershipObservation).filter_by(is_member=False))

    def is_delivery_postponed():
        return not has_row(team, select(Job).filter_by(task=DeliverPost.task, state=JobState.RUNNING))

    wait_until(is_reply_queued)
    team.feishu.leave_channel(team.get_channel_id("leads"), team.get_user_id("mia"))
    wait_until(is_departure_stored)
    wait_until(is_delivery_postponed)  # a running attempt may have passed the access check already
    team.feishu.failures.clear()

    result = team.wait_until_idle()
    assert "ask again" in result.text
    assert "reorg" not in result.text


@on_feishu
@pytest.mark.parametrize("has_left", [False, True])
def test_reminder_rechecks_an_expired_member_list(team, has_left):
    assign_task(team)
    if has_left:
        team.feishu.chats[team.get_channel_id("leads")].members.remove(team.get_user_id("mia"))  # no event
    execute_sql(team, update(Channel).values(members_synced_at=get_utc_now() - timedelta(days=1)))

    assert (
        "reorg" in team.run_periodic_task(SendOverdueReminders, at=get_utc_now() + timedelta(days=4)).text
    ) is not has_left


@on_feishu
def test_capped_member_list_restricts_scope_to_channel(team):
    team.send_message("lead", SECRET, channel="plans")
    team.set_channel("leads", private=True, members=["lead", "sam", "mia"])
    assert "March" in team.mention_bot("sam", QUESTION, channel="leads").text
    cap_member_list(team, 2)
    assert "March" not in team.mention_bot("sam", QUESTION, channel="leads").text
    assert "March" not in team.send_direct_message("sam", QUESTION).text
    cap_member_list(team, None)
    assert "March" in team.mention_bot("sam", QUESTION, channel="leads").text


@on_feishu
@pytest.mark.both_stacks
def test_message_proves_membership_of_a_group_with_a_capped_list(team):
    public_card = assign_task(team)
    cap_member_list(team, 0)
    assert team.click_button("mia", public_card.get_button("done")).text == NOT_FOUND
    assert "reorg" not in team.send_direct_message("mia", "my tasks").text
    assert "Only an admin" not in team.mention_bot("lead", "digest on", channel="leads").text
    team.feishu.calls.clear()

    private_card = team.mention_bot("mia", "home", channel="leads")

    assert "reorg" in private_card.text
    assert "reorg" in team.send_direct_message("mia", "my tasks").text
    assert not [call for call in team.feishu.calls if call.endswith("/members")]
    assert "reorg" in team.click_button("mia", private_card.get_button("done")).text


@on_feishu
@pytest.mark.parametrize("cause", ["departure", "expiry", "downtime"])
def test_evidence_of_an_unlisted_member_is_invalidated(team, cause):
    assign_task(team)
    cap_member_list(team, 1)
    private_card = team.mention_bot("mia", "home", channel="leads")
    chat_id, user_id = team.get_channel_id("leads"), team.get_user_id("mia")
    if cause == "departure":
        sent_at_ms = int(get_utc_now().timestamp() * 1000) - 1
        team.leave_channel("mia", "leads")
        team.feishu.send_message(chat_id, user_id, "delivered after the leave event", created=sent_at_ms)
    elif cause == "expiry":
        execute_sql(team, update(MembershipObservation).values(observed_at=get_utc_now() - timedelta(days=2)))
    else:
        with team.services.database.begin_transaction() as session:
            session.get_one(PlatformConnection, "feishu").downtime_ended_at = get_utc_now()
        cap_member_list(team, 1)  # a reconnect also fetches the list again
    team.wait_until_idle()

    assert team.click_button("mia", private_card.get_button("done")).text == NOT_FOUND
    assert "reorg" not in team.send_direct_message("mia", "my tasks").text


@on_feishu
def test_click_is_refused_if_the_member_list_is_unavailable(team):
    card = assign_task(team)
    team.feishu.inject_fault("/members", 99991672, times=1000)
    execute_sql(team, update(Channel).values(members_synced_at=None))
    assert team.click_button("mia", card.get_button("done")).text == NOT_FOUND


@pytest.mark.parametrize("sibling", ["user", "channel"])
def test_upgrade_corrects_stored_enterprise_grid_data(installation, monkeypatch, sibling):
    """The stored rows say "internal", as revision 0001 had them, and Slack sends no event."""
    (team,) = installation.start(SlackTeam(installation, "http"))
    team.send_message("lead", SECRET, channel="plans")
    team.slack.users[team.get_user_id("sam")]["is_admin"] = True
    team.set_channel("dev", members=["lead", "sam"])
    assert "March" in team.mention_bot("sam", QUESTION).text
    installation.stop()
    if sibling == "user":
        team.slack.users[team.get_user_id("sam")] |= {
            "team_id": "T2",
            "enterprise_user": {"enterprise_id": "E1", "teams": ["T2"]},
        }
    else:
        get_info = Conversation.get_info
        monkeypatch.setattr(
            Conversation, "get_info", lambda self: get_info(self) | {"is_org_shared": self.name == "dev"}
        )
    with team.services.database.begin_transaction() as session:
        for statement in import_module(MIGRATION).INVALIDATION_STATEMENTS:
            session.execute(text(statement.replace("checked_at", "members_synced_at")))  # renamed in 0007
    installation.restart_bot()

    assert "March" not in team.mention_bot("lead", QUESTION).text
    assert "March" not in team.send_direct_message("sam", QUESTION).text
    assert ("Only an admin" in team.mention_bot("sam", "unshare").text) is (sibling == "user")
