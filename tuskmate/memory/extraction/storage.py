"""Storage of an extracted record: as a new proposal, or as another source of an existing record."""

from collections.abc import Sequence
from datetime import timedelta
from operator import attrgetter

from sqlalchemy import select

from tuskmate.llm.budgeted_llm import BudgetedLLM
from tuskmate.memory import access, locking
from tuskmate.memory.extraction.extracted_record import ExtractedRecord
from tuskmate.memory.records import conflicts, entities, expiration, ledger, owners, queries
from tuskmate.memory.records.conflicts import Comparison
from tuskmate.services import Services
from tuskmate.storage.models.records import Kind, Record, RecordSource, Status
from tuskmate.storage.session import Session
from tuskmate.text.normalization import normalize_text

DUPLICATE_TASK_WINDOW = timedelta(days=3)


def find_stored_record(session: Session, extracted_record: ExtractedRecord) -> Record | None:
    """Return the record, of any status, that was already extracted from the same quote."""
    statement = select(RecordSource).join(RecordSource.record).where(Record.kind == extracted_record.kind)
    quote = normalize_text(extracted_record.quotes[0].text)
    for source in session.scalars(statement.where(RecordSource.message_id == extracted_record.message.id)):
        is_same_quote = quote in normalize_text(source.quote) or normalize_text(source.quote) in quote
        if is_same_quote or extracted_record.kind != Kind.TASK:
            return source.record
    return None


def deduplicate_records(extracted_records: Sequence[ExtractedRecord]) -> list[ExtractedRecord]:
    return list(
        {
            (record.message.id, record.kind, normalize_text(record.text)): record
            for record in extracted_records
        }.values()
    )


def compare_with_ledger(
    session: Session, services: Services, extracted_record: ExtractedRecord, llm: BudgetedLLM | None
) -> Comparison:
    """Compare `extracted_record` with the current records. Write nothing; may call `llm`."""
    principal = access.build_principal(session, None, extracted_record.message.channel)
    kind = extracted_record.kind
    if kind == Kind.OWNER:
        return owners.compare_ownership(
            session, principal, extracted_record.subject, extracted_record.assignee
        )
    if kind == Kind.TASK:
        return Comparison(restates=_find_duplicate_task(session, principal.scope, extracted_record))
    return conflicts.compare_with_ledger(session, principal, services, kind, extracted_record.text, llm)


def store_record(
    session: Session,
    extracted_record: ExtractedRecord,
    comparison: Comparison,
    change_context: ledger.ChangeContext,
) -> Record:
    """Return the new record, or `comparison.restates` with the new sources."""
    locking.lock_ledger(session, extracted_record.message, comparison.restates)
    record = comparison.restates
    if not (record and record.text):
        record = _add_proposal(session, extracted_record, change_context)
        for candidate in comparison.candidates:
            # History may be extracted after the record that replaces it.
            older_record, newer_record = sorted([candidate.record, record], key=attrgetter("sent_at"))
            conflicts.add_conflict(
                session, older=older_record, newer=newer_record, disputed=candidate.disputed
            )
    for message, quote in extracted_record.quotes:
        ledger.add_source(record, message, quote)
    return record


def _add_proposal(
    session: Session, extracted_record: ExtractedRecord, change_context: ledger.ChangeContext
) -> Record:
    message = extracted_record.message
    record = Record(
        kind=extracted_record.kind,
        status=Status.PROPOSED,
        text=extracted_record.text,
        reason=extracted_record.reason,
        rejected=list(extracted_record.rejected),
        subject=extracted_record.subject,
        assignee_id=extracted_record.assignee and extracted_record.assignee.id,
        due=extracted_record.due,
        confidence=extracted_record.confidence,
        extracted=True,
        channel_id=message.channel_id,
        author_id=message.author_id,
        sent_at=message.sent_at,
        expires_at=expiration.compute_expiry(
            extracted_record.kind,
            extracted_record.text,
            message.sent_at,
            is_transient=extracted_record.is_transient,
        ),
    )
    ledger.add_record(session, record, change_context, source=message, quote=extracted_record.quotes[0].text)
    entities.link_entities(
        session, record, [*extracted_record.entities, *entities.extract_from_fields(record)]
    )
    return record


def _find_duplicate_task(
    session: Session, scope: access.AccessScope, extracted_record: ExtractedRecord
) -> Record | None:
    """Return a current task with the same text, assignee and due date, and a nearby `sent_at`."""
    message = extracted_record.message
    conditions = (
        Record.sent_at.between(
            message.sent_at - DUPLICATE_TASK_WINDOW, message.sent_at + DUPLICATE_TASK_WINDOW
        ),
        Record.assignee_id == (extracted_record.assignee and extracted_record.assignee.id),
        Record.due == extracted_record.due,
    )
    for task in queries.list_records(session, scope, *conditions, kinds=[Kind.TASK]):
        if conflicts.is_restated(session, task, extracted_record.text, message.channel):
            return task
    return None
