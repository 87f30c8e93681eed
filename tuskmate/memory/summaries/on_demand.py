"""Summarizing a thread or a period on request."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import selectinload

from tuskmate.core.events import ChannelKind
from tuskmate.core.locales import Language
from tuskmate.memory.access import AccessScope, Principal
from tuskmate.memory.records import conflicts, queries
from tuskmate.memory.summaries.outline import Outline, build_outline
from tuskmate.memory.summaries.window import MessageFilter, load_window
from tuskmate.services import Services
from tuskmate.storage.models.directory import Channel
from tuskmate.storage.models.records import CURRENT_OR_DONE_STATUSES, Record, RecordConflict
from tuskmate.storage.session import Session
from tuskmate.text.normalization import normalize_text


@dataclass(frozen=True)
class MessageSummary:
    channels: Sequence[Channel]
    outline: Outline
    disputes: Sequence[RecordConflict]  # open, and involving one of the outline's current records
    successors: Sequence[Record]  # of the outline's superseded records, unless the outline contains them


def summarize_messages(
    session: Session,
    principal: Principal,
    services: Services,
    message_filter: MessageFilter,
    language: Language,
) -> MessageSummary:
    """Summarize `message_filter` within `principal.scope`. Call it before the transaction's first write."""
    llm, scope = services.get_llm(principal.get_audience().project_id, "summarize"), principal.scope
    channel_ids = message_filter.restrict_to_scope(scope).channel_ids
    channels = session.scalars(select(Channel).where(Channel.id.in_(channel_ids))).all()
    outline = build_outline(load_window(session, scope, services, message_filter), llm, language)
    disputes = _list_disputes(session, scope, outline.current_records)
    latest_records = (queries.get_latest_successor(record, scope) for record in outline.superseded_records)
    successors = [
        record
        for record in dict.fromkeys(latest_records)
        if record.status in CURRENT_OR_DONE_STATUSES and record not in outline.current_records
    ]
    disputed_records = [record for dispute in disputes for record in (dispute.newer, dispute.older)]
    queries.load_details(session, [*successors, *disputed_records])
    return MessageSummary(channels, outline, disputes, successors)


def find_channel(session: Session, principal: Principal, name: str) -> Channel | None:
    """Return the channel in scope whose name or external id is `name`, preferring the audience."""
    statement = select(Channel).where(
        Channel.id.in_(principal.scope.channel_ids), Channel.kind != ChannelKind.DIRECT
    )
    audience_id = principal.audience and principal.audience.id
    for channel in session.scalars(statement.order_by(Channel.id != audience_id, Channel.id)).all():
        if normalize_text(name) in (normalize_text(channel.name), normalize_text(channel.external_id)):
            return channel
    return None


def _list_disputes(session: Session, scope: AccessScope, records: Sequence[Record]) -> list[RecordConflict]:
    record_ids = {record.id for record in records}
    statement = conflicts.select_open_conflicts(scope, RecordConflict.disputed.is_(True))
    statement = statement.options(selectinload(RecordConflict.newer), selectinload(RecordConflict.older))
    disputes = session.scalars(statement.order_by(RecordConflict.newer_id))
    return [dispute for dispute in disputes if record_ids & {dispute.newer_id, dispute.older_id}]
