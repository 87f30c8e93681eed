"""Changes a channel's external id, merging any duplicate that earlier events with the new id created."""

from sqlalchemy import Column, UniqueConstraint, delete, select, update
from sqlalchemy.orm import aliased

from tuskmate.jobs import job_queue
from tuskmate.jobs.payloads import MoveVectors
from tuskmate.memory import directory, locking
from tuskmate.memory.consent.timeline import load_timeline
from tuskmate.memory.erasure import deletion
from tuskmate.memory.search import index_terms
from tuskmate.storage.models.base import Base
from tuskmate.storage.models.directory import Channel, SyncState
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.records import Record, RecordSource
from tuskmate.storage.session import Session


def change_channel_id(session: Session, channel: Channel, new_id: str) -> None:
    duplicate = directory.find_channel(session, channel.platform, new_id)
    if duplicate is channel:
        return
    directory.lock_channel(session, channel)
    if duplicate:
        directory.lock_channel(session, duplicate)
        locking.lock_ledger(session, channel, duplicate)
        _merge_channel(session, channel, duplicate)
    channel.former_id, channel.external_id = channel.external_id, new_id


def _merge_channel(session: Session, channel: Channel, duplicate: Channel) -> None:
    """Move all but the duplicated messages of `duplicate` to `channel`, which keeps its settings."""
    message_pairs = _list_message_pairs(session, channel, duplicate)
    for original, copy in message_pairs:
        _merge_message(session, original, copy)
    unique_filters = [
        Message.channel_id == duplicate.id,
        Message.id.not_in([copy.id for _, copy in message_pairs]),
    ]
    messages = session.scalars(select(Message).where(*unique_filters)).all()
    records = session.scalars(select(Record).where(Record.channel_id == duplicate.id)).all()
    for items in (messages, records):
        for item in items:
            item.channel, item.embedded_with = channel, None
        index_terms(session, items)
    for column in _list_movable_references():
        session.execute(update(column.table).where(column == duplicate.id).values({column: channel.id}))
    job_queue.enqueue_job(
        session,
        MoveVectors(old_channel_id=duplicate.id, message_ids=tuple(message.id for message in messages)),
    )

    channel.external |= duplicate.external
    channel.paused = load_timeline(session, channel).is_excluded
    session.execute(delete(SyncState).filter_by(channel_id=duplicate.id))
    directory.mark_bot_removed(session, duplicate)
    duplicate.external_id = f"{duplicate.external_id}:{duplicate.id}"
    session.flush()


def _list_message_pairs(
    session: Session, channel: Channel, duplicate: Channel
) -> list[tuple[Message, Message]]:
    copy = aliased(Message)
    statement = select(Message, copy).join(copy, copy.external_id == Message.external_id)
    return list(
        session.execute(statement.where(Message.channel_id == channel.id, copy.channel_id == duplicate.id))
    )


def _merge_message(session: Session, original: Message, copy: Message) -> None:
    """Apply to `original` an edit or deletion that only `copy` received, then erase `copy`."""
    if copy.erased:
        deletion.erase_message(session, original)
    elif not original.erased:
        if copy.edited_at and copy.edited_at > (original.edited_at or original.sent_at):
            original.edited_at = copy.edited_at
            deletion.apply_edit(session, original, copy.text)
        session.execute(update(RecordSource).filter_by(message_id=copy.id).values(message_id=original.id))
    deletion.erase_message(session, copy)


def _list_movable_references() -> list[Column[int]]:
    """Return the foreign keys to channels, except those in a unique key, where rows could collide."""
    return [
        reference.parent
        for table in Base.metadata.sorted_tables
        for reference in table.foreign_keys
        if reference.references(Base.metadata.tables[Channel.__tablename__])
        and not reference.parent.primary_key
        and not any(
            isinstance(key, UniqueConstraint) and key.contains_column(reference.parent)
            for key in table.constraints
        )
    ]
