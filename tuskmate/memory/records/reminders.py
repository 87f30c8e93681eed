"""Selection and deduplication of reminders: pending reviews, erased texts and overdue tasks."""

from collections.abc import Iterable, Sequence
from datetime import datetime, time, timedelta

from sqlalchemy import and_, or_, select
from sqlalchemy.orm import joinedload

from tuskmate.memory import access
from tuskmate.memory.access import Principal
from tuskmate.memory.records import listing
from tuskmate.storage import expiring_keys
from tuskmate.storage.database import build_upsert
from tuskmate.storage.models.directory import Channel, Person
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.records import (
    CURRENT_STATUSES,
    Kind,
    Record,
    RecordConflict,
    RecordReminder,
    RecordSource,
    RecordVersion,
    Status,
)
from tuskmate.storage.session import Session

REVIEW_REMINDER_INTERVAL = timedelta(days=7)
MIN_PENDING_AGE = timedelta(days=1)
WORKING_HOURS = range(9, 18)
WORKING_WEEKDAYS = range(5)
OVERDUE_REMINDER_TIME = time(9)  # on the day after the due date, in the assignee's time zone


def list_reviewers(session: Session) -> list[Person]:
    """Return the admins of the channels that may have records pending review."""
    may_be_pending = or_(
        Record.status == Status.PROPOSED,
        Record.unsupported,
        Record.pending_edit_version.is_not(None),
        Record.id.in_(select(RecordConflict.newer_id)),
    )
    channel_ids = select(Record.channel_id).where(Record.status.in_(CURRENT_STATUSES), may_be_pending)
    return list_admins(session, session.scalars(select(Channel).where(Channel.id.in_(channel_ids))).all())


def list_admins(session: Session, channels: Iterable[Channel]) -> list[Person]:
    """Return the admins of `channels`, with one account for each person."""
    admins_by_identity: dict[str | int, Person] = {}
    for channel in channels:
        admins = access.list_channel_admins(session, channel)
        for admin in admins or access.list_project_admins(session, channel.project):
            admins_by_identity.setdefault(admin.identity_key, admin)
    return list(admins_by_identity.values())


def claim_review_reminder(session: Session, principal: Principal, local_time: datetime) -> bool:
    """Return True at most once per interval, in working hours, if `principal` has records to review."""
    if local_time.weekday() not in WORKING_WEEKDAYS or local_time.hour not in WORKING_HOURS:
        return False
    page = listing.list_pending_records(
        session, principal, limit=0, created_until=local_time - MIN_PENDING_AGE
    )
    key = f"review_reminder:{principal.get_person().identity_key}"
    return page.total_count > 0 and expiring_keys.claim_key(
        session, key, REVIEW_REMINDER_INTERVAL, now=local_time
    )


def claim_erased_records(session: Session) -> list[Record]:
    """Return the active records whose text was erased, once for each erasure."""
    records = session.scalars(select(Record).where(Record.status == Status.ACTIVE, Record.text == "")).all()
    return [record for record in records if _claim_reminder(session, record, _get_restate_reason(record))]


def filter_administered_records(
    session: Session, principal: Principal, records: Iterable[Record]
) -> list[Record]:
    return [
        record
        for record in records
        if record.channel_id in principal.scope
        and access.has_admin_rights(session, principal, record.channel)
    ]


def list_unreminded_tasks(session: Session, now: datetime) -> dict[Person, list[Record]]:
    """Return, by assignee, the confirmed tasks that are due by `now` and have had no reminder.

    A task from imported history is included only after it has been rescheduled.
    """
    is_imported = and_(Record.sources.any(), ~Record.sources.any(RecordSource.message.has(Message.live)))
    is_rescheduled = Record.versions.any(RecordVersion.change == "rescheduled")
    is_due = and_(
        Record.kind == Kind.TASK,
        Record.status == Status.ACTIVE,
        Record.due <= now.date(),
        or_(~is_imported, is_rescheduled),
    )
    sent_reminders = {
        (reminder.record_id, reminder.reason)
        for reminder in session.scalars(select(RecordReminder).join(Record).where(is_due))
    }
    statement = select(Record).where(is_due).options(joinedload(Record.assignee))
    tasks_by_assignee: dict[Person, list[Record]] = {}
    for task in session.scalars(statement.order_by(Record.due, Record.id)):
        is_reminded = (task.id, _get_overdue_reason(task)) in sent_reminders
        if task.assignee and not task.assignee.opted_out and not is_reminded:
            tasks_by_assignee.setdefault(task.assignee, []).append(task)
    return tasks_by_assignee


def claim_overdue_tasks(
    session: Session, principal: Principal, tasks: Sequence[Record], local_time: datetime, *, limit: int
) -> list[Record]:
    """Return at most `limit` of `tasks` that `principal` may see and that are overdue at `local_time`."""
    overdue_tasks = [
        task for task in tasks if task.channel_id in principal.scope and _is_overdue(task, local_time)
    ]
    return [
        task for task in overdue_tasks[:limit] if _claim_reminder(session, task, _get_overdue_reason(task))
    ]


def _is_overdue(task: Record, local_time: datetime) -> bool:
    return task.due is not None and local_time >= datetime.combine(
        task.due + timedelta(days=1), OVERDUE_REMINDER_TIME, local_time.tzinfo
    )


def _get_overdue_reason(task: Record) -> str:
    """Return a deduplication key that changes with the assignee and the due date."""
    return f"overdue:{task.assignee_id}:{task.due}"


def _get_restate_reason(record: Record) -> str:
    return f"restate:{sum(version.change == 'erased' for version in record.versions)}"


def _claim_reminder(session: Session, record: Record, reason: str) -> bool:
    """Return True for exactly one committed transaction per `record` and `reason`."""
    insert = build_upsert(session, RecordReminder).values(record_id=record.id, reason=reason)
    return session.scalar(insert.on_conflict_do_nothing().returning(RecordReminder.record_id)) is not None
