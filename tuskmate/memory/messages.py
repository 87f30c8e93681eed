"""Queries on stored messages."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, bindparam, or_, select
from sqlalchemy.orm import selectinload

from tuskmate.core.locales import Language
from tuskmate.storage.models.directory import Channel, Person
from tuskmate.storage.models.messages import Message
from tuskmate.storage.session import Session
from tuskmate.text.normalization import detect_main_language

MAX_CHARACTERS = 500_000
_BY_EXTERNAL_IDS = select(Message).where(
    Message.channel_id == bindparam("channel"), Message.external_id.in_(bindparam("ids", expanding=True))
)


def list_mentioned_people(session: Session, message: Message) -> list[Person]:
    """Return the people that `message` mentions, in order."""
    people = {
        person.id: person for person in session.scalars(select(Person).where(Person.id.in_(message.mentions)))
    }
    return [people[person_id] for person_id in message.mentions]


def find_message(session: Session, channel: Channel, external_id: str) -> Message | None:
    return find_messages(session, channel, [external_id]).get(external_id)


def find_messages(session: Session, channel: Channel, external_ids: Sequence[str]) -> dict[str, Message]:
    """Return the messages and tombstones with `external_ids`, by external id."""
    messages = session.scalars(_BY_EXTERNAL_IDS, {"channel": channel.id, "ids": external_ids})
    return {message.external_id: message for message in messages}


def build_thread_filter(root: str | None) -> ColumnElement[bool]:
    """Match the message `root` and its replies, or every top-level message if `root` is None."""
    return or_(Message.external_id == root, Message.thread == root) if root else Message.thread.is_(None)


def list_messages(
    session: Session, channel: Channel, *conditions: ColumnElement[bool], last: int | None = None
) -> list[Message]:
    """Return the messages of `channel` that meet `conditions`, or the `last` of those, oldest first."""
    newest_first = (
        select(Message)
        .where(Message.channel_id == channel.id, ~Message.erased, *conditions)
        .options(selectinload(Message.author))
        .order_by(Message.sent_at.desc(), Message.id.desc())
    )
    return list(session.scalars(newest_first.limit(last)))[::-1]


def detect_channel_language(session: Session, channel: Channel) -> Language | None:
    """Return the most common language of the recent messages in `channel`."""
    recent_texts = (
        select(Message.text).where(Message.channel_id == channel.id).order_by(Message.sent_at.desc())
    )
    return detect_main_language(session.scalars(recent_texts.limit(30)))
