"""Drafting and storing a period's summary, and deleting outdated summaries."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import batched

from sqlalchemy import ColumnElement, and_, func, insert, select

from tuskmate.core.locales import Language
from tuskmate.memory import locking
from tuskmate.memory.access import build_channel_scope
from tuskmate.memory.erasure import deletion
from tuskmate.memory.records import ledger, queries
from tuskmate.memory.summaries import window
from tuskmate.memory.summaries.outline import Outline, build_outline
from tuskmate.memory.summaries.periods import LOOKBACK_WEEKS, SummaryPeriod
from tuskmate.memory.summaries.points import Point, Section
from tuskmate.memory.summaries.window import SupersededText
from tuskmate.services import Services
from tuskmate.storage import expiring_keys
from tuskmate.storage.models.directory import Channel
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.records import Kind, Record, RecordSource, Status, SummaryMetadata
from tuskmate.storage.session import CommitPoints, Session
from tuskmate.text.normalization import truncate_text

CLAIM_TTL = timedelta(weeks=LOOKBACK_WEEKS + 2)  # by then the period is no longer due
# Older periods are summarized extractively, so that a backfill or a large erasure cannot exhaust the budget.
MAX_LLM_PERIOD_AGE = timedelta(days=7)
MAX_RECORDS = 12
MAX_POINTS_PER_SECTION = 3
MAX_TOPICS = 8
MAX_QUOTE_LENGTH = 160
_MAX_IDS_PER_STATEMENT = 5_000
_IS_ACTIVE_SUMMARY = and_(Record.kind == Kind.SUMMARY, Record.status == Status.ACTIVE)


@dataclass(frozen=True)
class Draft:
    period: SummaryPeriod
    outline: Outline
    records: Sequence[Record]
    points: Sequence[Point]
    source_texts: dict[int, str]  # the text of each source message at drafting time, by id
    quotes: dict[int, str]  # excerpts of the cited sources, by id


def draft_summary(
    session: Session, services: Services, period: SummaryPeriod, language: Language, now: datetime
) -> Draft:
    """Select the content of the summary of `period`. Call it before the transaction's first write."""
    scope = period.principal.scope
    llm = services.get_llm(period.channel.project_id, "nightly", background=True)
    if period.span.end < now - MAX_LLM_PERIOD_AGE:
        llm = replace(llm, client=None)
    conditions = [_build_daily_citation_clause(period)] if period.span.unit == "week" else []
    message_window = window.load_window(session, scope, services, period.message_filter, *conditions)
    outline = build_outline(message_window, llm, language)
    confirmed_first = sorted(outline.current_records, key=lambda record: record.status == Status.PROPOSED)
    records = confirmed_first[:MAX_RECORDS]
    points = _select_points(outline, period)
    cited_messages = [
        *(source.message for record in records for source in queries.list_visible_sources(record, scope)),
        *(message for point in points for message in point.cited_messages),
    ]
    return Draft(
        period=period,
        outline=outline,
        records=records,
        points=points,
        source_texts={message.id: message.text for message in (*cited_messages, *outline.prompted_messages)},
        quotes={message.id: truncate_text(message.text, MAX_QUOTE_LENGTH) for message in cited_messages},
    )


def store_summary(session: Session, draft: Draft, text: str, now: datetime) -> None:
    """Replace the period's summary with `text`, unless a source changed after `draft` was made."""
    period, message_window = draft.period, draft.outline.window
    # Computed before locking, which reloads the records: it must describe the versions that `text` shows.
    fingerprint = _compute_fingerprint(message_window.records, message_window.superseded_texts, text)
    locking.lock_ledger(session, period.channel)
    if _have_sources_changed(session, draft):
        return
    if not expiring_keys.claim_key(session, period.idempotency_key, CLAIM_TTL):
        return
    change_context = ledger.ChangeContext(actor=None, at=now)
    # Match by subject and not by timestamp, since the channel's time zone may have changed.
    is_near = Record.sent_at.between(period.span.start - timedelta(days=1), period.span.end)
    for summary, metadata in _list_summaries(session, Record.channel_id == period.channel.id, is_near):
        if SummaryPeriod.from_record(summary, metadata).subject == period.subject:
            session.delete(metadata)
            if summary.status != Status.DELETED:
                deletion.delete_record(session, summary, change_context)
    if text:
        _add_summary(session, draft, text, fingerprint, change_context)


def delete_outdated_summaries(session: Session, now: datetime) -> CommitPoints:
    """Delete the summaries whose fingerprint changed, one channel per batch. They become due again."""
    for channel_id, version_sum in _list_changed_channels(session).items():
        locking.lock_ledgers(session, Channel.id == channel_id)
        scope = build_channel_scope(channel_id)
        superseded_texts = window.list_superseded_texts(session, scope)
        for summary, metadata in _list_summaries(
            session, _IS_ACTIVE_SUMMARY, Record.channel_id == channel_id
        ):
            metadata.checked_version_sum = version_sum
            message_filter = SummaryPeriod.from_record(summary, metadata).message_filter
            records = window.list_window_records(session, scope, message_filter, with_details=False)
            if _compute_fingerprint(records, superseded_texts, summary.text) != metadata.fingerprint:
                deletion.delete_record(session, summary, ledger.ChangeContext(actor=None, at=now))
        yield


def _build_daily_citation_clause(week: SummaryPeriod) -> ColumnElement[bool]:
    """Match the messages that daily summaries cite, which are the input of the summary of `week`."""
    cited_ids = select(RecordSource.message_id).join(RecordSource.record).where(RecordSource.quote != "")
    cited_ids = cited_ids.where(_IS_ACTIVE_SUMMARY, Record.channel_id == week.channel.id)
    return Message.id.in_(cited_ids.where(Record.subject != week.subject))


def _select_points(outline: Outline, period: SummaryPeriod) -> list[Point]:
    limits = dict.fromkeys(Section, MAX_POINTS_PER_SECTION) | {Section.TOPIC: MAX_TOPICS}
    if period.span.unit == "week":  # its input is excerpts, which cannot show that a question is unanswered
        del limits[Section.OPEN]
    return [point for section, limit in limits.items() for point in outline.list_points(section)[-limit:]]


def _compute_fingerprint(
    records: Sequence[Record], superseded_texts: Sequence[SupersededText], text: str
) -> int:
    """Return a number that changes with every ledger change that may invalidate `text`."""
    term_sets = [window.extract_term_set(line) for line in text.splitlines()] if superseded_texts else []
    restated_records = [
        superseded_text.record
        for superseded_text in superseded_texts
        if any(map(superseded_text.is_restated_by, term_sets))
    ]
    # Completing a task does not invalidate its assignment.
    return sum(record.version - (record.status == Status.DONE) for record in {*records, *restated_records})


def _list_changed_channels(session: Session) -> dict[int, int]:
    """Return the version sum, by id, of each channel whose records changed since a summary was checked."""
    channel_ids = select(Record.channel_id).where(_IS_ACTIVE_SUMMARY)
    sums = select(Record.channel_id, func.sum(Record.version)).group_by(Record.channel_id)
    sums = sums.where(Record.kind != Kind.SUMMARY, Record.channel_id.in_(channel_ids))
    version_sums = dict(session.execute(sums).all())
    checks = channel_ids.join(SummaryMetadata).add_columns(SummaryMetadata.checked_version_sum).distinct()
    return {
        channel_id: version_sums[channel_id]
        for channel_id, checked_sum in session.execute(checks)
        if channel_id in version_sums and checked_sum != version_sums[channel_id]
    }


def _add_summary(
    session: Session, draft: Draft, text: str, fingerprint: int, change_context: ledger.ChangeContext
) -> None:
    period = draft.period
    summary = Record(
        kind=Kind.SUMMARY,
        status=Status.ACTIVE,
        text=text,
        subject=period.subject,
        channel_id=period.channel.id,
        sent_at=period.span.start,
        extracted=True,
    )
    ledger.add_record(session, summary, change_context)
    sources = [
        {"record_id": summary.id, "message_id": message_id, "quote": draft.quotes.get(message_id, "")}
        for message_id in draft.source_texts
    ]
    if sources:
        session.execute(insert(RecordSource), sources)
    # `checked_version_sum` stays NULL: the ledger may have changed while the text was generated.
    session.add(
        SummaryMetadata(
            record_id=summary.id,
            unit=period.span.unit,
            period_start=period.span.start.isoformat(),
            period_end=period.span.end.isoformat(),
            fingerprint=fingerprint,
        )
    )


def _have_sources_changed(session: Session, draft: Draft) -> bool:
    statement = select(Message.id, Message.text).where(~Message.erased)
    return draft.source_texts != {
        message_id: text
        for message_ids in batched(draft.source_texts, _MAX_IDS_PER_STATEMENT, strict=False)
        for message_id, text in session.execute(statement.where(Message.id.in_(message_ids)))
    }


def _list_summaries(
    session: Session, *conditions: ColumnElement[bool]
) -> Sequence[tuple[Record, SummaryMetadata]]:
    """Return each matching summary with its metadata, which persists after the summary's deletion."""
    return session.execute(select(Record, SummaryMetadata).join(SummaryMetadata).where(*conditions)).all()
