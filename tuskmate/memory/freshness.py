"""Detects the stored messages that may have been edited or deleted during a gap in events.

Call `require_verified_sources` before an LLM call; the outbox does so for every post.
It runs SQL only. `bot.sync.verification` catches its error, queries the platform and runs the job again.
"""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, CompoundSelect, and_, exists, func, literal, or_, select, union

from tuskmate.core.clock import get_utc_now
from tuskmate.jobs import job_queue
from tuskmate.memory.dependencies import SourceRef
from tuskmate.storage.database import build_in_clause, build_upsert
from tuskmate.storage.models.directory import Channel
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.records import Record, RecordSource, RecordVersion
from tuskmate.storage.models.sync import ChannelGap, MessageVerification
from tuskmate.storage.session import Session

LOOKBACK_PERIOD = timedelta(days=2)  # the period before a gap that is checked for edits and deletions


class UnverifiedMessagesError(job_queue.RetryLaterError):
    """The messages in `message_ids` must be looked up on their platform before the job uses them."""

    def __init__(self, message_ids: Collection[int]) -> None:
        super().__init__(0)
        self.message_ids = message_ids


class UnreadableChannelError(Exception):
    """A reply depends on messages of its own channel, which the bot was removed from and cannot read."""


@contextmanager
def reject_unreadable_sources(session: Session, channel: Channel, target: Message | None) -> Iterator[None]:
    """Raise UnreadableChannelError when the block uses a message of `channel`, if the bot has left it.

    Such a channel is closed, but a slash command still works in it. `target` came with the request itself.
    """
    if not (channel.joined or channel.direct_user_id):
        session.unreadable_message_filter = and_(
            Message.channel_id == channel.id,
            exists().where(ChannelGap.channel_id == channel.id),
            Message.id != (target and target.id),
            build_seen_filter(),
            ~Message.addressed,
        )
    try:
        yield
    finally:
        session.unreadable_message_filter = None


def require_verified_sources(session: Session, sources: Iterable[Message | Record]) -> None:
    """Raise UnverifiedMessagesError if a message in `sources`, or a record's source, is unverified."""
    rows = list(sources)
    message_ids = [row.id for row in rows if isinstance(row, Message)]
    _require_verified_ids(session, message_ids, [row.id for row in rows if isinstance(row, Record)])


def require_verified_dependencies(session: Session, dependencies: Iterable[SourceRef]) -> None:
    """Like `require_verified_sources`, for the recorded dependencies of a derived text."""
    rows = list(dependencies)
    message_ids = [row.message_id for row in rows if row.message_id]
    _require_verified_ids(session, message_ids, [row.record_id for row in rows if row.record_id])


def record_gap(session: Session, channel_filter: ColumnElement[bool], *, ended_at: datetime) -> None:
    """Invalidate every verification in the channels that match `channel_filter`."""
    last_message_id = session.scalar(select(func.max(Message.id))) or 0
    gaps = select(Channel.id, literal(ended_at, ChannelGap.ended_at.type), literal(last_message_id))
    statement = build_upsert(session, ChannelGap).from_select(
        ["channel_id", "ended_at", "last_message_id"], gaps.where(channel_filter).order_by(Channel.id)
    )
    values = {"ended_at": ended_at, "last_message_id": last_message_id}
    session.execute(statement.on_conflict_do_update(index_elements=["channel_id"], set_=values))


def record_lookup(
    session: Session, channel: Channel, external_ids: Collection[str], *, was_listed: bool
) -> None:
    """Mark stored messages as verified. `was_listed` is False after an inconclusive lookup."""
    if not external_ids:
        return
    now = get_utc_now()
    rows = select(Message.id, literal(now, MessageVerification.checked_at.type), literal(was_listed)).where(
        Message.channel_id == channel.id, Message.external_id.in_(external_ids)
    )
    statement = build_upsert(session, MessageVerification).from_select(
        ["message_id", "checked_at", "was_listed"], rows
    )
    values = {"checked_at": now, **({"was_listed": True} if was_listed else {})}
    session.execute(statement.on_conflict_do_update(index_elements=["message_id"], set_=values))


def build_seen_filter() -> ColumnElement[bool]:
    """Match messages that came from the platform itself, by event or API, and not only from an export."""
    is_listed = exists().where(MessageVerification.message_id == Message.id, MessageVerification.was_listed)
    return or_(Message.live, is_listed)


def _require_verified_ids(session: Session, message_ids: list[int], record_ids: list[int]) -> None:
    platforms = session.verifiable_platforms
    if not (platforms and (message_ids or record_ids)):
        return
    if record_ids:
        record_sources: CompoundSelect[int | None] = union(
            select(RecordSource.message_id).where(build_in_clause(RecordSource.record_id, record_ids)),
            select(RecordVersion.message_id).where(build_in_clause(RecordVersion.record_id, record_ids)),
        )
        message_ids = [*message_ids, *filter(None, session.scalars(record_sources))]
    if (unreadable_filter := session.unreadable_message_filter) is not None and session.scalar(
        select(Message.id).where(build_in_clause(Message.id, message_ids), unreadable_filter).limit(1)
    ):
        raise UnreadableChannelError
    checked_after_gap = exists().where(
        MessageVerification.message_id == Message.id, MessageVerification.checked_at >= ChannelGap.ended_at
    )
    statement = (
        select(Message.id)
        .join(Message.channel)
        .join(ChannelGap, ChannelGap.channel_id == Message.channel_id)
        .where(
            build_in_clause(Message.id, message_ids),
            Message.author_id.is_not(None),  # an erased message with an author is still a record's quote
            Channel.platform.in_(platforms),
            or_(Channel.joined, Channel.direct_user_id.is_not(None)),  # no other channel is readable
            Message.sent_at < ChannelGap.ended_at,
            ~and_(Message.live, Message.id > ChannelGap.last_message_id),
            ~checked_after_gap,
        )
    )
    if unverified_ids := session.scalars(statement).all():
        raise UnverifiedMessagesError(unverified_ids)
