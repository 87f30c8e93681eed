"""Applies exclusion intervals to messages that were stored before the interval was known."""

from collections.abc import Collection
from datetime import datetime
from itertools import batched

from sqlalchemy import delete, or_, select

from tuskmate.memory.consent.timeline import Subject, load_timeline
from tuskmate.memory.erasure import bulk_deletion, deletion, forward_removal, transient_requests
from tuskmate.storage.models.consent import ExcludedMessage
from tuskmate.storage.models.directory import Person
from tuskmate.storage.models.forwards import ForwardLink
from tuskmate.storage.models.messages import Message
from tuskmate.storage.session import Session


def erase_excluded_messages(session: Session, subject: Subject, *, since: datetime) -> None:
    """Erase what `subject` sent, edited or had forwarded after `since` in an exclusion interval.

    A live request is erased only after it is answered.
    """
    timeline = load_timeline(session, subject)
    subject_column = Message.author_id if isinstance(subject, Person) else Message.channel_id
    in_interval = or_(
        *((column > since) & timeline.build_filter(column) for column in (Message.sent_at, Message.edited_at))
    )
    filters = (subject_column == subject.id, ~Message.erased, in_interval)
    is_request = Message.live & Message.addressed
    for request in session.scalars(select(Message).where(*filters, is_request)).all():
        transient_requests.register_request(session, request)
    message_ids = session.scalars(
        select(Message.id).where(*filters, ~is_request).order_by(Message.id.desc())
    ).all()
    for batch in batched(message_ids, bulk_deletion.MESSAGE_BATCH_SIZE, strict=False):
        deletion.erase_messages(session, batch)
        # Text that an edit replaced must not be refilled from an older export.
        sent_in_interval = select(Message.id).where(
            Message.id.in_(batch), timeline.build_filter(Message.sent_at)
        )
        mark_messages_excluded(session, session.scalars(sent_in_interval).all())
    forward_removal.remove_forwards(
        session,
        forward_removal.match_origin(subject),
        ForwardLink.forwarded_at > since,
        or_(*map(timeline.build_filter, (ForwardLink.original_sent_at, ForwardLink.forwarded_at))),
    )


def mark_messages_excluded(session: Session, message_ids: Collection[int]) -> None:
    session.add_all(ExcludedMessage(message_id=message_id) for message_id in message_ids)


def unmark_excluded_message(session: Session, message_id: int) -> None:
    session.execute(delete(ExcludedMessage).filter_by(message_id=message_id))


def filter_excluded_ids(session: Session, messages: Collection[Message]) -> set[int]:
    """Return the ids of the `messages` that are tombstones only because of an exclusion interval."""
    message_ids = [message.id for message in messages if message.erased]
    statement = select(ExcludedMessage.message_id).where(ExcludedMessage.message_id.in_(message_ids))
    return set(session.scalars(statement)) if message_ids else set()
