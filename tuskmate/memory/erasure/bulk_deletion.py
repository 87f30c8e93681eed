"""Erases a person's data or a channel in batches.

Each operation yields a commit point per batch and is idempotent, so other writers proceed between batches
and an interrupted run can restart.
"""

import time
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import batched

from sqlalchemy import ColumnElement, Select, and_, or_, select, update

from tuskmate.jobs import job_queue
from tuskmate.memory import dependencies, directory, locking
from tuskmate.memory.erasure import deletion, forward_removal, source_removal
from tuskmate.memory.records import ledger
from tuskmate.storage.models.directory import Channel, Person
from tuskmate.storage.models.entities import EntityKind, EntityName
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.outbox import Dependency, Post
from tuskmate.storage.models.records import Record, RecordVersion, Status
from tuskmate.storage.models.usage import Interaction
from tuskmate.storage.session import CommitPoints, Session
from tuskmate.text.normalization import normalize_text

MESSAGE_BATCH_SIZE = 200
RECORD_BATCH_SIZE = 20
BATCH_DELAY_SECONDS = 0.1  # the retry interval of a writer that waits for SQLite's lock


def erase_person(session: Session, person: Person, *, until: datetime, last_post_id: int) -> CommitPoints:
    """Erase the data of all the accounts of `person`. Confirmed and assigned records are preserved."""
    accounts = directory.list_accounts(session, person)
    account_ids = [account.id for account in accounts]
    for account in accounts:
        account.preferences = {}
        advance_cutoff(account, until)
    yield
    yield from erase_matching_messages(session, Message.author_id.in_(account_ids))
    locking.lock_ledgers(session)
    forward_removal.remove_forwards(session, or_(*map(forward_removal.match_origin, accounts)))
    has_change_reason = and_(RecordVersion.actor_id.in_(account_ids), RecordVersion.change_reason != "")
    depends_on_reason = Dependency.record_id.in_(select(RecordVersion.record_id).where(has_change_reason))
    dependencies.invalidate_derived_texts(
        session, and_(depends_on_reason, Dependency.derived_table != EntityName.__tablename__)
    )
    session.execute(update(RecordVersion).where(has_change_reason).values(change_reason=""))
    session.execute(update(Record).where(Record.author_id.in_(account_ids)).values(author_id=None))
    session.execute(update(Interaction).where(Interaction.person_id.in_(account_ids)).values(person_id=None))
    matches_name = EntityName.body.in_([normalize_text(account.name) for account in accounts])
    session.execute(
        update(EntityName).where(EntityName.kind == EntityKind.PERSON, matches_name).values(body=None)
    )
    is_direct = Post.channel_id.in_(select(Channel.id).where(Channel.direct_user_id.in_(account_ids)))
    _erase_posts(session, or_(Post.asker_id.in_(account_ids), is_direct), Post.id <= last_post_id)


def erase_channel(
    session: Session, channel: Channel, context: ledger.ChangeContext, *, last_post_id: int
) -> CommitPoints:
    """Erase the messages and records of `channel`, including confirmed records."""
    advance_cutoff(channel, context.at)
    yield
    record_filters = (Record.channel_id == channel.id, Record.status != Status.DELETED)
    for batch in _iterate_batches(session, select(Record.id).where(*record_filters), size=RECORD_BATCH_SIZE):
        locking.lock_ledger(session, channel)
        for record in session.scalars(select(Record).where(Record.id.in_(batch), *record_filters)).all():
            source_removal.erase_record(session, record, context)
        yield
    yield from erase_matching_messages(
        session, Message.channel_id == channel.id, or_(~Message.erased, Message.author_id.is_not(None))
    )
    locking.lock_ledgers(session)
    forward_removal.remove_forwards(session, forward_removal.match_origin(channel))
    is_later_post = and_(Dependency.derived_table == Post.__tablename__, Dependency.derived_id > last_post_id)
    dependencies.invalidate_derived_texts(session, and_(Dependency.channel_id == channel.id, ~is_later_post))
    _erase_posts(session, Post.channel_id == channel.id, Post.id <= last_post_id)


def advance_cutoff(subject: Person | Channel, cutoff: datetime) -> None:
    """Prevent ingestion from storing the messages of `subject` that were sent at or before `cutoff`."""
    subject.erased_until = max(cutoff, subject.erased_until or cutoff)


def erase_matching_messages(
    session: Session,
    *conditions: ColumnElement[bool],
    preserved_records: ColumnElement[bool] = source_removal.NO_RECORD,
) -> CommitPoints:
    """Erase the newest first, so that a proposal is not reassigned to each of its sources in turn."""
    for batch in _iterate_batches(
        session, select(Message.id).where(*conditions).order_by(Message.id.desc()), size=MESSAGE_BATCH_SIZE
    ):
        deletion.erase_messages(session, batch, preserved_records=preserved_records)
        yield


def _erase_posts(session: Session, *conditions: ColumnElement[bool]) -> None:
    session.execute(update(Post).where(*conditions).values(body=None))
    job_queue.enqueue_purge(session)


def _iterate_batches(session: Session, statement: Select[int], *, size: int) -> Iterator[Sequence[int]]:
    """Execute `statement` once, and yield its ids in batches, with a delay for other writers in between."""
    for index, batch in enumerate(batched(session.scalars(statement).all(), size, strict=False)):
        time.sleep(BATCH_DELAY_SECONDS if index else 0)
        yield batch
