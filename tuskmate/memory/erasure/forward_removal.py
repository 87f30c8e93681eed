"""Removes forwarded text from the forwarding messages, and from everything derived from them."""

from collections.abc import Collection, Sequence
from datetime import timedelta

from sqlalchemy import ColumnElement, and_, delete, exists, false, or_, select

from tuskmate.memory import locking
from tuskmate.memory.erasure import source_removal
from tuskmate.storage.models.directory import Channel, Person
from tuskmate.storage.models.forwards import ForwardLink
from tuskmate.storage.models.messages import Message, Stage
from tuskmate.storage.session import Session


def match_origin(origin: Person | Channel) -> ColumnElement[bool]:
    """Return the condition for forwards whose original was written by, or sent in, `origin`."""
    if isinstance(origin, Person):
        return and_(
            ForwardLink.platform == origin.platform, ForwardLink.original_author == origin.external_id
        )
    external_ids = list(filter(None, [origin.external_id, origin.former_id]))
    return and_(ForwardLink.platform == origin.platform, ForwardLink.original_channel.in_(external_ids))


def match_originals(originals: Collection[Message]) -> ColumnElement[bool]:
    external_ids: dict[Channel, list[str]] = {}
    for original in originals:
        external_ids.setdefault(original.channel, []).append(original.external_id)
    matches = (
        match_origin(channel) & ForwardLink.original_id.in_(ids) for channel, ids in external_ids.items()
    )
    return or_(false(), *matches)


def list_links(session: Session, message: Message) -> Sequence[ForwardLink]:
    return session.scalars(
        select(ForwardLink).filter_by(message_id=message.id).order_by(ForwardLink.id)
    ).all()


def delete_links(session: Session, message_ids: Collection[int]) -> None:
    session.execute(delete(ForwardLink).where(ForwardLink.message_id.in_(message_ids)))


def remove_forwards(
    session: Session,
    *conditions: ColumnElement[bool],
    preserved_records: ColumnElement[bool] = source_removal.NO_RECORD,
) -> None:
    """Remove the text of the forwards that meet `conditions`, except from `preserved_records`."""
    conditions += (ForwardLink.line_count > 0,)
    if not session.scalar(select(exists().where(*conditions))):
        return
    locking.lock_ledgers(session)
    links = session.scalars(select(ForwardLink).where(*conditions)).all()
    statement = select(Message).where(Message.id.in_(select(ForwardLink.message_id).where(*conditions)))
    for message in session.scalars(statement.with_for_update()).all():
        _remove_from_message(session, message, links, preserved_records)


def _remove_from_message(
    session: Session,
    message: Message,
    removed_links: Collection[ForwardLink],
    preserved_records: ColumnElement[bool],
) -> None:
    old_text, lines = message.text, message.text.split("\n")
    end = len(lines)
    for link in reversed(list_links(session, message)):
        start = max(0, end - link.line_count)
        if link in removed_links:
            lines[start:end] = [line for line in lines[start:end] if not line.startswith(">")]
            link.line_count = 0
        end = start
    new_text = "\n".join(lines).strip()
    mentioned_people = [session.get_one(Person, person_id) for person_id in message.mentions]
    message.mentions = [
        person.id
        for person in mentioned_people
        if f"@{person.name}" in new_text or f"@{person.name}" not in old_text
    ]
    if not message.erased:
        # A new `edited_at` invalidates replies in progress. The minimal step keeps real edits newer.
        message.edited_at = (message.edited_at or message.sent_at) + timedelta(microseconds=1)
        message.stage = Stage.AWAITING_ROUTING if message.stage == Stage.AWAITING_ROUTING else Stage.NEW
    source_removal.replace_message_text(session, message, new_text)
    source_removal.remove_sources(session, {message.id: old_text}, ~preserved_records, new_text=new_text)
