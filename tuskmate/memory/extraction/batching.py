"""Selection of the next messages to extract from, and of their context."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, and_, exists, func, or_, select, true

from tuskmate.core.platforms import list_platforms
from tuskmate.llm.client import estimate_token_count
from tuskmate.memory import messages
from tuskmate.memory.extraction.llm_extractor import MAX_MESSAGE_CHARACTERS, MessageBatch
from tuskmate.storage.models.directory import Channel
from tuskmate.storage.models.messages import Message, Stage
from tuskmate.storage.session import Session

DEBOUNCE_INTERVAL = timedelta(minutes=2)
MAX_DEBOUNCE_DELAY = timedelta(minutes=15)
PRECEDING_CONTEXT_COUNT, FOLLOWING_CONTEXT_COUNT = 4, 1
TOKENS_PER_MESSAGE = 200
MIN_BATCH_TOKENS = 800
_OVERHEAD_TOKENS = 20


def list_pending_messages(
    session: Session, *conditions: ColumnElement[bool], limit: int
) -> Sequence[Message]:
    """Return messages that await extraction: live ones before history, then by `sent_at`."""
    statement = select(Message).where(Message.stage == Stage.AWAITING_EXTRACTION, *conditions)
    return session.scalars(statement.order_by(~Message.live, Message.sent_at, Message.id).limit(limit)).all()


def build_order_filter(session: Session) -> ColumnElement[bool]:
    """Exclude history until all of it is classified, since classification runs newest first."""
    has_unclassified_history = session.scalar(
        select(exists().where(Message.stage == Stage.NEW, ~Message.live))
    )
    return Message.live.is_(True) if has_unclassified_history else true()


def build_idle_filter(session: Session, now: datetime) -> ColumnElement[bool]:
    """Exclude live messages of active channels, so that a discussion and its outcome share a batch."""
    recent_channel_ids = select(Message.channel_id).where(
        Message.stage == Stage.AWAITING_EXTRACTION, Message.live
    )
    recent_channel_ids = recent_channel_ids.group_by(Message.channel_id).having(
        func.min(Message.sent_at) > now - MAX_DEBOUNCE_DELAY
    )
    is_active = exists().where(Message.channel_id == Channel.id, Message.sent_at > now - DEBOUNCE_INTERVAL)
    debounced_channel_ids = select(Channel.id).where(
        Channel.id.in_(session.scalars(recent_channel_ids).all()),
        Channel.platform.in_(list_platforms(lambda traits: traits.debounces_extraction)),
    )
    return ~and_(
        Message.live, Message.channel_id.in_(session.scalars(debounced_channel_ids.where(is_active)).all())
    )


def build_batch(session: Session, pending_messages: Sequence[Message], *, size: int) -> MessageBatch:
    """Return the first `pending_messages` that fit the token limit for `size`, with their context."""
    remaining_tokens = max(MIN_BATCH_TOKENS, size * TOKENS_PER_MESSAGE)
    included_messages: set[Message] = set()
    new_messages: list[Message] = []
    for message in pending_messages:
        if new_messages and message not in included_messages and _estimate_tokens(message) > remaining_tokens:
            break
        new_messages.append(message)
        for candidate in (message, *_list_context_messages(session, message)):
            if candidate not in included_messages and (
                candidate is message or _estimate_tokens(candidate) <= remaining_tokens
            ):
                included_messages.add(candidate)
                remaining_tokens -= _estimate_tokens(candidate)
    return MessageBatch(
        sorted(included_messages, key=lambda candidate: (candidate.sent_at, candidate.id)), new_messages
    )


def _list_context_messages(session: Session, message: Message) -> list[Message]:
    """Return the thread root of `message`, then its nearest messages."""
    is_same_thread = and_(Message.thread == message.thread, ~Message.addressed)
    is_earlier = or_(Message.sent_at < message.sent_at, Message.id < message.id)
    preceding_messages = messages.list_messages(
        session,
        message.channel,
        is_same_thread,
        Message.sent_at <= message.sent_at,
        is_earlier,
        last=PRECEDING_CONTEXT_COUNT,
    )
    statement = select(Message).where(
        Message.channel_id == message.channel_id, ~Message.erased, is_same_thread
    )
    following_messages = session.scalars(
        statement.where(Message.sent_at > message.sent_at)
        .order_by(Message.sent_at)
        .limit(FOLLOWING_CONTEXT_COUNT)
    )
    root = messages.find_message(session, message.channel, message.thread) if message.thread else None
    return [*([root] if root and not root.erased else []), *reversed(preceding_messages), *following_messages]


def _estimate_tokens(message: Message) -> int:
    return estimate_token_count(message.text[:MAX_MESSAGE_CHARACTERS]) + _OVERHEAD_TOKENS
