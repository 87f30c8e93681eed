"""Classifies new messages in batches, and advances their stage."""

from dataclasses import dataclass

from sqlalchemy import bindparam, exists, select, update

from tuskmate.inference.classifier import Classification, Label, classify_with_embedder
from tuskmate.jobs import job_queue
from tuskmate.jobs.payloads import ExtractRecords
from tuskmate.memory.extraction.extracted_record import MAX_CHARACTERS, get_local_time
from tuskmate.services import Services
from tuskmate.storage.models.messages import Message, Stage
from tuskmate.storage.session import Session
from tuskmate.text.dates import find_due_date
from tuskmate.text.normalization import ends_in_question_mark

BATCH_SIZE = 256
MIN_TASK_PROBABILITY_WITH_DUE_DATE = 0.3
MIN_LLM_IMPORTANCE = 0.15

_UPDATE_IF_UNCHANGED = update(Message).where(
    Message.id == bindparam("message_id"),
    Message.stage == Stage.NEW,
    Message.text == bindparam("classified_text"),
)


@dataclass(frozen=True)
class ClassifiedBatch:
    classifications: dict[Message, Classification]  # oldest first
    has_more: bool


def classify_batch(session: Session, services: Services) -> ClassifiedBatch:
    """Classify the newest `BATCH_SIZE` messages, so that live ones precede an import's backlog.

    Call it after `embed_pending_items`, which leaves the messages' vectors in the embedder's cache.
    """
    statement = (
        select(Message).where(Message.stage == Stage.NEW).order_by(Message.id.desc()).limit(BATCH_SIZE)
    )
    messages = session.scalars(statement).all()
    texts = [message.text for message in messages]
    classifications = dict(zip(messages, classify_with_embedder(services.embedder, texts), strict=True))
    updates = [
        _build_update_values(services, message, classification)
        for message, classification in classifications.items()
    ]
    if updates:
        session.connection().execute(_UPDATE_IF_UNCHANGED, updates)
    needs_extraction = any(values["stage"] == Stage.AWAITING_EXTRACTION for values in updates)
    if needs_extraction or (len(messages) < BATCH_SIZE and _has_history_awaiting_extraction(session)):
        job_queue.enqueue_job(session, ExtractRecords())
    return ClassifiedBatch(dict(reversed(classifications.items())), len(messages) == BATCH_SIZE)


def _has_history_awaiting_extraction(session: Session) -> bool:
    """Return True if imported messages await extraction, which starts once all are classified."""
    return bool(
        session.scalar(select(exists().where(Message.stage == Stage.AWAITING_EXTRACTION, ~Message.live)))
    )


def _build_update_values(
    services: Services, message: Message, classification: Classification
) -> dict[str, object]:
    is_user_message = message.author is not None and not message.author.bot and not message.addressed
    proposal = classification.proposal or _detect_task_by_due_date(services, message, classification)
    is_important = proposal or (services.background_llm and classification.importance >= MIN_LLM_IMPORTANCE)
    return {
        "message_id": message.id,
        "classified_text": message.text,
        "stage": Stage.AWAITING_EXTRACTION if is_user_message and is_important else Stage.PROCESSED,
        "label": classification.label,
        "confidence": classification.confidence,
        "importance": classification.importance,
        "proposal": proposal,
    }


def _detect_task_by_due_date(
    services: Services, message: Message, classification: Classification
) -> Label | None:
    """Return `Label.TASK` if `message` is a probable task that has a due date."""
    if classification.probabilities[Label.TASK] < MIN_TASK_PROBABILITY_WITH_DUE_DATE:
        return None
    due_date = not ends_in_question_mark(message.text) and find_due_date(
        message.text[:MAX_CHARACTERS], get_local_time(message, services.settings)
    )
    return Label.TASK if due_date else None
