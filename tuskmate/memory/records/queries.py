"""Ledger queries, each filtered by an access scope."""

from collections.abc import Collection, Sequence
from datetime import datetime

from sqlalchemy import ColumnElement, Select, exists, func, select
from sqlalchemy.orm import aliased, contains_eager, joinedload, selectinload

from tuskmate.core.errors import NotFoundError
from tuskmate.memory.access import AccessScope
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.records import (
    CURRENT_STATUSES,
    Kind,
    Record,
    RecordSource,
    RecordVersion,
    Status,
)
from tuskmate.storage.session import Session

_NEWEST_FIRST = (Record.sent_at.desc(), Record.id.desc())


def find_record(session: Session, scope: AccessScope, key: str) -> Record | None:
    """Return None if `key` does not exist or is outside `scope`."""
    return session.scalar(select_visible_records(scope, Record.key == key))


def get_record(session: Session, scope: AccessScope, key: str) -> Record:
    record = find_record(session, scope, key)
    if record is None:
        raise NotFoundError(key)
    return record


def load_details(session: Session, records: Collection[Record]) -> None:
    """Load every relationship that rendering `records` reads, in a constant number of queries."""
    if records:
        statement = select(Record).where(Record.id.in_([record.id for record in records]))
        session.scalars(_add_detail_loaders(statement)).all()


def select_visible_records(scope: AccessScope, *conditions: ColumnElement[bool]) -> Select[Record]:
    return select(Record).where(Record.channel_id.in_(scope.channel_ids), *conditions)


def list_records(
    session: Session,
    scope: AccessScope,
    *conditions: ColumnElement[bool],
    kinds: Collection[Kind] = tuple(Kind),
    statuses: Collection[Status] = CURRENT_STATUSES,
    limit: int | None = None,
    offset: int = 0,
    with_details: bool = True,
) -> Sequence[Record]:
    """Return matching records, newest first, loaded as by `load_details` unless `with_details` is False."""
    statement = select_visible_records(
        scope, Record.kind.in_(kinds), Record.status.in_(statuses), *conditions
    )
    statement = statement.order_by(*_NEWEST_FIRST).offset(offset).limit(limit)
    return session.scalars(_add_detail_loaders(statement) if with_details else statement).all()


def count_records(session: Session, scope: AccessScope, *conditions: ColumnElement[bool]) -> int:
    return session.scalars(
        select(func.count()).select_from(select_visible_records(scope, *conditions).subquery())
    ).one()


def list_versions_at(
    session: Session,
    scope: AccessScope,
    timestamp: datetime,
    *conditions: ColumnElement[bool],
    limit: int | None = None,
    offset: int = 0,
) -> Sequence[RecordVersion]:
    """Return the versions that were active just before `timestamp`, newest record first."""
    statement = (
        select(RecordVersion)
        .join(RecordVersion.record)
        .where(_build_active_version_filter(timestamp), Record.channel_id.in_(scope.channel_ids), *conditions)
        .options(contains_eager(RecordVersion.record))
    )
    versions = session.scalars(statement.order_by(*_NEWEST_FIRST).offset(offset).limit(limit)).all()
    load_details(session, [version.record for version in versions])
    return versions


def build_active_at_filter(timestamp: datetime) -> ColumnElement[bool]:
    """Match the records for which `list_versions_at` returns a version."""
    return Record.versions.any(_build_active_version_filter(timestamp))


def get_report_label(record: Record) -> str | None:
    """Return the label that prompts give an unconfirmed report, or None for any other record."""
    if not record.is_unconfirmed_report:
        return None
    return f"reported by {record.author.name if record.author else 'a member'}, not confirmed"


def format_for_prompt(record: Record) -> str:
    """Return `record.text`, prefixed with its report label, for prompts that have no status field."""
    label = get_report_label(record)
    return f"({label}) {record.text}" if label else record.text


def list_visible_sources(record: Record, scope: AccessScope) -> list[RecordSource]:
    return [source for source in record.sources if source.message.channel_id in scope]


def get_successor(record: Record, scope: AccessScope) -> Record | None:
    """Return the record that replaced `record`, unless it is outside `scope` or deleted."""
    successor = record.superseded_by
    return (
        successor
        if successor and successor.channel_id in scope and successor.status != Status.DELETED
        else None
    )


def get_latest_successor(record: Record, scope: AccessScope) -> Record:
    """Return the last record that `get_successor` reaches from `record`."""
    while successor := get_successor(record, scope):
        record = successor
    return record


def list_predecessors(session: Session, scope: AccessScope, *successors: Record) -> Sequence[Record]:
    is_predecessor = Record.superseded_by_id.in_([record.id for record in successors])
    return list_records(session, scope, is_predecessor, statuses=[Status.SUPERSEDED])


def list_replacement_chain(session: Session, scope: AccessScope, record: Record) -> list[Record]:
    """Return the records in `scope` that are connected to `record` by replacements, oldest first."""
    chain = select(Record.id, Record.superseded_by_id).where(Record.id == record.id).cte(recursive=True)
    is_successor = (Record.id == chain.c.superseded_by_id) & (Record.status != Status.DELETED)
    is_predecessor = (Record.superseded_by_id == chain.c.id) & (Record.status == Status.SUPERSEDED)
    neighbors = select(Record.id, Record.superseded_by_id).join(chain, is_successor | is_predecessor)
    chain = chain.union(neighbors.where(Record.channel_id.in_(scope.channel_ids)))
    return list(list_records(session, scope, Record.id.in_(select(chain.c.id)), statuses=tuple(Status)))[::-1]


def _add_detail_loaders(statement: Select[Record]) -> Select[Record]:
    return statement.options(
        joinedload(Record.channel),
        joinedload(Record.author),
        joinedload(Record.assignee),
        joinedload(Record.confirmed_by),
        joinedload(Record.superseded_by).joinedload(Record.channel),
        selectinload(Record.versions).joinedload(RecordVersion.actor),
        selectinload(Record.sources)
        .joinedload(RecordSource.message)
        .options(joinedload(Message.channel), joinedload(Message.author)),
    )


def _build_active_version_filter(timestamp: datetime) -> ColumnElement[bool]:
    later_version = aliased(RecordVersion)
    is_overridden = exists().where(
        later_version.record_id == RecordVersion.record_id,
        later_version.number > RecordVersion.number,
        later_version.effective_at < timestamp,
    )
    is_effective = (RecordVersion.effective_at < timestamp) & (Record.sent_at < timestamp)
    return (
        is_effective
        & ~is_overridden
        & (RecordVersion.status == Status.ACTIVE)
        & (Record.status != Status.DELETED)
    )
