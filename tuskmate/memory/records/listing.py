"""Use cases that list records, each in a number of queries that does not depend on the row count."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date, datetime

from sqlalchemy import ColumnElement, and_, or_

from tuskmate.memory import access, directory
from tuskmate.memory.access import Principal
from tuskmate.memory.records import conflicts, edits, queries
from tuskmate.memory.records.permissions import ASSIGNABLE_KINDS
from tuskmate.memory.search import search_records
from tuskmate.services import Services
from tuskmate.storage.models.directory import Person
from tuskmate.storage.models.records import (
    CURRENT_STATUSES,
    LEDGER_KINDS,
    Kind,
    Record,
    RecordConflict,
    RecordVersion,
    Status,
)
from tuskmate.storage.session import Session

MAX_SUBJECT_MATCHES = 50
_SEARCHED_STATUSES = (*CURRENT_STATUSES, Status.SUPERSEDED, Status.ARCHIVED)


@dataclass(frozen=True, kw_only=True)
class RecordFilter:
    kinds: Collection[Kind] = LEDGER_KINDS
    statuses: Collection[Status] = CURRENT_STATUSES
    subject: str = ""  # matches relevant records, their predecessors and their latest successors
    since: datetime | None = None  # inclusive bounds on `Record.sent_at`
    until: datetime | None = None
    assignee: Person | None = None  # matches every linked account
    due_before: date | None = None
    as_of: datetime | None = None  # matches the records that were active then, and overrides `statuses`


@dataclass(frozen=True)
class RecordPage:
    records: Sequence[Record]
    total_count: int
    versions: Sequence[RecordVersion] = ()  # with `as_of`, the version of each record at that time
    is_subject_unknown: bool = False  # no record at all is relevant to `subject`


def list_records(
    session: Session,
    principal: Principal,
    services: Services,
    filters: RecordFilter,
    *,
    limit: int | None = None,
    offset: int = 0,
) -> RecordPage:
    """Return a page of the records that match `filters`, newest first."""
    scope = principal.scope
    conditions: list[ColumnElement[bool]] = [Record.kind.in_(filters.kinds)]
    if filters.subject:
        record_ids = _search_subject(session, principal, services, filters)
        if not record_ids:
            return RecordPage([], 0, is_subject_unknown=True)
        conditions.append(Record.id.in_(record_ids))
    if filters.since:
        conditions.append(Record.sent_at >= filters.since)
    if filters.until:
        conditions.append(Record.sent_at <= filters.until)
    if filters.assignee:
        conditions.append(Record.assignee_id.in_(directory.list_account_ids(session, filters.assignee)))
    if filters.due_before:
        conditions.append(Record.due < filters.due_before)
    if filters.as_of:
        versions = queries.list_versions_at(
            session, scope, filters.as_of, *conditions, limit=limit, offset=offset
        )
        total_count = queries.count_records(
            session, scope, queries.build_active_at_filter(filters.as_of), *conditions
        )
        return RecordPage([version.record for version in versions], total_count, versions)
    return _load_page(session, principal, conditions, filters.statuses, limit=limit, offset=offset)


def list_pending_records(
    session: Session, principal: Principal, *, limit: int | None = None, created_until: datetime | None = None
) -> RecordPage:
    """Return the proposals, proposed edits, open offers and unsupported records for `principal` to review."""
    scope = principal.scope
    offer_ids = conflicts.select_open_conflicts(scope).with_only_columns(RecordConflict.newer_id)
    is_pending = or_(
        Record.status == Status.PROPOSED,
        and_(Record.status == Status.ACTIVE, Record.unsupported),
        Record.id.in_(offer_ids),
        edits.build_pending_edit_filter(),
    )
    administered_ids = access.list_administered_channel_ids(session, principal)
    account_ids = directory.list_account_ids(session, principal.person) if principal.person else []
    is_assigned_proposal = and_(
        Record.kind.in_(ASSIGNABLE_KINDS),
        Record.assignee_id.in_(account_ids),
        Record.status == Status.PROPOSED,
    )
    conditions = [is_pending, or_(Record.channel_id.in_(administered_ids), is_assigned_proposal)]
    if created_until:
        conditions.append(Record.created_at <= created_until)
    return _load_page(session, principal, conditions, CURRENT_STATUSES, limit=limit)


def _load_page(
    session: Session,
    principal: Principal,
    conditions: Sequence[ColumnElement[bool]],
    statuses: Collection[Status],
    *,
    limit: int | None,
    offset: int = 0,
) -> RecordPage:
    scope = principal.scope
    return RecordPage(
        queries.list_records(session, scope, *conditions, statuses=statuses, limit=limit, offset=offset),
        queries.count_records(session, scope, Record.status.in_(statuses), *conditions),
    )


def _search_subject(
    session: Session, principal: Principal, services: Services, filters: RecordFilter
) -> set[int]:
    scope = principal.scope
    hits = search_records(
        session,
        services,
        filters.subject,
        channel_ids=scope.channel_ids,
        kinds=filters.kinds,
        statuses={*_SEARCHED_STATUSES, *filters.statuses},
        limit=MAX_SUBJECT_MATCHES,
    )
    records = [hit.record for hit in hits if hit.relevant]
    successors = [queries.get_latest_successor(record, scope) for record in records]
    return {
        record.id for record in [*records, *successors, *queries.list_predecessors(session, scope, *records)]
    }
