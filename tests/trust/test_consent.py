"""`opt out`, `opt in`, `pause` and `resume` apply from the time they were sent, in any arrival order."""

import json
import threading
import time
from datetime import timedelta

import pytest
from sqlalchemy import select

from bot import ingestion
from bot.slack import archive, importer
from bot.slack.export import Export, ImportStats
from bot.slack.parser import OWN_BLOCK_ID_PREFIX
from tests.fakes import feishu_api, slack_api
from tests.residual_data import find_residual_text
from tests.servers import wait_until
from tuskmate.core.clock import get_utc_now
from tuskmate.core.events import ChannelInfo, MessageEvent, UserInfo
from tuskmate.memory import directory, messages
from tuskmate.memory.ingestion import store_messages
from tuskmate.memory.projects import linking
from tuskmate.storage.models.directory import Channel
from tuskmate.storage.models.messages import Message

DAY_SECONDS = 86_400
COMMAND_PAIRS = pytest.mark.parametrize(
    ("user", "stop_command", "start_command"), [("mia", "opt out", "opt in"), ("lead", "pause", "resume")]
)
PLATFORMS_WITH_HISTORY = pytest.mark.parametrize("platform", ["slack", "feishu"], indirect=True)


def list_texts(team):
    with team.services.database.begin_transaction() as session:
        return set(session.scalars(select(Message.text).where(~Message.erased)))


def get_user_id(team, user):
    return user if team.platform == "terminal" else team.get_user_id(user)


def get_channel_id(team, channel="dev"):
    return channel if team.platform == "terminal" else team.get_channel_id(channel)


def build_message_event(team, user, text, *, sent_at=None, **fields):
    sent_at = sent_at or get_utc_now()
    return MessageEvent(
        platform=team.platform,
        channel=ChannelInfo(id=get_channel_id(team)),
        id=f"{sent_at.timestamp():.6f}",
        at=sent_at,
        author=UserInfo(id=get_user_id(team, user)),
        text=text.removeprefix("@tuskmate "),
        mentions_bot=text.startswith("@tuskmate "),
        **fields,
    )


def send_message(team, user, text, *, channel="dev"):
    """Send through the platform without waiting for jobs. While the bot is stopped, only history has it."""
    time.sleep(0.002)  # Feishu's timestamps have millisecond resolution
    if team.platform == "terminal":
        return ingestion.ingest_event(team.services, build_message_event(team, user, text))
    address = (team.get_channel_id(channel), team.get_user_id(user))
    if team.platform == "feishu":
        return team.feishu.send_message(*address, text.replace("@tuskmate", f"@{feishu_api.BOT}"))
    return team.slack.send_message(*address, text.replace("@tuskmate", f"<@{slack_api.BOT}>"))


def write_history(team, user, text, *, channel="dev", age_days=0):
    time.sleep(0.002)
    address, sent_at = (
        (team.get_channel_id(channel), team.get_user_id(user)),
        time.time() - age_days * DAY_SECONDS,
    )
    if team.platform == "feishu":
        text = text.replace("@tuskmate", f"@{feishu_api.BOT}")
        return team.feishu.send_message(*address, text, created=int(sent_at * 1000))
    text = text.replace("@tuskmate", f"<@{slack_api.BOT}>")
    return team.slack.store_message(
        *address, text, at=sent_at if age_days else None
    )  # the fake truncates `sent_at` to seconds


def write_page_boundary(team):
    """Write enough messages that earlier and later ones are on different history pages."""
    if team.platform == "slack":
        team.slack.page_size = 2
    for index in range(2 if team.platform == "slack" else 50):
        write_history(team, "tom", f"note {index}")


def import_export(team, directory_path, channels):
    directory_path.mkdir()
    listing = [{"id": team.get_channel_id(name), "name": name} for name in channels]
    (directory_path / "channels.json").write_text(json.dumps(listing))
    for name, raw_messages in channels.items():
        (directory_path / name).mkdir()
        (directory_path / name / "2025-01-06.json").write_text(json.dumps(raw_messages))
    stats = ImportStats()
    with archive.open_archive(directory_path) as entries:
        export = Export(entries, stats, stored_users=importer.load_stored_users(team.services))
        importer.import_export(team.services, export, stats, project=None, on_read=lambda _: None)
    return team.wait_until_idle()


@pytest.fixture
def team(team):
    team.set_channel("dev", members=["lead", "mia", "tom"])
    return team


@pytest.fixture
def embedding_endpoint(fake_llm, variables):
    variables |= {"TUSKMATE_EMBEDDING_URL": fake_llm.url, "TUSKMATE_EMBEDDING_MODEL": "fake"}
    return fake_llm


@pytest.mark.every_platform
@COMMAND_PAIRS
def test_command_applies_while_its_job_is_queued_behind_llm_call(
    fake_llm, team, user, stop_command, start_command
):
    root = team.send_message("tom", "We deploy on Tuesdays")
    call_started, release_call = threading.Event(), threading.Event()

    def block_call(_):
        call_started.set()
        release_call.wait(60)
        return {}

    fake_llm.set_response("Answer", block_call)
    try:
        for author, text in [("tom", "when do we deploy?"), (user, stop_command)]:
            ingestion.ingest_event(
                team.services, build_message_event(team, author, f"@tuskmate {text}", thread=root.id)
            )
            assert call_started.wait(60)
        send_message(team, "mia", "the Quokka deal is off")
        ingestion.ingest_event(
            team.services, build_message_event(team, user, f"@tuskmate {start_command}", thread=root.id)
        )
        send_message(team, "mia", "lunch is in Timbuktu")
        wait_until(lambda: "lunch is in Timbuktu" in list_texts(team))
        assert "the Quokka deal is off" not in list_texts(team)
    finally:
        release_call.set()
    assert len(team.wait_until_idle().replies) == 3
    assert not find_residual_text(team, "Quokka")


@pytest.mark.both_stacks
@COMMAND_PAIRS
def test_late_command_event_erases_only_its_interval(team, user, stop_command, start_command):
    team.send_message("mia", "lunch is in Timbuktu")
    late_command = build_message_event(team, user, f"@tuskmate {stop_command}")
    team.send_message("mia", "We decided to move the servers to Zanzibar")
    missed_event = build_message_event(team, "mia", "the Quokka deal is off")
    team.mention_bot(user, start_command)
    team.send_message("mia", "the Wombat deal is on")
    assert find_residual_text(team, "Zanzibar")

    ingestion.ingest_event(team.services, late_command)
    with team.services.database.begin_transaction() as session:
        channel = directory.find_channel(session, team.platform, "dev")
        assert store_messages(session, team.services.settings, channel, [missed_event]) == []
    team.send_message("mia", "the Numbat deal is next")
    assert not find_residual_text(team, "Zanzibar", "Quokka")
    assert {"lunch is in Timbuktu", "the Wombat deal is on", "the Numbat deal is next"} <= list_texts(team)


@pytest.mark.every_platform
@pytest.mark.parametrize(("user", "is_applied"), [("lead", True), ("mia", False)])
def test_pause_with_outdated_member_list_defers_messages(embedding_endpoint, team, user, is_applied):
    settings = team.services.settings
    with (
        team.services.database.begin_transaction() as session
    ):  # one transaction, so that no job runs in between
        directory.invalidate_members(session, Channel.platform == team.platform)
        channel = directory.find_channel(session, team.platform, get_channel_id(team))
        directory.lock_channel(session, channel)
        ingestion.ingest_post(session, settings, channel, build_message_event(team, user, "@tuskmate pause"))
        event = build_message_event(team, "tom", "the Quokka deal is off")
        ingestion.ingest_post(session, settings, channel, event)
        assert messages.find_message(session, channel, event.id) is None

    (reply,) = team.wait_until_idle().replies
    assert ("Paused" if is_applied else "Only an admin") in reply.text
    assert (event.text in list_texts(team)) != is_applied
    assert ("quokka" in str(embedding_endpoint.embedded).lower()) != is_applied
    assert bool(find_residual_text(team, "Quokka")) != is_applied


@PLATFORMS_WITH_HISTORY
@COMMAND_PAIRS
def test_command_sent_during_downtime_is_applied_and_acknowledged_once(
    embedding_endpoint, team, user, stop_command, start_command
):
    team.installation.stop()
    write_history(team, "mia", "lunch is in Timbuktu")
    command = write_history(team, user, f"@tuskmate {stop_command}")
    write_page_boundary(team)
    write_history(team, "mia", "the Quokka deal is off")
    team.installation.restart_bot()

    (acknowledgement,) = team.wait_until_idle().replies
    assert start_command in acknowledgement.text
    assert "lunch is in Timbuktu" in list_texts(team)
    assert "timbuktu" in str(embedding_endpoint.embedded).lower()
    assert "quokka" not in str(embedding_endpoint.embedded).lower()
    if team.platform == "slack":
        team.slack.emit_message_event(team.get_channel_id("dev"), command)
    team.installation.restart_bot()
    assert team.send_message("mia", "the Wombat deal is on").replies == []
    assert not find_residual_text(team, "Quokka", "Wombat")


@PLATFORMS_WITH_HISTORY
@COMMAND_PAIRS
def test_latest_downtime_command_wins_and_later_messages_are_recovered(
    team, user, stop_command, start_command
):
    team.mention_bot(user, stop_command)
    team.installation.stop()
    for text in (start_command, stop_command):
        write_history(team, user, f"@tuskmate {text}")
    write_history(team, "mia", "the Quokka deal is off")
    write_history(team, user, f"@tuskmate {start_command}")
    write_page_boundary(team)
    write_history(team, "mia", "lunch is in Timbuktu")
    team.installation.restart_bot()

    (acknowledgement,) = team.wait_until_idle().replies
    assert "again" in acknowledgement.text
    team.send_message("mia", "the Wombat deal is on")
    assert {"lunch is in Timbuktu", "the Wombat deal is on"} <= list_texts(team)
    assert not find_residual_text(team, "Quokka")


@PLATFORMS_WITH_HISTORY
def test_refused_downtime_pause_loses_nothing(team):
    team.installation.stop()
    write_history(team, "mia", "@tuskmate pause")
    write_history(team, "mia", "@tuskmate opt out?")
    write_history(team, "mia", "lunch is in Timbuktu")
    team.installation.restart_bot()

    (refusal,) = team.wait_until_idle().replies
    assert (refusal.only_to, "Only an admin" in refusal.text) == ("mia", True)
    assert "lunch is in Timbuktu" in list_texts(team)


@PLATFORMS_WITH_HISTORY
def test_first_backfill_applies_old_commands_without_acknowledgement(team):
    channel, mia = team.get_channel_id("ops"), team.get_user_id("mia")
    if team.platform == "slack":
        team.slack.add_channel(channel, "ops", members=[mia])
    else:
        team.feishu.add_group("ops", mia, id=channel, has_bot=False)
    history = ["before", "@tuskmate opt out", "the Quokka deal is off", "@tuskmate opt in", "after"]
    for index, text in enumerate(history):
        write_history(team, "mia", text, channel="ops", age_days=30 - index)
    if team.platform == "slack":
        team.slack.join_channel(channel, slack_api.BOT)
    else:
        team.feishu.add_bot(channel, by=mia)

    (notice,) = team.wait_until_idle().replies
    assert "90 days" in notice.text
    assert {"before", "after"} <= list_texts(team)
    assert not find_residual_text(team, "Quokka")


@pytest.mark.parametrize("platform", ["slack"], indirect=True)
def test_thread_fetch_skips_excluded_interval(team):
    root = write_history(team, "tom", "an old question", age_days=400)["ts"]
    team.mention_bot("mia", "opt out")
    team.slack.store_message(
        team.get_channel_id("dev"), team.get_user_id("mia"), "the Quokka deal is off", thread_ts=root
    )
    team.mention_bot("mia", "opt in")
    team.mention_bot("tom", "help", thread_ts=root)
    assert "an old question" in list_texts(team)
    assert not find_residual_text(team, "Quokka")


@pytest.mark.parametrize("platform", ["slack"], indirect=True)
def test_import_applies_commands_across_channels_without_acknowledgement(team, tmp_path):
    def build_raw_message(second, text, user="mia"):
        return {"user": team.get_user_id(user), "ts": f"17361504{second:02}.000000", "text": text}

    bot_post = build_raw_message(0, "Hello", "tuskmate") | {
        "bot_id": "B1",
        "blocks": [{"block_id": OWN_BLOCK_ID_PREFIX}],
    }
    texts = {1: "before", 2: f"<@{slack_api.BOT}> opt out", 3: "the Quokka deal is off", 5: "after"}
    texts |= {6: f"<@{team.get_user_id('tom')}> opt out", 7: "last"}
    channels = {
        "dev": [bot_post, *(build_raw_message(second, text) for second, text in texts.items())],
        "ops": [build_raw_message(4, f"<@{slack_api.BOT}> opt in")],
    }
    assert import_export(team, tmp_path / "first", channels).replies == []
    assert {"before", "after", "last"} <= list_texts(team)

    team.mention_bot("mia", "opt out")
    import_export(team, tmp_path / "second", {"dev": [build_raw_message(8, "the Wombat deal is on")]})
    assert not find_residual_text(team, "Quokka", "Wombat")


@pytest.mark.every_platform
@pytest.mark.parametrize("accounts", [("mia", "tom"), ("tom", "mia")])
def test_linking_extends_opt_out_to_both_accounts(team, accounts):
    team.mention_bot("mia", "opt out")
    team.send_message("tom", "lunch is in Timbuktu")
    with team.services.database.begin_transaction() as session:
        people = [directory.find_person(session, team.platform, get_user_id(team, name)) for name in accounts]
        linking.merge_accounts(session, *people)
    team.send_message("tom", "the Quokka deal is off")
    team.mention_bot("tom", "opt in")
    team.send_message("mia", "the Wombat deal is on")
    assert not find_residual_text(team, "Quokka")
    assert {"lunch is in Timbuktu", "the Wombat deal is on"} <= list_texts(team)


def test_editing_old_message_into_command_applies_from_edit_time(team):
    old_message = team.send_message("lead", "hello", at=get_utc_now() - timedelta(days=3))
    team.send_message("mia", "lunch is in Timbuktu")
    assert "Paused" in team.edit_message(old_message, "@tuskmate pause").text
    team.send_message("mia", "the Quokka deal is off")
    assert "lunch is in Timbuktu" in list_texts(team)
    assert not find_residual_text(team, "Quokka")
