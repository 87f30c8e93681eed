"""Use cases that list, complete, reassign and reschedule tasks, and the check of who may be assigned."""

from collections.abc import Collection, Sequence
from datetime import date

from sqlalchemy import ColumnElement, or_, select
from sqlalchemy.orm import joinedload

from tuskmate.core.errors import CommandError
from tuskmate.memory import access, directory, messages
from tuskmate.memory.access import AccessScope, Principal
from tuskmate.memory.records import ledger, permissions, queries
from tuskmate.memory.records.permissions import ChangeOptions
from tuskmate.storage.models.directory import Channel, Membership, Person
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.records import CURRENT_STATUSES, Kind, Record, RecordSource, Status
from tuskmate.storage.session import Session

RECENT_MESSAGE_COUNT = 2000


def list_tasks(
    session: Session,
    principal: Principal,
    *,
    assignee: Person | None = None,
    thread: str | None = None,
    detail_limit: int | None = None,
) -> Sequence[Record]:
    """Return the open tasks of `assignee`, or those with a source in `thread` of the audience channel."""
    conditions: list[ColumnElement[bool]] = []
    if assignee:
        conditions.append(Record.assignee_id.in_(directory.list_account_ids(session, assignee)))
    if thread is not None:
        conditions.append(Record.channel_id == principal.get_audience().id)
        conditions.append(Record.sources.any(RecordSource.message.has(messages.build_thread_filter(thread))))
    return list_open_tasks(session, principal.scope, *conditions, detail_limit=detail_limit)


def list_open_tasks(
    session: Session, scope: AccessScope, *conditions: ColumnElement[bool], detail_limit: int | None = None
) -> Sequence[Record]:
    """Return confirmed tasks before proposed ones, by due date. Load details of the first `detail_limit`."""
    statement = queries.select_visible_records(
        scope, Record.kind == Kind.TASK, Record.status.in_(CURRENT_STATUSES), *conditions
    )
    order = (Record.status == Status.PROPOSED, Record.due.nulls_last(), Record.sent_at.desc(), Record.id)
    tasks = session.scalars(statement.options(joinedload(Record.channel)).order_by(*order)).all()
    queries.load_details(session, tasks[:detail_limit])
    return tasks


def get_changeable_task(session: Session, principal: Principal, key: str, options: ChangeOptions) -> Record:
    """Return the task `key`, locked, if `principal` may change it and `options.expected_version` matches."""
    task = permissions.lock_record(session, principal, key, options)
    if task.kind != Kind.TASK:
        raise ledger.ConflictError
    return task


def complete_task(session: Session, principal: Principal, key: str, options: ChangeOptions) -> Record:
    task = get_changeable_task(session, principal, key, options)
    confirmer_id = task.confirmed_by_id or (principal.person and principal.person.id)
    ledger.change_record(
        session,
        task,
        options.build_context(principal),
        "done",
        status=Status.DONE,
        confirmed_by_id=confirmer_id,
    )
    return task


def reassign_task(
    session: Session, principal: Principal, key: str, options: ChangeOptions, *, assignee: Person
) -> Record:
    task = get_changeable_task(session, principal, key, options)
    _set_assignee(session, principal, task, assignee.id, options)
    return task


def choose_assignee(
    session: Session, principal: Principal, key: str, options: ChangeOptions, *, assignee_id: int
) -> Record:
    """Resolve an ambiguous assignee name. The author of an unassigned record is also permitted."""
    record = permissions.lock_record(session, principal, key, options, _require_choice_permission)
    if record.kind not in permissions.ASSIGNABLE_KINDS:
        raise ledger.ConflictError
    _set_assignee(session, principal, record, assignee_id, options)
    return record


def reschedule_task(
    session: Session, principal: Principal, key: str, options: ChangeOptions, *, due: date
) -> Record:
    task = get_changeable_task(session, principal, key, options)
    change_context = options.build_context(principal)
    confirmer_id = ledger.get_confirmer_id(task, change_context)
    ledger.change_record(session, task, change_context, "rescheduled", due=due, confirmed_by_id=confirmer_id)
    return task


def list_assignable_members(session: Session, channel: Channel) -> Sequence[Person]:
    return _list_assignable_people(session, _build_member_filter(channel))


def require_assignable(
    session: Session,
    principal: Principal,
    channel: Channel,
    person_ids: Collection[int],
    sources: Sequence[Message],
) -> None:
    """Raise unless each of `person_ids` is the principal's own account, or is assignable in `channel`.

    Assignable are its members, and the authors and mentioned people of `sources`, but no bot or opted-out
    person. An unknown id raises the same error.
    """
    named_ids = {person_id for source in sources for person_id in (source.author_id, *source.mentions)}
    is_candidate = or_(_build_member_filter(channel), Person.id.in_(named_ids - {None}))
    people = _list_assignable_people(session, Person.id.in_(person_ids), is_candidate)
    own_ids = directory.list_account_ids(session, principal.person) if principal.person else []
    if set(person_ids).difference(own_ids, (person.id for person in people)):
        raise CommandError("tasks.not_assignable")


def may_confirm(session: Session, person: Person, record: Record, *, assignee: Person | None) -> bool:
    return assignee in directory.list_accounts(session, person) or access.is_channel_admin(
        session, person, record.channel
    )


def _list_assignable_people(session: Session, *conditions: ColumnElement[bool]) -> Sequence[Person]:
    statement = select(Person).where(~Person.bot, ~Person.opted_out, *conditions)
    return session.scalars(statement.order_by(Person.id)).all()


def _build_member_filter(channel: Channel) -> ColumnElement[bool]:
    """Match the members of `channel`, and its recent authors if it has no member list, as in an export."""
    is_member = Person.id.in_(select(Membership.person_id).where(Membership.channel_id == channel.id))
    if channel.members_synced_at is not None:
        return is_member
    author_ids = select(Message.author_id).filter_by(channel_id=channel.id).order_by(Message.sent_at.desc())
    return or_(is_member, Person.id.in_(author_ids.limit(RECENT_MESSAGE_COUNT)))


def _require_choice_permission(session: Session, principal: Principal, record: Record) -> None:
    if principal.person is None or principal.person is not record.author or record.assignee:
        permissions.require_admin_or_assignee(session, principal, record)


def _set_assignee(
    session: Session, principal: Principal, record: Record, assignee_id: int, options: ChangeOptions
) -> None:
    """Set `assignee_id`. The record becomes a proposal unless `principal` is an admin or that assignee."""
    sources = [source.message for source in queries.list_visible_sources(record, principal.scope)]
    sources += [options.message] if options.message else []
    require_assignable(session, principal, record.channel, [assignee_id], sources)
    actor, assignee = principal.person, session.get_one(Person, assignee_id)
    confirmer = actor if actor and may_confirm(session, actor, record, assignee=assignee) else None
    ledger.change_record(
        session,
        record,
        options.build_context(principal),
        "reassigned",
        assignee_id=assignee_id,
        status=Status.ACTIVE if confirmer else Status.PROPOSED,
        confirmed_by_id=confirmer and confirmer.id,
    )
