"""The transactions of a member sync, and a backfill that races with the bot's removal."""

from collections import Counter
from types import SimpleNamespace

import pytest
from sqlalchemy import event, select, update

from bot.platform import ChannelNotFoundError
from bot.sync import backfill, membership
from cli.dependencies import build_bot
from tests.drivers.slack import SlackTeam
from tests.fakes.slack_api import BOT
from tuskmate.core.clock import get_utc_now
from tuskmate.core.events import UserInfo
from tuskmate.jobs import job_queries
from tuskmate.jobs.job_queue import RetryLaterError
from tuskmate.memory import directory
from tuskmate.storage.models.directory import Membership, Person, SyncState
from workers.binding import bind_bot


@pytest.fixture
def team(installation):
    """A Slack team with the channel `dev`. The worker is stopped, so only the test uses the database."""
    (slack_team,) = installation.start(SlackTeam(installation, "http"))
    slack_team.set_channel("dev", members=["mia"])
    installation.stop()
    return slack_team


def load_channel(team, session):
    return directory.find_channel(session, "slack", team.get_channel_id("dev"))


def replace_members(team, prefix, member_count):
    user_ids = [f"U{prefix}{index}" for index in range(member_count)]
    for index, user_id in enumerate(user_ids):
        team.slack.add_user(user_id, f"name of {user_id}", is_restricted=index % 2 == 1)
    team.slack.channels[team.get_channel_id("dev")].members = [*user_ids, BOT]
    return user_ids


def sync_members(team):
    """Return the number of commits and of statements."""
    database, counts = team.services.database, Counter()
    with database.session_factory() as session:
        channel = load_channel(team, session)
        directory.invalidate_members(session)
        session.commit()
        bot = bind_bot(build_bot(team.services), session)
        event.listen(database.engine, "commit", lambda *_: counts.update(["commits"]))
        event.listen(database.engine, "before_cursor_execute", lambda *_: counts.update(["statements"]))
        session.commit_at_each_yield(membership.ensure_members_synced(bot, session, channel))
    return dict(counts)


def list_members(team):
    with team.services.database.begin_transaction() as session:
        statement = select(Person.external_id, Person.name, Person.guest).join(Membership)
        return set(session.execute(statement))


@pytest.mark.both_stacks
def test_bulk_member_sync_makes_constant_number_of_commits_and_statements(team):
    counts = []
    for prefix, member_count in (("A", 30), ("B", 500), ("C", 500)):
        user_ids = replace_members(team, prefix, member_count)
        with team.services.database.begin_transaction() as session:
            for user_id in user_ids[::3]:  # stored without a name, as after a mention
                directory.upsert_person(session, "slack", UserInfo(id=user_id))
        counts.append(sync_members(team))
        assert list_members(team) == {
            (user_id, f"name of {user_id}", index % 2 == 1) for index, user_id in enumerate(user_ids)
        }

    assert counts[0] == counts[1] == counts[2]
    assert counts[0]["commits"] <= 3


def test_rate_limit_loses_no_completed_profile_lookup(team):
    replace_members(team, "A", 5)
    team.slack.calls.clear()
    team.slack.inject_fault("users.info", None, None, None, "limit")
    with pytest.raises(RetryLaterError):
        sync_members(team)
    call_count = team.slack.calls["users.info"]

    sync_members(team)

    assert team.slack.calls["users.info"] == call_count + 2
    assert len(list_members(team)) == 5


@pytest.mark.both_stacks
@pytest.mark.parametrize("removal_time", ["before_fetch", "during_fetch"])
def test_backfill_ends_without_error_if_bot_is_removed_concurrently(team, monkeypatch, removal_time):
    database, bot = team.services.database, build_bot(team.services)

    def remove_bot(*_arguments, **_options):
        with database.begin_transaction() as other_session:
            membership.remove_channel_state(other_session, load_channel(team, other_session))
        if removal_time == "during_fetch":
            raise ChannelNotFoundError("not_in_channel")

    if removal_time == "before_fetch":
        monkeypatch.setattr(job_queries, "has_pending_requests", remove_bot)
    else:
        monkeypatch.setattr(bot.platforms["slack"], "fetch_history", remove_bot)
    with database.begin_transaction() as session:
        session.execute(update(SyncState).values(due_at=get_utc_now()))

    with database.session_factory() as session:
        backfill.fetch_next_page(bind_bot(bot, session), session, SimpleNamespace(platform="slack"))
        session.commit()
        assert session.scalars(select(SyncState)).all() == []
