"""A listing's SQL statement count does not depend on its row count."""

import threading
from contextlib import contextmanager
from datetime import timedelta

from sqlalchemy import Engine, event

from skills import registry
from skills.request import CommandRequest
from tuskmate.core.clock import get_utc_now
from tuskmate.core.events import ChannelInfo
from tuskmate.memory import access, directory
from tuskmate.memory.records import conflicts, edits, ledger, queries
from tuskmate.storage.models.directory import Person
from tuskmate.storage.models.messages import Message, Stage
from tuskmate.storage.models.problems import Problem, Report
from tuskmate.storage.models.records import Kind, Record, Status

COMMAND_NAMES = (
    "tasks",
    "my_tasks",
    "decisions",
    "facts",
    "pending",
    "history",
    "digest",
    "home",
    "problems",
)


@contextmanager
def capture_statements():
    """Collect the SQL statements of the current thread, which excludes the worker's."""
    statements, thread_id = [], threading.get_ident()

    def append_statement(_connection, _cursor, statement, *_arguments):
        if threading.get_ident() == thread_id:
            statements.append(statement)

    event.listen(Engine, "before_cursor_execute", append_statement)
    try:
        yield statements
    finally:
        event.remove(Engine, "before_cursor_execute", append_statement)


def add_rows(session, index):
    """Add a row to each listing. Each `index` has its own channel, author and source message."""
    now = get_utc_now()
    channel = directory.upsert_channel(session, "terminal", ChannelInfo(id=f"channel-{index}"))
    directory.link_channel(session, channel, channel.project, share=True)
    lead = directory.find_person(session, "terminal", "lead")
    directory.add_project_admin(session, channel.project, lead)
    author = Person(platform="terminal", external_id=f"user-{index}", name=f"user-{index}")
    message = Message(
        channel=channel, author=author, external_id=f"message-{index}", text="The build fails", sent_at=now
    )
    message.stage = Stage.PROCESSED
    problem = Problem(key=f"P-{index + 1}")
    session.add(Report(problem=problem, message=message, received_at=now, expires_at=now + timedelta(days=1)))
    session.flush()

    def add_record(kind, status, channel_id=channel.id, **columns):
        record = Record(kind=kind, status=status, text=f"{kind} {index}", sent_at=now, **columns)
        record.channel_id, record.author_id = channel_id, author.id
        return ledger.add_record(session, record, build_change_context(), source=message)

    def build_change_context():
        return ledger.ChangeContext(author, now, is_batched=True)

    owner = add_record(Kind.OWNER, Status.ACTIVE, directory.find_channel(session, "terminal", "dev").id)
    if index:
        older_record = queries.get_latest_successor(
            session.get_one(Record, 1), access.build_operator_scope(session)
        )
        ledger.replace_record(session, older=older_record, newer=owner, change_context=build_change_context())
    ledger.change_record(
        session,
        session.get_one(Record, 1),
        build_change_context(),
        "reassigned",
        allowed_statuses=list(Status),
        assignee_id=author.id,
    )
    for assignee in (lead, author):
        add_record(Kind.TASK, Status.ACTIVE, assignee_id=assignee.id, due=now.date() - timedelta(days=2))
    edits.propose_edit(session, add_record(Kind.FACT, Status.ACTIVE), "A new text", build_change_context())
    decision = add_record(Kind.DECISION, Status.ACTIVE)
    proposal = add_record(Kind.DECISION, Status.PROPOSED)
    conflicts.add_conflict(session, older=decision, newer=proposal)


def measure_listings(team, command):
    """Return (statement count, output line count) by listing name."""
    measurements = {}
    for name in COMMAND_NAMES:
        with team.services.database.session_factory() as session:
            request = CommandRequest.for_channel(
                team.services,
                session,
                directory.find_channel(session, "terminal", "dev"),
                person=directory.find_person(session, "terminal", "lead"),
                argument="O-1" if name == "history" else "",
            )
            chat_command = next(candidate for candidate in registry.COMMANDS if candidate.name == name)
            with capture_statements() as statements:
                reply = chat_command.run(request)
        measurements[name] = (len(statements), len(reply.blocks))
    with capture_statements() as statements:
        output = command("list", "--all", "--json").stdout
    measurements["tuskmate list"] = (len(statements), len(output.splitlines()))
    return measurements


def test_statement_count_is_independent_of_row_count(team, command):
    team.send_message("lead", "good morning")
    team.installation.stop()
    measurements = []
    for indexes in (range(2), range(2, 12)):
        with team.services.database.begin_transaction() as session:
            for index in indexes:
                add_rows(session, index)
        measurements.append(measure_listings(team, command))

    small_counts, large_counts = measurements
    assert [name for name in small_counts if large_counts[name][1] <= small_counts[name][1]] == []
    assert {name: large_counts[name][0] for name in large_counts} == {
        name: small_counts[name][0] for name in small_counts
    }
