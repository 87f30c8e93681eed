"""Record state transitions. Each takes the ledger lock, checks the status and appends a version."""

import secrets
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from sqlalchemy import select, update

from tuskmate.core.errors import CommandError
from tuskmate.jobs import job_queue
from tuskmate.jobs.payloads import DeleteOutdatedSummaries, IndexMessages
from tuskmate.memory import access, dependencies, locking
from tuskmate.memory.search import index_terms, unindex_terms
from tuskmate.storage import sequences
from tuskmate.storage.models.directory import Person
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.outbox import Dependency
from tuskmate.storage.models.records import (
    CURRENT_STATUSES,
    Kind,
    Record,
    RecordConflict,
    RecordSource,
    RecordVersion,
    Status,
    Versioned,
)
from tuskmate.storage.session import Session

KEY_LETTERS = {Kind.DECISION: "D", Kind.TASK: "T", Kind.OWNER: "O", Kind.FACT: "F", Kind.SUMMARY: "S"}
VERSIONED_COLUMNS = tuple(Versioned.__annotations__)
FINAL_CHANGES = ("deleted", "undone")
MAX_TEXT_LENGTH = 2000


class ConflictError(CommandError):
    """The record's status or version does not allow the change."""

    def __init__(self, code: str = "common.conflict", **values: object) -> None:
        super().__init__(code, **values)


@dataclass(frozen=True)
class ChangeContext:
    """The actor, time and reason of a change. Versions that share `batch` are undone together."""

    actor: Person | None  # None for the bot
    at: datetime
    reason: str = ""
    message: Message | None = None
    batch: str = field(default_factory=lambda: secrets.token_hex(8))
    is_batched: bool = False  # the caller enqueues one `IndexMessages` job after its last change


def add_record(
    session: Session,
    record: Record,
    change_context: ChangeContext,
    *,
    source: Message | None = None,
    quote: str = "",
) -> Record:
    """Store `record` with a new key and its first version. Set its foreign keys, not its relationships."""
    locking.lock_ledger(session, record, source)
    record.key = sequences.allocate_key(session, Record, KEY_LETTERS[record.kind])
    session.add(record)
    session.flush()
    if source:
        add_source(record, source, quote)
    _append_version(
        session,
        record,
        change_context,
        "noticed" if record.extracted else "saved",
        effective_at=record.sent_at,
    )
    _reindex_record(session, record, change_context)
    return record


def add_source(record: Record, message: Message, quote: str) -> None:
    if all(source.message is not message for source in record.sources):
        record.sources.append(RecordSource(message=message, quote=quote))


def confirm_record(session: Session, record: Record, change_context: ChangeContext) -> None:
    """Activate a proposed record, or clear `unsupported` on an active one."""
    locking.lock_ledger(session, record)
    if record.status == Status.ACTIVE and record.unsupported and record.text:
        change_record(session, record, change_context, "vouched", unsupported=False)
    else:
        change_record(
            session,
            record,
            change_context,
            "confirmed",
            allowed_statuses=[Status.PROPOSED],
            **_build_confirmation_values(record, change_context),
        )


def dismiss_record(session: Session, record: Record, change_context: ChangeContext) -> None:
    change_record(
        session,
        record,
        change_context,
        "dismissed",
        allowed_statuses=[Status.PROPOSED],
        status=Status.DISMISSED,
    )


def archive_record(session: Session, record: Record, change_context: ChangeContext) -> None:
    change_record(session, record, change_context, "archived", status=Status.ARCHIVED)


def replace_record(session: Session, *, older: Record, newer: Record, change_context: ChangeContext) -> None:
    """Supersede `older` with `newer`. Both must be current, so replacement chains have no cycles."""
    locking.lock_ledger(session, older, newer)
    if not may_replace(session, older=older, newer=newer):
        raise ConflictError
    change_record(
        session, newer, change_context, "replaces", **_build_confirmation_values(newer, change_context)
    )
    effective_at = newer.sent_at if newer.sent_at > older.sent_at else change_context.at
    change_record(
        session,
        older,
        change_context,
        "replaced",
        effective_at=effective_at,
        status=Status.SUPERSEDED,
        superseded_by_id=newer.id,
    )


def keep_both(
    session: Session, newer: Record, conflicts: Collection[RecordConflict], change_context: ChangeContext
) -> None:
    """Confirm `newer`, and resolve `conflicts` without superseding any record."""
    if not conflicts:
        raise ConflictError
    change_record(
        session, newer, change_context, "kept_both", **_build_confirmation_values(newer, change_context)
    )
    for conflict in conflicts:
        conflict.kept_both = True


def may_replace(session: Session, *, older: Record, newer: Record) -> bool:
    are_both_current = older.status in CURRENT_STATUSES and newer.status in CURRENT_STATUSES
    is_same_kind = older.id != newer.id and older.kind == newer.kind != Kind.SUMMARY
    return are_both_current and is_same_kind and access.covers_audience(session, newer.channel, older.channel)


def is_changed_since(record: Record, version: int) -> bool:
    """Return True if `record.text` changed, or a change was undone, after `version`."""
    is_undone = any(snapshot.change == "undone" for snapshot in record.versions[version:])
    return is_undone or any(snapshot.text != record.text for snapshot in record.versions[version - 1 :])


def list_undoable_records(session: Session, scope: access.AccessScope, record: Record) -> list[Record]:
    """Return `record` and the records whose last change is in the same batch, or [] if undo is impossible.

    A record outside `scope` is never changed, so undoing its replacement requires a scope that includes it.
    """
    last_version = get_last_change(record)
    if last_version.number == 1 or last_version.change in FINAL_CHANGES:
        return []
    statement = select(Record).where(
        Record.id.in_(select(RecordVersion.record_id).filter_by(batch=last_version.batch))
    )
    batch_records = [
        batch_record
        for batch_record in session.scalars(statement)
        if get_last_change(batch_record).batch == last_version.batch
    ]
    if any(
        batch_record.channel_id not in scope and batch_record.superseded_by_id == record.id
        for batch_record in batch_records
    ):
        return []
    return [batch_record for batch_record in batch_records if batch_record.channel_id in scope]


def undo_change(
    session: Session, scope: access.AccessScope, record: Record, change_context: ChangeContext
) -> None:
    """Revert the last change. An undo is final, so it never restores a successor link or creates a cycle."""
    locking.lock_ledger(session, record, *list_undoable_records(session, scope, record))
    batch_records = list_undoable_records(session, scope, record)
    if not batch_records:
        raise ConflictError
    for batch_record in batch_records:
        _restore_previous_version(session, batch_record, change_context)


def change_record(
    session: Session,
    record: Record,
    change_context: ChangeContext,
    name: str,
    *,
    allowed_statuses: Collection[Status] = CURRENT_STATUSES,
    effective_at: datetime | None = None,
    **values: object,
) -> None:
    """Set `values` and append a version labelled `name`, if `record.status` is in `allowed_statuses`."""
    locking.lock_ledger(session, record)
    if record.status not in allowed_statuses:
        raise ConflictError
    old_content = (record.text, record.reason)
    is_confirmation = record.status == Status.PROPOSED and values.get("status") == Status.ACTIVE
    for column, value in values.items():
        setattr(record, column, value)
    _append_version(
        session,
        record,
        change_context,
        name,
        effective_at=effective_at or (record.sent_at if is_confirmation else change_context.at),
    )
    if old_content != (record.text, record.reason):
        _reindex_record(session, record, change_context)
        # Earlier replies and conversation summaries would put the old text into LLM prompts.
        dependencies.invalidate_derived_texts(
            session,
            (Dependency.record_id == record.id) & Dependency.derived_table.in_(["posts", "conversations"]),
        )
    if record.kind != Kind.SUMMARY:
        job_queue.enqueue_job(session, DeleteOutdatedSummaries())  # summaries contain record text
    session.flush()
    session.expire(record)  # reload the relationships from the new foreign keys


def get_confirmer_id(record: Record, change_context: ChangeContext) -> int | None:
    """Return `confirmed_by_id` for new content, which the previous confirmer never saw."""
    return change_context.actor.id if change_context.actor and record.status == Status.ACTIVE else None


def get_last_change(record: Record) -> RecordVersion:
    """Return the version that an undo reverts. Erasures blank every version, so they are skipped."""
    return next(
        version for version in reversed(record.versions) if version.change not in ("erased", "relabelled")
    )


def _build_confirmation_values(record: Record, change_context: ChangeContext) -> dict[str, Any]:
    values = {"status": Status.ACTIVE, "confirmed_by_id": change_context.actor and change_context.actor.id}
    return values if record.status == Status.PROPOSED else {}


def _restore_previous_version(session: Session, record: Record, change_context: ChangeContext) -> None:
    last_version = get_last_change(record)
    batch_versions = [version for version in record.versions[1:] if version.batch == last_version.batch]
    undone_versions = batch_versions or [last_version]
    previous_version = record.versions[max(undone_versions[0].number - 2, 0)]
    for version in undone_versions:
        version.effective_at = version.at
    restored_values = {name: getattr(previous_version, name) for name in VERSIONED_COLUMNS}
    if last_version.change == "expired":
        restored_values["expires_at"] = None
    if last_version.change == "vouched" or not previous_version.text:
        restored_values["unsupported"] = True
    if last_version.change == "kept_both":
        session.execute(update(RecordConflict).filter_by(newer_id=record.id).values(kept_both=False))
    change_record(
        session, record, change_context, "undone", allowed_statuses=[record.status], **restored_values
    )


def _append_version(
    session: Session, record: Record, change_context: ChangeContext, change: str, *, effective_at: datetime
) -> None:
    record.version += 1
    version = RecordVersion(
        number=record.version,
        change=change,
        change_reason=change_context.reason,
        actor_id=change_context.actor and change_context.actor.id,
        at=change_context.at,
        effective_at=effective_at,
        batch=change_context.batch,
        message_id=change_context.message and change_context.message.id,
        **{name: getattr(record, name) for name in VERSIONED_COLUMNS},
    )
    record.versions.append(version)


def _reindex_record(session: Session, record: Record, change_context: ChangeContext) -> None:
    record.embedded_with = None
    (index_terms if record.text else unindex_terms)(session, [record])
    if not change_context.is_batched:
        job_queue.enqueue_job(session, IndexMessages())
