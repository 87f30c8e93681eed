"""An imported public channel is closed once Slack or a newer export shows that it is private."""

import json
from datetime import timedelta
from itertools import count

import pytest
from sqlalchemy import select, update

from bot.slack import importer
from bot.slack.archive import open_archive
from bot.slack.export import Export, ImportStats
from tests.drivers.slack import SlackTeam
from tests.fakes.slack_api import TEAM
from tuskmate.core.clock import get_utc_now
from tuskmate.jobs.payloads import ScheduleVisibilityCheck
from tuskmate.storage.models.directory import Channel

CHANNEL_IDS = {"general": "C1", "plans": "C2", "random": "C2"}


@pytest.fixture
def write_export(tmp_path):
    serial_numbers = count()

    def write_files(*, day, public=("general", "plans"), private=(), team_id=TEAM, user=("U1", "mia")):
        directory = tmp_path / f"export{next(serial_numbers)}"
        files = {
            "channels.json": [{"id": CHANNEL_IDS[name], "name": name} for name in public],
            "groups.json": [{"id": CHANNEL_IDS[name], "name": name} for name in private],
            "users.json": [{"id": user[0], "name": user[1], "team_id": team_id}],
        }
        for name in (*public, *private):
            ts = f"{1_735_689_600 + day * 86_400}.000100"
            files[f"{name}/2025-01-{day + 1:02}.json"] = [
                {"user": user[0], "ts": ts, "text": f"{name} update"}
            ]
        for name, content in files.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_text(json.dumps(content))
        return directory

    return write_files


def import_export(services, directory, project=None):
    """Return the names of the channels that the import closed."""
    import_stats = ImportStats()
    with open_archive(directory) as entries:
        export = Export(entries, import_stats, stored_users=importer.load_stored_users(services))
        importer.import_export(services, export, import_stats, project=project, on_read=lambda _: None)
    return import_stats.closed_channels


def get_shared_names(services):
    with services.database.begin_transaction() as session:
        return set(session.scalars(select(Channel.name).where(Channel.shared)))


@pytest.mark.parametrize("team_id", [TEAM, None])
@pytest.mark.parametrize("private", [(), ("plans",)])
def test_newer_export_closes_channel_and_older_export_does_not_reopen_it(
    services, write_export, private, team_id
):
    older_export = write_export(day=1, team_id=team_id)
    import_export(services, older_export)
    newer_export = write_export(day=2, public=["general"], private=private, team_id=team_id)
    assert import_export(services, newer_export) == ["plans"]
    assert import_export(services, older_export) == []
    assert get_shared_names(services) == {"general"}


@pytest.mark.parametrize("private", [(), ("plans",)])
def test_older_or_unrelated_export_closes_nothing(services, write_export, private):
    import_export(services, write_export(day=5), "atlas")
    for options, project in [
        ({"day": 2}, "atlas"),
        ({"day": 8, "team_id": "T2"}, "atlas"),
        ({"day": 9}, "borealis"),
        ({"day": 10, "team_id": None}, "cygnus"),
    ]:
        assert (
            import_export(services, write_export(public=["general"], private=private, **options), project)
            == []
        )
    with services.database.begin_transaction() as session:
        channel = session.scalars(select(Channel).filter_by(external_id="C2")).one()
        assert (channel.shared, channel.project.name) == (True, "atlas")


def test_issued_team_id_identifies_workspace_across_projects(services, write_export):
    import_export(services, write_export(day=1, team_id="T04KQ7ZP2LM"), "atlas")
    newer_export = write_export(day=2, public=["general"], team_id="T04KQ7ZP2LM")
    assert import_export(services, newer_export, "borealis") == ["plans"]


def test_private_channel_with_reused_id_is_stored_separately(services, write_export):
    import_export(services, write_export(day=1), "atlas")
    import_export(services, write_export(day=2, public=[], private=["random"], team_id=None), "borealis")
    with services.database.begin_transaction() as session:
        channels = {
            (channel.name, channel.project.name, channel.shared)
            for channel in session.scalars(select(Channel))
        }
    assert channels == {("general", "atlas", True), ("plans", "atlas", True), ("random", "borealis", False)}


@pytest.mark.parametrize(("age", "expected"), [(timedelta(minutes=1), []), (timedelta(days=3), ["plans"])])
def test_only_recent_confirmation_by_slack_overrides_export(services, write_export, age, expected):
    import_export(services, write_export(day=1))
    with services.database.begin_transaction() as session:  # as after a command in the channel
        session.execute(
            update(Channel).filter_by(external_id="C2").values(members_synced_at=get_utc_now() - age)
        )
    assert import_export(services, write_export(day=2, public=["general"], private=["plans"])) == expected


def test_import_command_names_closed_channels(services, command, write_export):
    import_export(services, write_export(day=1))
    result = command("import", write_export(day=2, public=["general"]), "--json")
    assert json.loads(result.stdout)["closed"] == ["plans"]
    assert "so closed: plans" in result.stderr


@pytest.mark.parametrize(
    ("team_id", "user_id", "expected"),
    [
        (TEAM, "U1", {"general"}),
        (None, "U1", {"general"}),
        ("T2", "U1", {"general", "plans"}),
        (None, "U404", {"general", "plans"}),
    ],
)
def test_periodic_check_closes_private_channel_of_own_workspace(
    installation, write_export, team_id, user_id, expected
):
    (team,) = installation.start(SlackTeam(installation, "http"))
    team.slack.add_user("U1", "mia")
    team.slack.add_channel("C1", "general")
    team.slack.add_channel("C2", "plans", type="group")
    import_export(team.services, write_export(day=1, team_id=team_id, user=(user_id, "mia")))
    team.run_periodic_task(ScheduleVisibilityCheck)
    assert get_shared_names(team.services) == expected


def test_periodic_check_closes_nothing_when_refused_and_its_confirmation_overrides_export(
    installation, write_export
):
    (team,) = installation.start(SlackTeam(installation, "http"))
    for name in ("general", "plans"):
        team.slack.add_channel(CHANNEL_IDS[name], name)
    import_export(team.services, write_export(day=1))
    team.slack.scopes.remove("channels:read")
    team.run_periodic_task(ScheduleVisibilityCheck)
    team.slack.scopes.add("channels:read")
    team.run_periodic_task(ScheduleVisibilityCheck)
    assert import_export(team.services, write_export(day=2, public=["general"])) == []
    assert get_shared_names(team.services) == {"general", "plans"}
