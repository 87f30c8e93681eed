"""The records that changed in a period, and those that are relevant to one person."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date, datetime

from sqlalchemy import ColumnElement, String, and_, cast, or_, select
from sqlalchemy.orm import selectinload

from tuskmate.memory import directory
from tuskmate.memory.access import AccessScope, Principal
from tuskmate.memory.records import queries, tasks
from tuskmate.memory.summaries.window import MessageFilter, extract_term_set
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.records import (
    CURRENT_OR_DONE_STATUSES,
    LEDGER_KINDS,
    Kind,
    Record,
    RecordSource,
    RecordVersion,
    Status,
)
from tuskmate.storage.session import Session

_LISTED_STATUSES = (*CURRENT_OR_DONE_STATUSES, Status.SUPERSEDED, Status.ARCHIVED)


@dataclass(frozen=True)
class PersonalChanges:
    own_records: Sequence[Record]  # the person's overdue tasks, then the changes that are relevant to them
    mentions: Sequence[Message]
    other_records: Sequence[Record]


def get_personal_changes(
    session: Session, principal: Principal, *, start: datetime, end: datetime | None = None, today: date
) -> PersonalChanges:
    """Return the changes in [`start`, `end`). A task is overdue if it was due before `today`."""
    scope, account_ids = principal.scope, directory.list_account_ids(session, principal.get_person())
    message_filter = MessageFilter(scope.channel_ids, start, end)
    changed_records = list_changed_records(session, scope, message_filter, kinds=LEDGER_KINDS)
    overdue_tasks = list_overdue_tasks(session, scope, today, Record.assignee_id.in_(account_ids))
    relevant_records = _select_relevant_records(session, scope, changed_records, account_ids)
    own_records = dict.fromkeys([*overdue_tasks, *relevant_records])
    return PersonalChanges(
        own_records=list(own_records),
        mentions=_list_mentions(session, message_filter, account_ids),
        other_records=[
            record
            for record in changed_records
            if record not in own_records and record.kind != Kind.TASK and record.status != Status.PROPOSED
        ],
    )


def list_changed_records(
    session: Session, scope: AccessScope, message_filter: MessageFilter, *, kinds: Collection[Kind]
) -> Sequence[Record]:
    """Return the records created or changed within `message_filter`, newest first.

    Creation is matched by source time, so a record extracted from old history counts only after a change.
    """
    was_updated = Record.versions.any(
        and_(message_filter.build_time_clause(RecordVersion.at), RecordVersion.number > 1)
    )
    return queries.list_records(
        session,
        scope,
        Record.channel_id.in_(message_filter.channel_ids),
        or_(message_filter.build_time_clause(Record.sent_at), was_updated),
        or_(Record.status != Status.ARCHIVED, Record.confirmed_by_id.is_not(None)),  # no archived proposals
        kinds=kinds,
        statuses=_LISTED_STATUSES,
    )


def list_overdue_tasks(
    session: Session, scope: AccessScope, today: date, *conditions: ColumnElement[bool]
) -> Sequence[Record]:
    return tasks.list_open_tasks(
        session, scope, Record.status == Status.ACTIVE, Record.due < today, *conditions
    )


def _select_relevant_records(
    session: Session, scope: AccessScope, records: Sequence[Record], account_ids: Collection[int]
) -> list[Record]:
    """Return the `records` that involve `account_ids`, or name a subject that they own."""
    is_assigned = Record.assignee_id.in_(account_ids)
    ownerships = queries.list_records(
        session, scope, is_assigned, kinds=[Kind.OWNER], statuses=[Status.ACTIVE], with_details=False
    )
    subjects = list(filter(None, (extract_term_set(record.subject) for record in ownerships)))

    def is_relevant(record: Record) -> bool:
        person_ids = {version.assignee_id for version in record.versions}
        for source in queries.list_visible_sources(record, scope):
            person_ids.update(source.message.mentions)
        if record.versions[-1].actor_id not in account_ids and record.version > 1:
            person_ids.add(record.author_id)  # another person changed the author's record
        return not person_ids.isdisjoint(account_ids) or any(
            subject <= extract_term_set(record.text) for subject in subjects
        )

    return list(filter(is_relevant, records))


def _list_mentions(
    session: Session, message_filter: MessageFilter, account_ids: Collection[int]
) -> list[Message]:
    """Return the messages that mention `account_ids` and are not a record's source, newest first."""
    source_ids = select(RecordSource.message_id).join(RecordSource.record).where(Record.kind != Kind.SUMMARY)
    statement = select(Message).where(
        message_filter.build_discussion_clause(),
        cast(Message.mentions, String) != "[]",
        Message.author_id.not_in(account_ids),
        Message.id.not_in(source_ids),
    )
    statement = statement.options(selectinload(Message.author), selectinload(Message.channel))
    messages = session.scalars(statement.order_by(Message.sent_at.desc(), Message.id.desc()))
    return [message for message in messages if not set(message.mentions).isdisjoint(account_ids)]
