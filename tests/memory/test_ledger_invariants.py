from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from threading import Barrier

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sqlalchemy import select

from skills import registry
from skills.request import ActionRequest
from tuskmate.core.clock import get_utc_now
from tuskmate.memory import access, directory
from tuskmate.memory.erasure import deletion
from tuskmate.memory.records import ledger, queries
from tuskmate.storage.models.outbox import PostedButton
from tuskmate.storage.models.records import Kind, Record, Status

pytestmark = pytest.mark.both_stacks

OPERATION_NAMES = [
    "save",
    "confirm",
    "dismiss",
    "edit",
    "retire",
    "delete",
    "erase",
    *["replace", "undo"] * 4,
]
STEPS = st.lists(
    st.tuples(st.sampled_from(OPERATION_NAMES), st.integers(0, 9), st.integers(0, 9)),
    min_size=15,
    max_size=25,
)


def test_random_operations_preserve_ledger_invariants(team):
    team.set_channel("dev")
    team.set_channel("leads", private=True)

    @settings(
        max_examples=8, derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
    )
    @given(STEPS)
    def run_steps(steps):
        with team.services.database.session_factory() as session:  # never committed
            channels = [directory.find_channel(session, "terminal", name) for name in ("dev", "dev", "leads")]
            records = []
            for operation_name, first_index, second_index in [
                ("save", number, number) for number in range(4)
            ] + steps:
                initial_states = [(record.status, record.version) for record in records]
                with suppress(ledger.ConflictError):
                    apply_operation(session, operation_name, records, channels, first_index, second_index)
                    assert_invariants(session, records)
                    continue
                assert initial_states == [(record.status, record.version) for record in records]

    run_steps()


def apply_operation(session, operation_name, records, channels, first_index, second_index):
    change_context = ledger.ChangeContext(directory.find_person(session, "terminal", "lead"), get_utc_now())
    channel = channels[second_index % len(channels)]
    if operation_name == "save":
        status = Status.ACTIVE if first_index % 2 else Status.PROPOSED
        record = Record(
            kind=Kind.DECISION,
            text=change_context.batch,
            status=status,
            channel_id=channel.id,
            sent_at=change_context.at,
        )
        return records.append(ledger.add_record(session, record, change_context))
    record, other_record = records[first_index % len(records)], records[second_index % len(records)]
    undeleted_statuses = set(Status) - {Status.DELETED}
    operations = {
        "confirm": lambda: ledger.confirm_record(session, record, change_context),
        "dismiss": lambda: ledger.dismiss_record(session, record, change_context),
        "edit": lambda: ledger.change_record(
            session, record, change_context, "edited", text=change_context.batch
        ),
        "retire": lambda: ledger.archive_record(session, record, change_context),
        "delete": lambda: deletion.delete_record(session, record, change_context),
        "erase": lambda: ledger.change_record(
            session, record, change_context, "erased", allowed_statuses=undeleted_statuses, text=""
        ),
        "replace": lambda: ledger.replace_record(
            session, older=record, newer=other_record, change_context=change_context
        ),
        "undo": lambda: ledger.undo_change(
            session, access.build_scope(session, record.channel), record, change_context
        ),
    }
    return operations[operation_name]()


def assert_invariants(session, records):
    for record in records:
        assert [version.number for version in record.versions] == list(range(1, record.version + 1))
        assert all(
            getattr(record, name) == getattr(record.versions[-1], name) for name in ledger.VERSIONED_COLUMNS
        )
        if record.status == Status.DELETED:
            assert not any(version.text or version.change_reason for version in record.versions)
        else:
            assert (record.status == Status.SUPERSEDED) == (record.superseded_by is not None)
        if record.status == Status.SUPERSEDED:
            assert record.superseded_by.status not in (Status.PROPOSED, Status.DISMISSED)
            assert record.superseded_by.channel.shared or record.superseded_by.channel is record.channel
        chain = [record]
        while newer_record := chain[-1].superseded_by:
            assert newer_record not in chain
            chain.append(newer_record)
    active_versions = queries.list_versions_at(
        session, access.build_operator_scope(session), get_utc_now() + timedelta(seconds=1)
    )
    assert {version.record for version in active_versions} == {
        record for record in records if record.status == Status.ACTIVE
    }


def test_concurrent_conflicting_clicks_apply_exactly_one_change(team):
    team.send_message("lead", "/save We deploy on Tuesdays")
    offer = team.send_message("mia", "/save We deploy on Fridays")
    team.send_message("kim", "good morning")
    with team.services.database.begin_transaction() as session:
        channel = directory.find_channel(session, "terminal", "dev")
        directory.add_project_admin(
            session, channel.project, directory.find_person(session, "terminal", "kim")
        )
    read_barrier = Barrier(2)

    def click_button(admin, action):
        with team.services.database.begin_transaction() as session:
            button = session.get_one(PostedButton, offer.get_button(action).handle[1])
            person = directory.find_person(session, "terminal", admin)
            button_fields = {"target": button.target, "detail": button.detail, "card": button.post}
            request = ActionRequest.for_channel(
                team.services, session, button.post.channel, person=person, **button_fields
            )
            loaded_records = session.scalars(select(Record)).all()  # cached before the lock is taken
            read_barrier.wait(timeout=30)
            registry.ACTIONS[action](request)
            return loaded_records

    with ThreadPoolExecutor() as pool:
        list(pool.map(click_button, ["lead", "kim"], ["replace", "dismiss"]))
    assert team.wait_until_idle().text.count("changed nothing") == 1
    assert [status for _, status, _ in team.list_records()] in (
        ["superseded", "active"],
        ["active", "dismissed"],
    )
