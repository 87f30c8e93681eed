"""The days and weeks of each channel whose summary is due."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import chain
from typing import Self

from sqlalchemy import exists, select
from sqlalchemy.orm import joinedload, selectinload

from tuskmate.core.events import ChannelKind
from tuskmate.core.settings import Settings
from tuskmate.memory.access import Principal, build_channel_principal
from tuskmate.memory.directory import get_channel_timezone
from tuskmate.memory.summaries.window import MessageFilter
from tuskmate.storage import expiring_keys
from tuskmate.storage.models.directory import Channel
from tuskmate.storage.models.messages import Message, Stage
from tuskmate.storage.models.records import Record, Status, SummaryMetadata
from tuskmate.storage.session import Session
from tuskmate.text.dates.spans import TimeSpan, get_calendar_span

LOOKBACK_WEEKS = 2  # excluding the current week


@dataclass(frozen=True)
class SummaryPeriod:
    """One channel's day or week."""

    channel: Channel
    span: TimeSpan
    idempotency_key: str  # claimed by the single writer of this summary

    @classmethod
    def from_record(cls, summary: Record, metadata: SummaryMetadata) -> Self:
        start, end = map(datetime.fromisoformat, (metadata.period_start, metadata.period_end))
        return cls(summary.channel, TimeSpan(start, end, metadata.unit), f"nightly:again:{summary.id}")

    @property
    def subject(self) -> str:
        return f"{self.span.start:%G-W%V}" if self.span.unit == "week" else f"{self.span.start:%Y-%m-%d}"

    @property
    def message_filter(self) -> MessageFilter:
        return MessageFilter([self.channel.id], self.span.start, self.span.end)

    @property
    def principal(self) -> Principal:
        """Scoped to `channel` only, so the summary is valid in every scope that includes that channel."""
        return build_channel_principal(self.channel)


def iterate_due_periods(session: Session, settings: Settings, now: datetime) -> Iterator[SummaryPeriod]:
    """Yield the periods to rebuild, then the new ones. Store and commit each before taking the next."""
    for period in chain(_list_invalidated_periods(session), _iterate_new_periods(session, settings, now)):
        session.expire_all()  # summarizing the previous period may have taken minutes
        yield period


def _iterate_new_periods(session: Session, settings: Settings, now: datetime) -> Iterator[SummaryPeriod]:
    since = now - timedelta(weeks=LOOKBACK_WEEKS + 1)
    is_active = exists().where(Message.channel_id == Channel.id, Message.sent_at >= since)
    for channel in session.scalars(
        select(Channel).where(Channel.kind != ChannelKind.DIRECT, is_active)
    ).all():
        local_now = now.astimezone(get_channel_timezone(session, settings, channel))
        yield from _list_new_periods(session, channel, local_now)


def _list_new_periods(session: Session, channel: Channel, local_now: datetime) -> list[SummaryPeriod]:
    """Return the days, then the weeks, that ended by `local_now`, are fully indexed and have no summary.

    An idempotency key contains the latest message id and edit time, so late history causes a new summary.
    """
    message_filter = MessageFilter(
        [channel.id],
        get_calendar_span("week", local_now, offset=-LOOKBACK_WEEKS).start,
        get_calendar_span("day", local_now).start,
    )
    statement = select(Message.id, Message.sent_at, Message.edited_at, Message.stage)
    statement = statement.where(message_filter.build_clause(), ~Message.addressed)
    watermarks: dict[TimeSpan, tuple[int, float]] = {}
    unindexed_spans: set[TimeSpan] = set()
    for message_id, sent_at, edited_at, stage in session.execute(statement):
        edit_time = edited_at.timestamp() if edited_at else 0
        for unit in ("day", "week"):
            span = get_calendar_span(unit, sent_at.astimezone(local_now.tzinfo))
            max_id, max_edit_time = watermarks.get(span, (0, 0))
            watermarks[span] = (max(max_id, message_id), max(max_edit_time, edit_time))
            if stage == Stage.NEW:
                unindexed_spans.add(span)
    prefix = f"nightly:{channel.id}:"
    claims = expiring_keys.list_counters(session, prefix)
    return [
        SummaryPeriod(channel, span, prefix + claim)
        for span, (max_id, max_edit_time) in sorted(
            watermarks.items(), key=lambda item: (item[0].unit, item[0].start)
        )
        if span.end <= local_now and span not in unindexed_spans
        if (claim := f"{span.unit}:{span.start:%F}:{max_id}:{max_edit_time}") not in claims
    ]


def _list_invalidated_periods(session: Session) -> list[SummaryPeriod]:
    """Return the periods whose summary was deleted automatically. A manual deletion is permanent."""
    statement = select(Record, SummaryMetadata).join(SummaryMetadata).where(Record.status == Status.DELETED)
    rows = session.execute(statement.options(joinedload(Record.channel), selectinload(Record.versions)))
    periods = [
        SummaryPeriod.from_record(summary, metadata)
        for summary, metadata in rows
        if summary.versions[-1].actor_id is None
    ]
    return sorted(periods, key=lambda period: period.span.unit)
