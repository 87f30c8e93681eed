"""Data that format 1 wrote opens and restores under the newest schema. README.md describes the fixtures."""

import json
import zipfile
from datetime import UTC, datetime, timedelta
from importlib import import_module
from itertools import count
from pathlib import Path

import pytest

from bot import ingestion, middleware
from tests.drivers.slack import SlackTeam
from tests.drivers.terminal import TerminalTeam
from tests.fakes.slack_api import BOT
from tuskmate.core.events import ChannelInfo, MessageEvent, UserInfo
from tuskmate.jobs.payloads import (
    PAYLOAD_TYPES,
    AuditRecords,
    DeliverPost,
    HandleAction,
    HandleMessage,
    PurgeErasedData,
    RunWatchdog,
)
from tuskmate.memory.operations.restore import restore_backup
from tuskmate.storage.database import Database

BACKUP = Path(__file__).with_name("format_1_backup.zip")
DATA_DIRECTORY = Path(__file__).with_name("format_1_data_directory.zip")

# What later migrations do to format 1's data, by format 1's names. Everything else must be unchanged.
RENAMING_MIGRATION = import_module("migrations.versions.0007_standard_names")
REWRITTEN_COLUMNS = {"messages.embedded_with", "records.embedded_with"}  # changed values, or dropped
REWRITTEN_COLUMNS |= {"people.guest", "channels.checked_at"}  # reset, and fetched from the platform again
REWRITTEN_COLUMNS |= {"jobs.task", "jobs.payload", "jobs.lane"}  # see `assert_jobs_converted`
REWRITTEN_ROWS = {  # "table": [(values that select a row, its new values), ...]
    "records": [({"key": "F-2"}, {"status": "proposed", "version": 2})],  # a non-admin's fix
    "record_versions": [({"record_id": 14}, {"status": "proposed"})],
}

REPLACE_D3_BUTTON = "da044f1555b2f76c"
COMPLETE_T1_BUTTON = "5fccc24341d11af3"

every_source = pytest.mark.parametrize(
    ("source", "stack"),
    [("data_directory", "embedded"), ("backup", "embedded"), ("backup", "servers")],
    indirect=["stack"],
)


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def read_backup_tables(path):
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if name.endswith(".jsonl")]
        return {Path(name).stem: parse_json_lines(archive.read(name)) for name in members}


def extract_data_directory(variables):
    with zipfile.ZipFile(DATA_DIRECTORY) as archive:
        archive.extractall(variables["TUSKMATE_HOME"])


def serialize_rows(rows, columns):
    return {json.dumps([row[column] for column in columns], sort_keys=True) for row in rows}


def assert_marks_converted(tables):
    def get_values(table, *columns):
        """Return the rows in which no column is null or false. Times on the fixture's day lose the date."""
        rows = [[row[column] for column in columns] for row in tables[table]]
        return {
            " ".join(str(value).removeprefix("2027-01-08T") for value in row)
            for row in rows
            if all(value is not None and value is not False for value in row)
        }

    assert "marks" not in tables
    assert get_values("people", "id", "erased_until") == {"7 14:08:56.002101Z"}
    assert get_values("channels", "id", "digest_covered_until") == {"1 10:08:46.579888Z"}
    assert get_values("buttons", "post_id", "is_used") == {"27 True", "31 True", "35 True", "52 True"}
    suggestions = [row for row in tables["buttons"] if row["post_id"] == 27 and row["is_used"]]
    assert [row["detail"]["command"] for row in suggestions] == ["save"]
    assert get_values("platform_connections", "platform", "connected_at", "downtime_ended_at") == {
        "slack 14:09:04.685306Z 14:08:46.986058Z"
    }
    assert get_values("thread_fetches", "channel_id", "thread", "started_at") == {
        "8 1782137326.000001 14:08:58.682868Z"
    }
    erasure_columns = ("post_id", "subject", "person_id", "last_post_id", "requested_at", "message_count")
    assert get_values("erasure_requests", *erasure_columns) == {"52 person 8 52 14:09:04.359675Z 2"}
    assert get_values("transient_requests", "message_id", "updated_at") == {
        "43 14:08:55.732994Z",
        "69 14:09:04.433165Z",
    }
    assert get_values("record_reminders", "record_id", "reason") == {"8 overdue:4:2027-01-01", "13 restate:1"}
    day = "day 2026-12-29T00:00:00+00:00 2026-12-30T00:00:00+00:00"
    week = "week 2026-12-28T00:00:00+00:00 2027-01-04T00:00:00+00:00"
    assert get_values(
        "summary_metadata", "record_id", "unit", "period_start", "period_end", "fingerprint"
    ) == {
        f"16 {day} 4",
        f"17 {week} 4",
        f"18 {day} 0",
        f"19 {week} 0",
    }
    assert len(tables["task_runs"]) == 8
    assert get_values("task_runs", "task") <= set(PAYLOAD_TYPES)
    assert "extract_records 14:09:01.701208Z" in get_values("task_runs", "task", "finished_at")
    assert {row["name"]: (row["count"], row["expires_at"][:10]) for row in tables["expiring_keys"]} == {
        "budget:1:day:2027-01-08:low": (1, "2027-02-09"),
        "calls:2027-01:slack": (30, "2027-02-09"),
        "digest:1:2027-01-08": (1, "2027-01-10"),
        "nightly:1:day:2026-12-29:13:0": (1, "2027-02-05"),
        "nightly:1:week:2026-12-28:13:0": (1, "2027-02-05"),
        "nightly:2:day:2026-12-29:14:0": (1, "2027-02-05"),
        "nightly:2:week:2026-12-28:14:0": (1, "2027-02-05"),
        "proposals:1:2027-01-08": (2, "2027-02-09"),
        "review_reminder:1": (1, "2027-01-18"),
    }


def assert_jobs_converted(rows):
    """Every job parses, and has the ordering key that its payload class or its caller would give it now."""
    jobs = []
    for row in rows:
        payload = PAYLOAD_TYPES[row["task"]].model_validate(row["payload"])
        default_key = payload.ordering_key.format(
            task=payload.task, platform=row["platform"], **dict(payload)
        )
        jobs.append((payload, None if row["ordering_key"] == default_key else row["ordering_key"]))
    slack_thread = "1799417344.703814"
    action = HandleAction(button_id="94b96a27c73188fd", person_id=1, clicked_at="2027-01-08T14:09:04.551208Z")
    assert {job for job in jobs if job[1]} == {
        (DeliverPost(post_id=54), "outbox:1:q-delivery"),
        (DeliverPost(post_id=55), "outbox:1:q-opted-out"),
        (HandleMessage(message_id=70, was_addressed=True, thread="q-mention"), "conversation:1:q-mention"),
        (
            HandleMessage(message_id=72, was_addressed=True, thread=slack_thread),
            f"conversation:8:{slack_thread}",
        ),
        (action, "conversation:1:m26"),
        (RunWatchdog(), "index"),  # format 1's ordering keys for these two
        (AuditRecords(), "maintenance"),
    }
    assert (PurgeErasedData(message_ids=[65]), None) in jobs


class Format1TerminalTeam(TerminalTeam):
    """Generates message ids that differ from the fixture's, which would be taken for edits."""

    def __init__(self, installation):
        super().__init__(installation)
        self._message_ids = (f"new-{number}" for number in count(1))


class Format1SlackTeam(SlackTeam):
    """A fake Slack workspace that already has the fixture's channels and messages."""

    def start_fake_server(self):
        variables = super().start_fake_server()
        members = [self.get_user_id("lead"), self.get_user_id("mia"), BOT]
        for name in ("ops", "design", "support", "sales"):
            self.slack.add_channel(self.get_channel_id(name), name, creator=members[0], members=members[:])
        tables = read_backup_tables(BACKUP)
        channel_ids = {row["id"]: row["external_id"] for row in tables["channels"]}
        user_ids = {row["id"]: row["external_id"] for row in tables["people"]}
        for row in tables["messages"]:
            if channel_ids[row["channel_id"]] == self.get_channel_id("ops"):
                fields = {"ts": row["external_id"]} | ({"thread_ts": row["thread"]} if row["thread"] else {})
                self.slack.store_message(
                    self.get_channel_id("ops"), user_ids[row["author_id"]], row["text"], **fields
                )
        return variables


@every_source
def test_every_row_survives(source, command, variables):
    if source == "backup":  # not the command, which also runs the queued jobs
        database = Database(variables.get("DATABASE_URL") or Path(variables["TUSKMATE_HOME"], "tuskmate.db"))
        restore_backup(database, BACKUP)
        database.engine.dispose()
    else:
        extract_data_directory(variables)
    command("backup", "migrated.zip")
    migrated_tables = read_backup_tables("migrated.zip")

    for table, rows in read_backup_tables(BACKUP).items():
        assert rows, f"the fixture has no row in {table}"
        for selector, new_values in REWRITTEN_ROWS.get(table, []):
            next(row for row in rows if selector.items() <= row.items()).update(new_values)
        if table == "jobs":
            rows = [row for row in rows if row["task"] != "search"]  # its command has exited
            assert_jobs_converted(migrated_tables["jobs"])
        if table == "marks":
            assert_marks_converted(migrated_tables)
            continue
        columns = [column for column in rows[0] if f"{table}.{column}" not in REWRITTEN_COLUMNS]
        migrated_table = RENAMING_MIGRATION.RENAMED_TABLES.get(table, table)
        renamed_columns = RENAMING_MIGRATION.RENAMED_COLUMNS.get(migrated_table, {})
        migrated_columns = [renamed_columns.get(column, column) for column in columns]
        migrated_rows = migrated_tables[migrated_table]
        for row in rows if table == "messages" else []:
            row["stage"] = RENAMING_MIGRATION.RENAMED_STAGES.get(row["stage"], row["stage"])
        assert len(migrated_rows) >= len(rows), table
        assert not serialize_rows(rows, columns) - serialize_rows(migrated_rows, migrated_columns), table


@every_source
def test_migrated_installation_continues_working(source, command, variables, installation, monkeypatch):
    # Otherwise the fixture's queued watchdog job fails its queued requests as overdue.
    monkeypatch.setattr(middleware, "REQUEST_TIMEOUT", timedelta(days=36500))
    if source == "backup":
        command("restore", BACKUP)
    else:
        extract_data_directory(variables)
    command("status")  # migrates, which the in-process bot does not
    terminal, slack = installation.start(Format1TerminalTeam(installation), Format1SlackTeam(installation))

    def list_records():
        return {row["key"]: row for row in parse_json_lines(command("list", "--all", "--json").stdout)}

    def search_messages(query):
        return [hit["text"] for hit in json.loads(command("search", query, "--json").stdout)["hits"]]

    def click_button(button_id):
        event = {"channel": "dev", "user": "lead", "admin": True, "click": button_id}
        command("chat", "--json", stdin=json.dumps(event))

    # The queued jobs have run.
    assert json.loads(command("status", "--json").stdout)["failed"] == []
    terminal_replies, slack_replies = terminal.get_new_messages(), slack.get_new_messages()
    replies_by_thread = {reply.thread: reply.text for reply in terminal_replies}
    assert "Heron" in replies_by_thread["q-mention"]
    assert "Login sessions use Redis" in replies_by_thread["q-delivery"]
    assert any("Oslo" in reply.text for reply in slack_replies if reply.channel == "ops")
    assert {"design", "support", "sales"} <= {reply.channel for reply in slack_replies}
    assert slack.get_user_id("mia") in slack.slack.homes
    records = list_records()
    assert records["T-3"]["status"] == "done"
    assert "We decided to use Grafana for all dashboards" in [row["text"] for row in records.values()]
    assert "dumplings" in search_messages("canteen")[0]

    # Records are intact.
    assert {row["kind"] for row in records.values()} == {
        "decision",
        "task",
        "owner",
        "fact",
        "summary",
        "problem",
    }
    assert (records["D-1"]["status"], records["D-1"]["superseded_by"]) == ("superseded", "D-2")
    assert (records["O-1"]["assignee"], records["T-2"]["assignee"]) == ("mia", "lin")
    assert (
        f"reported by {records['F-2']['reported_by']}, not"
        in terminal.mention_bot("lead", "history F-2").text
    )
    assert "written in Go and Rust" in terminal.mention_bot("lead", "history F-1").text

    # Search matches by keyword, and across languages by vector. Access control is unchanged.
    assert "Lisbon" in search_messages("Lisbon")[0]
    assert "首页的新设计稿已经放到共享盘了" in search_messages("new homepage design draft")[:3]
    assert "Lisbon" not in terminal.mention_bot("sam", "when is the office move?").text
    assert "Lisbon" in terminal.mention_bot("lin", "when is the office move?", channel="leads").text

    # Erased text stays erased, and the opt-out, the pause and the erasure cutoff still apply.
    terminal.send_message("omar", "The kiwi shipment arrives tomorrow")
    terminal.send_message("lead", "The papaya shipment arrives tomorrow", channel="random")
    for user, text in [("nora", "My parrot is called Quimby"), ("sam", "My cat is called Biscuit")]:
        late_edit = MessageEvent(
            platform="terminal",
            channel=ChannelInfo(id="dev"),
            id=f"old-{user}",
            author=UserInfo(id=user),
            text=text,
            at=datetime(2026, 12, 1, tzinfo=UTC),
            edited_at=datetime(2026, 12, 2, tzinfo=UTC),
        )
        ingestion.ingest_event(terminal.services, late_edit)
    terminal.wait_until_idle()
    command("backup", "later.zip")
    stored_text = str(read_backup_tables("later.zip"))
    assert "Biscuit" in stored_text
    for word in ("walrus", "zebra", "narwhal", "tandem", "kiwi", "papaya", "Quimby"):
        assert word not in stored_text

    # Record keys continue.
    assert "F-3" in terminal.send_message("lead", "/save fact: The cafeteria closes at six").text
    assert "T-4" in terminal.mention_bot("lead", "todo @sam order new badges").text

    # Buttons on old cards work.
    installation.stop()
    click_button(REPLACE_D3_BUTTON)
    click_button(COMPLETE_T1_BUTTON)
    records = list_records()
    assert (records["D-3"]["superseded_by"], records["T-1"]["status"]) == ("D-4", "done")
