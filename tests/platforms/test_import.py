import json
import zipfile
from typing import override

import pytest
from sqlalchemy import func, select

from bot import ingestion
from bot.slack import archive, importer
from bot.slack.export import Export, ImportStats
from tuskmate.core.errors import OperatorError
from tuskmate.core.events import (
    BotJoinedEvent,
    ChannelInfo,
    ChannelKind,
    MessageDeletedEvent,
    UserChangedEvent,
    UserInfo,
)
from tuskmate.storage.models.directory import Channel, Membership, Person
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.outbox import Post

DAY_PATH = "dev/2025-01-06.json"
METADATA_FILES = {
    "channels.json": [{"id": "C1", "name": "dev", "members": ["U1"]}],
    "users.json": [{"id": "U1", "team_id": "T1", "name": "mia", "is_admin": True}],
}


def build_message(text, number=1, **fields):
    return {"type": "message", "user": "U1", "ts": f"1736150400.{number:06}", "text": text} | fields


class UnflaggedName(zipfile.ZipInfo):
    """A UTF-8 file name without the UTF-8 flag, as Slack writes it."""

    @override
    def _encodeFilenameFlags(self):
        return self.filename.encode(), self.flag_bits


@pytest.fixture
def zip_writer(tmp_path):
    def write_zip(files):
        with zipfile.ZipFile(tmp_path / "export.zip", "w") as export:
            for name, content in files.items():
                data = content if isinstance(content, bytes) else json.dumps(content)
                export.writestr(UnflaggedName(name), data, zipfile.ZIP_DEFLATED)
        return tmp_path / "export.zip"

    return write_zip


def read_export(path):
    stats = ImportStats()
    with archive.open_archive(path) as entries:
        export = Export(entries, stats, stored_users={})
        return [
            event
            for directory in export.directories
            for event in export.read_events(directory, lambda _: None)
        ], stats


def import_export(services, path, project=None):
    stats = ImportStats()
    with archive.open_archive(path) as entries:
        export = Export(entries, stats, stored_users=importer.load_stored_users(services))
        importer.import_export(services, export, stats, project=project, on_read=lambda _: None)
    return stats


def select_rows(services, *columns):
    with services.database.begin_transaction() as session:
        return [tuple(row) for row in session.execute(select(*columns))]


def list_messages(services):
    with services.database.begin_transaction() as session:
        messages = session.scalars(select(Message).where(~Message.erased).order_by(Message.id))
        return [(message.author_name, message.text) for message in messages]


@pytest.mark.parametrize("unpacked", [False, True])
def test_irregular_export_entries_are_parsed(zip_writer, tmp_path, unpacked):
    comment = {"user": "U1", "comment": "a comment"}
    day = [
        build_message("ask <@U2>"),
        build_message(
            "hi", 2, user="U2", user_profile={"display_name": "小王"}, thread_ts="1736150400.000001"
        ),
        build_message(
            "", 3, user=None, subtype="bot_message", username="CI", attachments=[{"text": "build red"}]
        ),
        build_message("from the future", 4, subtype="not_yet_invented"),
        build_message(
            "x commented", 5, user=None, subtype="file_comment", file={"id": "F1"}, comment=comment
        ),
        build_message("This message was deleted.", 6, subtype="tombstone"),
        build_message("joined", 7, subtype="channel_join"),
        build_message(
            "an answer", 8, bot_id="B9", blocks=[{"type": "rich_text", "block_id": "tuskmate_reply:1"}]
        ),
        build_message("when?", ts="yesterday"),
        "not a message",
    ]
    files = {"channels.json": [{"id": "C1", "name": "研发"}], "研发/2025-01-06.json": day}
    files |= {
        "研发/canvas_in_the_conversation.json": [build_message("a canvas")],
        "old/2025-01-06.json": [build_message("lost")],
    }
    files = {f"Acme export/{name}": content for name, content in files.items()}
    files["__MACOSX/Acme export/old/._2025-01-06.json"] = b"\x00\x05"
    path = zip_writer(files)
    if unpacked:
        zipfile.ZipFile(path, metadata_encoding="utf-8").extractall(path := tmp_path / "folder")

    (unlisted_post, *posts, deleted_message), stats = read_export(path)
    assert [post.text for post in posts] == ["ask @U2", "hi", "build red", "from the future", "a comment"]
    assert (posts[0].channel.id, posts[0].mentions[0].name, posts[1].thread) == ("C1", "小王", posts[0].id)
    assert (posts[2].author.name, posts[2].author.bot) == ("CI", True)
    assert (unlisted_post.channel.kind, type(deleted_message)) == (ChannelKind.UNKNOWN, MessageDeletedEvent)
    assert (list(stats.skipped.values()), stats.invalid_files) == ([1, 1, 1, 1], {})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_day_file_with_windows_encoding_is_parsed(zip_writer, encoding):
    text = json.dumps([build_message("周二 déploy")], ensure_ascii=False, indent=2).replace("\n", "\r\n")
    (post,), _ = read_export(zip_writer(METADATA_FILES | {DAY_PATH: text.encode(encoding)}))
    assert post.text == "周二 déploy"


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        (b'[{"text": "cut sho', "not valid JSON at line 1"),
        (b"{}", "not a JSON list"),
        ('["周二"]'.encode("gbk"), "not saved as UTF-8"),
        (b"[" * 60 + b"]" * 60, "nested more than 50"),
        (b"[" * 100_000, "nested more than 50"),
    ],
    ids=range(5),
)
def test_corrupt_day_file_is_reported_and_others_are_imported(zip_writer, content, expected_error):
    posts, stats = read_export(
        zip_writer(METADATA_FILES | {DAY_PATH: content, "dev/2025-01-07.json": [build_message("fine")]})
    )
    assert [post.text for post in posts] == ["fine"]
    assert expected_error in stats.invalid_files[f"export/{DAY_PATH}"]


@pytest.mark.parametrize(
    ("files", "expected_error"),
    [
        ({"notes.json": []}, "not a Slack export"),
        ({"groups.json": b"[{", DAY_PATH: []}, "groups.json is not valid JSON"),
        ({"a/" * 9 + DAY_PATH: []}, "more than 8 directories deep"),
    ],
)
def test_invalid_export_is_rejected_with_cause(zip_writer, files, expected_error):
    with pytest.raises(OperatorError, match=expected_error):
        read_export(zip_writer(files))


def test_zip_bomb_is_rejected_before_reading(tmp_path):
    with zipfile.ZipFile(tmp_path / "huge.zip", "w") as export:
        export.writestr(DAY_PATH, "[]")
        export.getinfo(DAY_PATH).file_size = 2_000_000_000
    with pytest.raises(OperatorError, match="200 times"):
        read_export(tmp_path / "huge.zip")


@pytest.mark.both_stacks
def test_only_public_channels_are_shared_and_reimport_is_idempotent(services, zip_writer):
    files = {"groups.json": [{"id": "C2", "name": "leads"}], "dms.json": [{"id": "D1"}]}
    files |= {
        f"{directory}/2025-01-06.json": [build_message("hello")] * 2
        for directory in ("dev", "Leads", "D1", "old")
    }
    path = zip_writer(METADATA_FILES | files)
    assert [import_export(services, path, "Atlas").imported for _ in range(2)] == [4, 0]
    assert dict(select_rows(services, Channel.name, Channel.shared)) == {
        "dev": True,
        "leads": False,
        "D1": False,
        "old": False,
    }
    assert select_rows(services, Membership.person_id) == []

    import_export(services, zip_writer({"groups.json": METADATA_FILES["channels.json"], DAY_PATH: []}))
    assert select_rows(services, func.count(Channel.id).filter(Channel.shared)) == [(0,)]


def test_export_does_not_override_live_state(services, zip_writer):
    dev = ChannelInfo(id="C1", name="secret", kind=ChannelKind.PRIVATE)
    ingestion.ingest_event(services, BotJoinedEvent(platform="slack", channel=dev))
    ingestion.ingest_event(
        services, UserChangedEvent(platform="slack", person=UserInfo(id="U1", name="Mia Li", guest=True))
    )
    ingestion.ingest_event(
        services, MessageDeletedEvent(platform="slack", channel=dev, id=build_message("", 2)["ts"])
    )
    import_export(
        services,
        zip_writer(
            METADATA_FILES
            | {DAY_PATH: [build_message("kept", bot_id="B1"), build_message("deleted since", 2)]}
        ),
        "atlas",
    )
    assert list_messages(services) == [("Mia Li", "kept")]
    assert select_rows(services, Channel.name, Channel.shared) == [("secret", False)]
    assert select_rows(services, Person.guest, Person.workspace_admin, Person.bot) == [(True, False, False)]


def test_later_export_applies_edits_and_deletions(services, zip_writer):
    import_export(
        services, zip_writer(METADATA_FILES | {DAY_PATH: [build_message("Monday"), build_message("oops", 2)]})
    )
    later_messages = [
        build_message("Tuesday", edited={"ts": "1736160000.000000"}),
        build_message("", 2, subtype="tombstone"),
    ]
    import_export(services, zip_writer(METADATA_FILES | {DAY_PATH: later_messages}))
    assert list_messages(services) == [("mia", "Tuesday")]


def test_converted_exports_with_same_user_id_create_separate_people(services, zip_writer):
    for number, name in enumerate(["ann", "bo"]):
        import_export(
            services,
            zip_writer(
                {"users.json": [{"id": "U1", "name": name}], DAY_PATH: [build_message("I am <@U1>", number)]}
            ),
        )
    assert list_messages(services) == [("ann", "I am @ann"), ("bo", "I am @bo")]


def test_import_command_runs_concurrently_with_bot_and_posts_nothing(team, command, zip_writer):
    day = [
        build_message("The launch moves to Friday"),
        build_message("/save nothing", 2),
        build_message("", 3, subtype="channel_join"),
    ]
    result = command(
        "import", zip_writer(METADATA_FILES | {DAY_PATH: day, "dev/2025-01-07.json": b"["}), "--json"
    )
    counts = json.loads(result.stdout)
    assert (counts["imported"], counts["skipped"]) == (2, 1)
    assert "dev/2025-01-07.json is not valid JSON" in result.stderr
    assert select_rows(team.services, Message.embedded_with) == [(team.services.embedder.name,)] * 2
    assert select_rows(team.services, Post.id) == []
