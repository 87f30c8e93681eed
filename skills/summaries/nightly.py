"""Renders the daily and weekly summaries that are stored for each channel."""

from dataclasses import replace
from datetime import datetime

from skills import cards
from skills.request import ChannelContext
from tuskmate.memory.summaries import periods, store
from tuskmate.memory.summaries.points import Point
from tuskmate.services import Services
from tuskmate.storage.models.records import Record, Status
from tuskmate.storage.session import CommitPoints, Session
from tuskmate.text.normalization import truncate_text


def write_due_summaries(services: Services, session: Session, now: datetime) -> CommitPoints:
    yield from store.delete_outdated_summaries(session, now)
    for period in periods.iterate_due_periods(session, services.settings, now):
        context = ChannelContext.for_channel(services, session, period.channel, now=now)
        draft = store.draft_summary(session, services, period, context.language, now)
        text = _format_summary(replace(context, principal=period.principal), draft)
        store.store_summary(session, draft, text, now)
        yield


def delete_outdated_summaries(_services: Services, session: Session, now: datetime) -> CommitPoints:
    return store.delete_outdated_summaries(session, now)


def _format_summary(context: ChannelContext, draft: store.Draft) -> str:
    lines = [_format_record(context, record) for record in draft.records]
    if omitted_count := len(draft.outline.current_records) - len(draft.records):
        lines.append(context.translate_string("summaries.more", count=omitted_count))
    lines += [_format_point(context, point) for point in draft.points]
    span = draft.period.span
    title = context.translate_string(
        f"summaries.stored_{span.unit}", channel=context.channel.name, day=f"{span.start:%F}"
    )
    return "\n".join([title, *lines]) if lines else ""


def _format_record(context: ChannelContext, record: Record) -> str:
    status = cards.render_status(context, record) if record.status == Status.PROPOSED else ""
    details = ", ".join(filter(None, [record.assignee.name if record.assignee else "", status]))
    text = truncate_text(cards.render_text(context, record), cards.LINE_WIDTH)
    kind = context.translate_string(f"cards.kind_{record.kind}")
    return f"{kind} {record.key}: {text}" + (f" ({details})" if details else "")


def _format_point(context: ChannelContext, point: Point) -> str:
    caveat = f" ({context.translate_string('summaries.unconfirmed')})" if point.is_unconfirmed else ""
    text = point.text or " / ".join(
        f"“{truncate_text(message.text, store.MAX_QUOTE_LENGTH)}” — {message.author_name}"
        for message in point.cited_messages
    )
    return f"{context.translate_string(f'summaries.{point.section}')}{caveat}: {text}"
