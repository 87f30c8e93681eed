"""The project and privacy use cases, called directly by the operator and by other principals."""

from datetime import timedelta

import pytest
from sqlalchemy import event

from tests.residual_data import find_residual_text
from tuskmate.core.clock import get_utc_now
from tuskmate.core.errors import PermissionDeniedError
from tuskmate.core.events import ChannelInfo, ChannelKind, UserInfo
from tuskmate.jobs.payloads import ApplyRetention
from tuskmate.memory import access, directory, user_data
from tuskmate.memory.consent import commands
from tuskmate.memory.erasure import requests, retention
from tuskmate.memory.projects import administration, linking, listing
from tuskmate.storage.models.consent import ConsentAction


@pytest.mark.both_stacks
def test_project_listing_matches_admins_with_constant_query_count(team):
    with team.services.database.begin_transaction() as session:
        directory.upsert_person(session, "slack", UserInfo(id="owner", guest=False, workspace_admin=True))
        for index, platform in enumerate(["slack", "feishu", "feishu"]):
            channel = directory.upsert_channel(
                session, platform, ChannelInfo(id=f"c{index}", kind=ChannelKind.PUBLIC)
            )
            operator = access.build_operator_principal(session)
            project = administration.create_project(session, operator, channel, f"a{index}")
            admin = directory.upsert_person(session, platform, UserInfo(id=f"u{index}", guest=False))
            administration.add_admins(session, operator, project, [admin])
        session.flush()
        statements = []
        event.listen(session.connection(), "before_cursor_execute", lambda *args: statements.append(args[2]))

        overviews = listing.list_projects(session, operator)[:3]

        assert [
            [item.name for item in (overview.project, *overview.admins, *overview.channels)]
            for overview in overviews
        ] == [["a0", "owner", "u0", "c0"], ["a1", "u1", "c1"], ["a2", "u2", "c2"]]
        assert len(statements) == 3


@pytest.mark.both_stacks
def test_operator_erases_expires_and_pauses_without_chat_replies(team):
    team.send_message("mia", "the Quokka deal is off")
    team.send_message("tom", "lunch is in Timbuktu", channel="ops")
    team.send_message("tom", "the Numbat deal is next", at=get_utc_now() - timedelta(days=9))
    team.send_message("tom", "the Wombat deal is on")
    with team.services.database.begin_transaction() as session:
        operator, now = access.build_operator_principal(session), get_utc_now()
        dev, ops = (directory.find_channel(session, "terminal", name) for name in ("dev", "ops"))
        mia = directory.find_person(session, "terminal", "mia")
        assert user_data.get_user_data(session, operator, mia).message_count == 1
        commands.submit_command(session, operator, dev, ConsentAction.PAUSE, now=now)
        retention.set_retention(session, operator, dev, 7)
        for subject in (mia, ops):
            requests.request_erasure(session, operator, subject, now=now)

    assert team.wait_until_idle().replies == []
    team.run_periodic_task(ApplyRetention)
    team.send_message("tom", "the servers are in Zanzibar")
    assert not find_residual_text(team, "Quokka", "Timbuktu", "Numbat", "Zanzibar")
    assert find_residual_text(team, "Wombat")


def test_use_cases_refuse_member_without_rights_to_target(team):
    team.send_message("mia", "hello")
    team.send_direct_message("tom", "help")
    with team.services.database.begin_transaction() as session:
        channel, now = directory.find_channel(session, "terminal", "dev"), get_utc_now()
        mia, tom = (directory.find_person(session, "terminal", name) for name in ("mia", "tom"))
        direct_channel = directory.get_direct_channel(session, tom)
        principal = access.build_principal(session, mia, channel)
        assert principal.is_authorized
        for use_case, args, kwargs in [
            (user_data.get_user_data, [tom], {}),
            (linking.unlink_accounts, [tom], {}),
            (requests.request_erasure, [tom], {"now": now}),
            (requests.request_erasure, [channel], {"now": now}),
            (retention.set_retention, [channel, 7], {}),
            (commands.submit_command, [direct_channel, ConsentAction.PAUSE], {"now": now}),
            (administration.move_channel, [channel, "apollo"], {}),
            (administration.add_admins, [channel.project, [mia]], {}),
            (listing.list_projects, [], {}),
        ]:
            with pytest.raises(PermissionDeniedError):
                use_case(session, principal, *args, **kwargs)


def test_project_admin_cannot_administer_channel_outside_access_scope(team):
    team.send_message("mia", "hello")
    with team.services.database.begin_transaction() as session:
        channel, now = directory.find_channel(session, "terminal", "dev"), get_utc_now()
        mia = directory.find_person(session, "terminal", "mia")
        directory.add_project_admin(session, channel.project, mia)
        private_channel = directory.upsert_channel(
            session, "terminal", ChannelInfo(id="payroll", kind=ChannelKind.PRIVATE)
        )
        private_channel.joined = True
        principal = access.build_principal(session, mia, channel)
        assert access.has_admin_rights(session, principal, channel)
        for use_case, args, kwargs in [
            (administration.set_sharing, [], {"shared": True}),
            (administration.create_project, ["apollo"], {}),
            (requests.preview_erasure, [], {}),
            (requests.request_erasure, [], {"now": now}),
            (retention.set_retention, [7], {}),
            (commands.submit_command, [ConsentAction.PAUSE], {"now": now}),
        ]:
            with pytest.raises(PermissionDeniedError):
                use_case(session, principal, private_channel, *args, **kwargs)


def test_late_erasure_request_does_not_move_cutoff_back(team):
    team.send_message("mia", "hello")
    now = get_utc_now()
    for requested_at in (now, now - timedelta(minutes=5)):
        with team.services.database.begin_transaction() as session:
            mia = directory.find_person(session, "terminal", "mia")
            requests.request_erasure(session, access.build_operator_principal(session), mia, now=requested_at)
        team.wait_until_idle()

    with team.services.database.begin_transaction() as session:
        assert directory.find_person(session, "terminal", "mia").erased_until == now
