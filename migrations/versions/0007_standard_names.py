"""Standard names for tables, columns and stored values. Typed tables and columns replace `marks`."""

import unicodedata
from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.schema import ColumnCollectionConstraint

revision = "0007"
down_revision = "0006"

RENAMED_TABLES = {
    "bookmarks": "sync_states",
    "model_calls": "llm_calls",
    "rivalries": "record_conflicts",
    "traces": "dependencies",
}
# By the new table name.
RENAMED_COLUMNS = {
    "channels": {
        "checked_at": "members_synced_at",
        "dismissals_running": "consecutive_dismissals",
        "doubts": "membership_version",
        "partner_id": "direct_user_id",
    },
    "conversations": {"noted_until": "summarized_message_id", "wanted_until": "requested_message_id"},
    "dependencies": {"holder": "derived_table", "holder_id": "derived_id"},
    "jobs": {"cause": "correlation_id", "lane": "ordering_key"},
    "messages": {"said_at": "sent_at"},
    "people": {"checked_at": "synced_at"},
    "problem_reports": {
        "handed_to_id": "assignee_id",
        "heard_at": "received_at",
        "lapses_at": "expires_at",
        "maybe_id": "candidate_problem_id",
    },
    "record_versions": {"since": "effective_at", "why": "change_reason"},
    "records": {"said_at": "sent_at"},
    "sync_states": {"missed_since": "gap_started_at", "read_at": "synced_at", "reading": "cursor"},
}
RENAMED_STAGES = {"held": "awaiting_routing", "promising": "awaiting_extraction", "read": "processed"}
# The prefixes in `marks` that become expiring keys under the same name, with the TTL in days.
EXPIRING_PREFIXES = {"budget": 32, "calls": 32, "digest": 2, "nightly": 28, "proposals": 32}
RENAMED_TASKS = {
    "age_records": "archive_expired_records",
    "ask_to_restate": "send_restate_requests",
    "catch_up": "sync_channels",
    "click": "handle_action",
    "deliver": "deliver_post",
    "digest": "send_digests",
    "erase": "run_erasure_requests",
    "extract": "extract_records",
    "forget_requests": "erase_answered_requests",
    "history": "fetch_history_page",
    "home": "publish_home",
    "nightly": "write_summaries",
    "overhear": "run_listener",
    "read": "index_messages",
    "recheck_summaries": "delete_outdated_summaries",
    "refresh": "sync_members",
    "reindex": "rebuild_index",
    "remind": "send_overdue_reminders",
    "remind_of_pending": "send_review_reminders",
    "respond": "handle_message",
    "scrub": "purge_erased_data",
    "sweep": "run_watchdog",
    "sweep_codes": "delete_expired_codes",
    "take_notes": "update_conversation_states",
    "warn_of_budget": "send_budget_warnings",
    "welcome": "post_join_notice",
}
# By the part of an ordering key before its first colon.
RENAMED_ORDERING_KEYS = RENAMED_TASKS | {
    "out": "outbox",
    "purge": "bulk_deletion",
    "purge database files": "purge_database_files",
    "read": "index",
    "refresh": "membership",
    "thread": "resume_thread_fetch",
    "turn": "conversation",
    "upkeep": "maintenance",
}
RENAMED_PAYLOAD_KEYS = {
    "about": "target_message_id",
    "at": "clicked_at",
    "button": "button_id",
    "cached": "cache_keys",
    "channel": "channel_id",
    "command": "command_id",
    "listener": "listener_name",
    "message": "message_id",
    "messages": "message_ids",
    "person": "person_id",
    "post": "post_id",
    "record": "record_id",
    "root": "thread",
}
# By the new task name. None drops the key.
TASK_PAYLOAD_KEYS: dict[str, dict[str, str | None]] = {
    "handle_action": {"post": "external_post_id", "thread": None},
    "move_vectors": {"channel": "old_channel_id"},
}


def upgrade() -> None:
    _convert_jobs()
    op.drop_index("one_running_job_a_lane", "jobs")
    for old_name, new_name in RENAMED_TABLES.items():
        op.rename_table(old_name, new_name)
    for table_name, columns in RENAMED_COLUMNS.items():
        for old_name, new_name in columns.items():
            op.alter_column(table_name, old_name, new_column_name=new_name)
    for table_name in sorted({*RENAMED_TABLES.values(), *RENAMED_COLUMNS}):
        _rename_indexes(table_name)
        _rename_constraints(table_name)
    _convert_marks(_create_state_tables())
    is_running = sa.text("state = 'running'")
    op.create_index(
        "uq_jobs_running_ordering_key",
        "jobs",
        ["ordering_key"],
        unique=True,
        sqlite_where=is_running,
        postgresql_where=is_running,
    )
    messages = sa.table("messages", stage := sa.column("stage", sa.Text))
    op.execute(messages.update().values(stage=sa.case(RENAMED_STAGES, value=stage, else_=stage)))
    _add_name_keys()


def _add_name_keys() -> None:
    """Add `people.name_key`: the first 8 characters of the normalized first word of `name`."""
    op.add_column("people", sa.Column("name_key", sa.Text(), nullable=False, server_default=""))
    people = sa.table("people", sa.column("id"), sa.column("name"), sa.column("name_key"))
    rows = []
    for person_id, name in op.get_bind().execute(sa.select(people.c.id, people.c.name)):
        words = unicodedata.normalize("NFKC", name).casefold().replace("’", "'").split()
        rows.append({"person_id": person_id, "name_key": words[0][:8] if words else ""})
    if rows:
        op.get_bind().execute(people.update().where(people.c.id == sa.bindparam("person_id")), rows)
    op.create_index("ix_people_name_key", "people", ["name_key"])


def _rename_indexes(table_name: str) -> None:
    """Give each index of `table_name` the name that the naming convention derives from its columns."""
    for index in sa.inspect(op.get_bind()).get_indexes(table_name):
        old_name, columns = str(index["name"]), list(map(str, index["column_names"]))
        new_name = "_".join(["ix", table_name, *columns])
        if old_name.startswith("ix_") and old_name != new_name:
            op.drop_index(old_name, table_name)
            op.create_index(new_name, table_name, columns)


def _rename_constraints(table_name: str) -> None:
    """Give the constraints and the id sequence of `table_name` their conventional names."""
    connection = op.get_bind()
    table = sa.Table(table_name, sa.MetaData(), autoload_with=connection)
    new_names = {}
    for constraint in table.constraints:
        if constraint.name is None:  # SQLite's AUTOINCREMENT primary key
            continue
        prefix = str(constraint.name)[:2]
        columns = constraint.columns.keys() if isinstance(constraint, ColumnCollectionConstraint) else []
        new_name = "_".join([prefix, table_name, *{"pk": [], "fk": columns[:1], "uq": columns}[prefix]])
        if new_name != constraint.name:
            new_names[constraint] = new_name
    if connection.dialect.name == "postgresql":
        for constraint, new_name in new_names.items():
            op.execute(f"ALTER TABLE {table_name} RENAME CONSTRAINT {constraint.name} TO {new_name}")
        if table_name in RENAMED_TABLES.values() and "id" in table.c:
            sequence_name = connection.scalar(sa.select(sa.func.pg_get_serial_sequence(table_name, "id")))
            op.execute(f"ALTER SEQUENCE {sequence_name} RENAME TO {table_name}_id_seq")
    elif new_names:  # SQLite renames a constraint only by copying the table
        for constraint, new_name in new_names.items():
            constraint.name = new_name
        with op.batch_alter_table(table_name, copy_from=table, recreate="always"):
            pass


def _create_state_tables() -> dict[str, sa.Table]:
    """Create the tables and columns that replace `marks`. Return the new tables by name."""
    op.add_column("people", sa.Column("erased_until", sa.DateTime))
    op.add_column("channels", sa.Column("digest_covered_until", sa.DateTime))
    op.add_column("buttons", sa.Column("is_used", sa.Boolean, nullable=False, server_default=sa.false()))
    # A string names the table whose id the column references.
    schema: dict[str, dict[str, Any]] = {
        "erasure_requests": {
            "id": sa.Integer,
            "post_id": "posts",
            "subject": sa.Text,
            "person_id": "people",
            "channel_id": "channels",
            "last_post_id": sa.Integer,
            "requested_at": sa.DateTime,
            "message_count": sa.Integer,
        },
        "expiring_keys": {"name": sa.Text, "count": sa.Integer, "expires_at": sa.DateTime},
        "platform_connections": {
            "platform": sa.Text,
            "connected_at": sa.DateTime,
            "downtime_ended_at": sa.DateTime,
        },
        "record_reminders": {"record_id": "records", "reason": sa.Text},
        "restore_progress": {"sha256": sa.Text, "is_indexed": sa.Boolean},
        "summary_metadata": {
            "record_id": "records",
            "unit": sa.Text,
            "period_start": sa.Text,
            "period_end": sa.Text,
            "fingerprint": sa.Integer,
            "checked_version_sum": sa.Integer,
        },
        "task_runs": {"task": sa.Text, "finished_at": sa.DateTime},
        "thread_fetches": {"channel_id": "channels", "thread": sa.Text, "started_at": sa.DateTime},
        "transient_requests": {"message_id": "messages", "updated_at": sa.DateTime},
    }
    tables = {}
    for table_name, column_types in schema.items():
        columns = [
            sa.Column(
                name,
                sa.Integer,
                sa.ForeignKey(f"{column_type}.id", name=f"fk_{table_name}_{name}"),
                nullable=table_name == "erasure_requests",
            )
            if isinstance(column_type, str)
            else sa.Column(name, column_type, nullable=name in ("downtime_ended_at", "checked_version_sum"))
            for name, column_type in column_types.items()
        ]
        key_length = 2 if table_name in ("record_reminders", "thread_fetches") else 1
        primary_key = sa.PrimaryKeyConstraint(*list(column_types)[:key_length], name=f"pk_{table_name}")
        tables[table_name] = op.create_table(table_name, *columns, primary_key)
    op.create_index("ix_expiring_keys_expires_at", "expiring_keys", ["expires_at"])
    return tables


def _convert_marks(tables: dict[str, sa.Table]) -> None:
    """Move each row of `marks` to its table or column, and drop `marks`.

    Locks, search results, caches and key counters are dropped. Keys continue from the stored records.
    """
    connection, metadata = op.get_bind(), sa.MetaData()
    marks, people, channels, buttons, posts = (
        sa.Table(name, metadata, autoload_with=connection)
        for name in ("marks", "people", "channels", "buttons", "posts")
    )
    connections = tables["platform_connections"]

    def insert_row(table_name: str, *values: object) -> None:
        """`values` are in column order."""
        connection.execute(tables[table_name].insert().values(values))

    def update_rows(table: sa.Table, condition: sa.ColumnElement[bool], **values: object) -> None:
        connection.execute(table.update().where(condition).values(values))

    # By name, so that "connected" precedes "downtime".
    for name, count, updated_at, value in connection.execute(marks.select().order_by(marks.c.name)).all():
        match name.split(":"):
            case ["answered" | "retention", post_id]:
                update_rows(buttons, buttons.c.post_id == int(post_id), is_used=True)
            case ["suggested", post_id, command]:
                is_suggestion = buttons.c.detail["command"].as_string() == command
                update_rows(buttons, is_suggestion & (buttons.c.post_id == int(post_id)), is_used=True)
            case ["connected", platform]:
                insert_row("platform_connections", platform, _parse_time(value["at"]), None)
            case ["downtime", platform]:
                ended_at = _parse_time(value["until"])
                update_rows(connections, connections.c.platform == platform, downtime_ended_at=ended_at)
            case ["digest", channel_id]:
                covered_until = _parse_time(value["covered_until"])
                update_rows(channels, channels.c.id == int(channel_id), digest_covered_until=covered_until)
            case ["erased", person_id]:
                update_rows(people, people.c.id == int(person_id), erased_until=_parse_time(value["until"]))
            case ["erasing", _]:
                channel_id = (
                    sa.select(posts.c.channel_id).where(posts.c.id == value["card"]).scalar_subquery()
                )
                connection.execute(
                    tables["erasure_requests"]
                    .insert()
                    .values(
                        post_id=value["card"],
                        subject=value["subject"],
                        person_id=value["person"],
                        channel_id=channel_id if value["subject"] == "channel" else None,
                        last_post_id=value["last_post"],
                        requested_at=_parse_time(value["at"]),
                        message_count=value["count"],
                    )
                )
            case ["fleeting", message_id]:
                insert_row("transient_requests", int(message_id), updated_at)
            case ["ran", task]:
                insert_row("task_runs", task, updated_at)
            case ["reminded", record_id, assignee_id, due]:
                insert_row("record_reminders", int(record_id), f"overdue:{assignee_id}:{due}")
            case ["restate", record_id, erasure_count]:
                insert_row("record_reminders", int(record_id), f"restate:{erasure_count}")
            case ["restore"]:
                insert_row("restore_progress", value["sha256"], value["indexed"])
            case ["summary", record_id]:
                fields = [value[field] for field in ("unit", "start", "end", "stamp")]
                insert_row("summary_metadata", int(record_id), *fields, None)
            case ["thread", channel_id, *thread]:
                insert_row("thread_fetches", int(channel_id), ":".join(thread), _parse_time(value["at"]))
            case ["extraction", "pace"]:
                insert_row(
                    "expiring_keys", "extraction:batch_size", value["size"], updated_at + timedelta(days=7)
                )
            case ["ration", platform]:
                key = f"quota:{platform}:{value['period']}"
                insert_row("expiring_keys", key, value["spent"], updated_at + timedelta(hours=6))
            case ["review reminder", identity]:
                sent_at = datetime.fromtimestamp(value["sent"], UTC).replace(tzinfo=None)
                insert_row("expiring_keys", f"review_reminder:{identity}", 1, sent_at + timedelta(days=7))
            case [prefix, *_] if prefix in EXPIRING_PREFIXES:
                insert_row(
                    "expiring_keys", name, count, updated_at + timedelta(days=EXPIRING_PREFIXES[prefix])
                )
    op.drop_table("marks")


def _parse_time(text: str) -> datetime:
    """Return naive UTC, the stored form."""
    return datetime.fromisoformat(text).astimezone(UTC).replace(tzinfo=None)


def _convert_jobs() -> None:
    """Rename the tasks, payload keys and ordering keys of stored jobs, and the keys of tasks' last runs."""
    connection = op.get_bind()
    jobs = sa.table("jobs", *map(sa.column, ["id", "task", "lane"]), sa.column("payload", sa.JSON))
    messages = sa.table("messages", sa.column("id"), sa.column("addressed", sa.Boolean))
    op.execute(jobs.delete().where(jobs.c.task == "search"))  # the command now searches in its own process
    for job in connection.execute(sa.select(jobs)).all():
        slow_prefix = "slow:" if job.lane.startswith("slow:") else ""
        key_name, colon, key_suffix = job.lane.removeprefix(slow_prefix).partition(":")
        key_name = RENAMED_ORDERING_KEYS.get(key_name, key_name)
        task = key_name if key_name == "purge_database_files" else RENAMED_TASKS.get(job.task, job.task)
        new_keys = {**RENAMED_PAYLOAD_KEYS, **TASK_PAYLOAD_KEYS.get(task, {})}
        payload = {
            new_key: value for key, value in job.payload.items() if (new_key := new_keys.get(key, key))
        }
        if task == "handle_message":
            statement = sa.select(messages.c.addressed).where(messages.c.id == payload["message_id"])
            payload["was_addressed"] = bool(connection.scalar(statement))
        values = {"task": task, "payload": payload, "lane": slow_prefix + key_name + colon + key_suffix}
        connection.execute(jobs.update().where(jobs.c.id == job.id).values(values))
    marks = sa.table("marks", name := sa.column("name", sa.Text))
    new_names = {f"ran:{old_task}": f"ran:{new_task}" for old_task, new_task in RENAMED_TASKS.items()}
    op.execute(marks.update().where(name.in_(new_names)).values(name=sa.case(new_names, value=name)))
