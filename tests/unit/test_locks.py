from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from psycopg.errors import LockNotAvailable
from sqlalchemy import event, select, text
from sqlalchemy.exc import OperationalError

from tuskmate.core.clock import get_utc_now
from tuskmate.memory import directory, locking
from tuskmate.memory.erasure import deletion
from tuskmate.memory.problems import counting
from tuskmate.memory.records import ledger
from tuskmate.storage import locks
from tuskmate.storage.database import Database
from tuskmate.storage.models.directory import Channel, Project
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.records import Kind, Record, Status

on_postgresql = pytest.mark.parametrize("stack", ["servers"], indirect=True)
FIRST_ID, SECOND_ID = 1001, 1002  # each is the id of a project and of its only channel


@pytest.fixture
def database(stack, tmp_path):
    database = Database(stack.get("DATABASE_URL") or tmp_path / "home" / "tuskmate.db")
    with database.begin_transaction() as session:
        for row_id in (FIRST_ID, SECOND_ID):
            name = str(row_id)
            project = Project(id=row_id, name=name)
            session.add(Channel(id=row_id, platform="terminal", external_id=name, name=name, project=project))
    yield database
    database.engine.dispose()


@contextmanager
def begin_with_lock_timeout(database):
    with database.begin_transaction() as session:
        session.execute(text("SET LOCAL lock_timeout = '50ms'"))
        yield session


def assert_blocked(database, operation):
    with pytest.raises(OperationalError) as error, begin_with_lock_timeout(database) as session:
        operation(session)
    assert isinstance(error.value.orig, LockNotAvailable)


def add_decision(session, channel_id, source=None):
    now = get_utc_now()
    record = Record(
        kind=Kind.DECISION, status=Status.ACTIVE, text="Use Go", channel_id=channel_id, sent_at=now
    )
    return ledger.add_record(session, record, ledger.ChangeContext(None, now, is_batched=True), source=source)


def add_problem(session, *channel_ids):
    locking.lock_problems(session, channel_ids)
    problem = counting.create_problem(session)
    session.flush()
    return problem


def move_first_channel(session):
    directory.link_channel(
        session, session.get_one(Channel, FIRST_ID), session.get_one(Project, SECOND_ID), share=True
    )


@on_postgresql
@pytest.mark.parametrize(("add_row", "letter"), [(add_decision, "D"), (add_problem, "P")])
def test_uncommitted_write_blocks_only_its_own_project(database, add_row, letter):
    with database.begin_transaction() as holder:
        assert add_row(holder, FIRST_ID).key == f"{letter}-1"
        with begin_with_lock_timeout(database) as session:
            assert add_row(session, SECOND_ID).key == f"{letter}-2"
        assert_blocked(database, lambda session: add_row(session, FIRST_ID))
        assert_blocked(database, move_first_channel)
    with database.begin_transaction() as session:
        assert add_row(session, FIRST_ID).key == f"{letter}-3"


@on_postgresql
def test_erasure_waits_for_another_project_only_if_its_record_cites_the_message(database):
    with database.begin_transaction() as session:
        cited_message, uncited_message = (
            Message(channel_id=FIRST_ID, external_id=name, text=name, sent_at=get_utc_now()) for name in "ab"
        )
        session.add_all([cited_message, uncited_message])
        add_decision(session, SECOND_ID, source=cited_message)
        cited_id, uncited_id = cited_message.id, uncited_message.id
    with database.begin_transaction() as holder:
        locking.lock_ledger(holder, holder.get_one(Channel, SECOND_ID))
        assert_blocked(database, lambda session: deletion.erase_messages(session, [cited_id]))
        with begin_with_lock_timeout(database) as session:
            deletion.erase_messages(session, [uncited_id])
            assert session.get_one(Message, uncited_id).erased


@on_postgresql
def test_ledger_lock_follows_a_channel_that_moved_after_it_was_loaded(database):
    with database.begin_transaction() as holder:
        channel = holder.get_one(Channel, FIRST_ID)
        with database.begin_transaction() as session:
            move_first_channel(session)
        locking.lock_ledger(holder, channel)
        assert_blocked(database, lambda session: add_decision(session, SECOND_ID))


@pytest.mark.both_stacks
def test_concurrent_writers_get_distinct_keys_and_a_rollback_leaves_no_gap(database):
    def commit_decision(channel_id):
        with database.begin_transaction() as session:
            return add_decision(session, channel_id).key

    with database.session_factory() as session:
        add_decision(session, FIRST_ID)
    with ThreadPoolExecutor(4) as executor:
        keys = list(executor.map(commit_decision, [FIRST_ID, SECOND_ID] * 6))
    assert set(keys) == {f"D-{number}" for number in range(1, 13)}


@pytest.mark.both_stacks
def test_lock_expires_objects_once_per_transaction_and_keeps_unflushed_changes(database):
    with database.session_factory() as session:
        project = session.get_one(Project, FIRST_ID)
        for new_name in ("first", "second"):
            with database.begin_transaction() as other_session:
                other_session.get_one(Project, FIRST_ID).name = new_name
            assert locks.acquire_locks(session, ["name"])
            assert project.name == new_name
            session.commit()
        project.name = "unflushed"
        locks.acquire_locks(session, ["name"])
        statements = []
        event.listen(session.connection(), "before_cursor_execute", lambda *args: statements.append(args[2]))
        assert not locks.acquire_locks(session, ["name"])
        assert statements == []
        assert session.scalar(select(Project.name).filter_by(id=FIRST_ID)) == "unflushed"
