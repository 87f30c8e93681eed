"""Batch processing of the messages that await extraction."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta

from sqlalchemy import ColumnElement, select, update

from tuskmate.core.logging import log
from tuskmate.core.settings import Settings
from tuskmate.jobs import job_queue
from tuskmate.jobs.payloads import ExtractRecords, IndexMessages
from tuskmate.llm import budget
from tuskmate.llm.budgeted_llm import BudgetedLLM
from tuskmate.memory import locking
from tuskmate.memory.access import Principal
from tuskmate.memory.correlation import use_message_correlation_id
from tuskmate.memory.extraction import batching, llm_extractor, storage
from tuskmate.memory.extraction.extracted_record import ExtractedRecord
from tuskmate.memory.extraction.people import MemberList
from tuskmate.memory.extraction.rule_extractor import RuleExtractor
from tuskmate.memory.records import ledger
from tuskmate.services import Services
from tuskmate.storage import expiring_keys
from tuskmate.storage.models.directory import Channel
from tuskmate.storage.models.messages import Message, Stage
from tuskmate.storage.models.records import Record
from tuskmate.storage.session import CommitPoints, Session

MAX_BATCH_SIZE = 32
MAX_CONSECUTIVE_DISMISSALS = 5
_QUOTA_COUNTER_TTL = timedelta(days=32)  # a spent monthly budget can delay extraction that long
_BATCH_SIZE_KEY, _BATCH_SIZE_TTL = "extraction:batch_size", timedelta(days=7)
_OUTAGE_ERROR_CODES = ("unreachable", "rate_limited", "unauthorized")  # independent of the batch's content


def claim_proposal_quota(session: Session, principal: Principal, settings: Settings, day: date) -> bool:
    """Count one unsolicited card in the audience's quota for `day`. Return False if it may not be posted."""
    channel = principal.get_audience()
    if channel.paused or channel.consecutive_dismissals >= MAX_CONSECUTIVE_DISMISSALS:
        return False
    card_count = expiring_keys.increment_counter(session, f"proposals:{channel.id}:{day}", _QUOTA_COUNTER_TTL)
    return card_count <= settings.proposals_per_day


@dataclass
class ExtractionBacklog:
    session: Session
    services: Services
    now: datetime
    # Called for each new record of a live message, in the transaction that adds it.
    announce_proposal: Callable[[Record, ExtractedRecord], None]
    _has_new_records: bool = False

    def process_batch(self) -> CommitPoints:
        """Extract from one batch, and enqueue the next run if more messages can be processed now."""
        conditions = [batching.build_order_filter(self.session)]
        if self.session.interactive:  # the terminal waits for its own messages, not for a backlog
            conditions.append(Message.live.is_(True))
        if self.services.background_llm:
            conditions += [batching.build_idle_filter(self.session, self.now), self._build_budget_filter()]
            yield from self._extract_with_llm(*conditions)
        else:
            messages = batching.list_pending_messages(self.session, *conditions, limit=MAX_BATCH_SIZE)
            yield from self._extract_with_rules(messages)
            if len(messages) == MAX_BATCH_SIZE:
                job_queue.enqueue_job(self.session, ExtractRecords())
        if self._has_new_records:
            job_queue.enqueue_job(self.session, IndexMessages())

    def _extract_with_rules(self, messages: Sequence[Message]) -> CommitPoints:
        extractors = {
            channel: RuleExtractor(self.services, MemberList.from_channel(self.session, channel))
            for channel in {message.channel for message in messages}
        }
        texts = {message.id: message.text for message in messages}
        results = [extractors[message.channel].extract_records(message) for message in messages]
        for message, extracted_records in zip(messages, results, strict=True):
            yield from self._store_records(extracted_records, [message], {message.id: texts[message.id]})

    def _extract_with_llm(self, *conditions: ColumnElement[bool]) -> CommitPoints:
        """Halve the batch size after a failure, and double it after a success.

        Size 0 follows a failure on a single message. If the LLM then answers an empty batch but fails on
        that message again, the message is extracted with rules.
        """
        session = self.session
        first_message = next(iter(batching.list_pending_messages(session, *conditions, limit=1)), None)
        if first_message is None:
            return
        channel, is_live = first_message.channel, first_message.live
        llm = self.services.get_llm(channel.project_id, "extract", background=True)
        size = expiring_keys.get_counter(session, _BATCH_SIZE_KEY, MAX_BATCH_SIZE)
        if size == 0 and not llm_extractor.is_llm_available(llm):
            return
        # Empty if the message was erased in the meantime.
        if pending_messages := batching.list_pending_messages(
            session, Message.channel_id == channel.id, Message.live == is_live, limit=size or 1
        ):
            batch = batching.build_batch(session, pending_messages, size=size)
            texts = {message.id: message.text for message in batch.messages}
            members = MemberList.from_channel(session, channel)
            extracted_records = llm_extractor.LLMExtractor(llm, members, batch).extract_records()
            if extracted_records is not None:
                # Comparing history would cost an LLM call per record, so only a person judges its conflicts.
                yield from self._store_records(extracted_records, batch.new, texts, llm if is_live else None)
                yield from self._save_batch_size(min(MAX_BATCH_SIZE, 2 * size or 2))
            elif llm.error_code in _OUTAGE_ERROR_CODES:
                return
            elif llm.failure == "failed":
                if size == 0:
                    log.warning("LLM extraction failed repeatedly, using rules", message=first_message.id)
                    yield from self._extract_with_rules(batch.new)
                yield from self._save_batch_size(len(batch.new) // 2 if size else 1)
        job_queue.enqueue_job(session, ExtractRecords())

    def _store_records(
        self,
        extracted_records: Sequence[ExtractedRecord],
        messages: Sequence[Message],
        texts: dict[int, str],
        llm: BudgetedLLM | None = None,
    ) -> CommitPoints:
        """Store `extracted_records`, then mark `messages` as processed.

        If one of `texts` (by message id) has changed, stop, so that `messages` are extracted again.
        """
        session = self.session
        new_records = [
            extracted_record
            for extracted_record in storage.deduplicate_records(extracted_records)
            if not storage.find_stored_record(session, extracted_record)
        ]
        for extracted_record in new_records:
            comparison = storage.compare_with_ledger(session, self.services, extracted_record, llm)
            if not self._lock_and_verify_texts(texts):
                yield  # releases the lock
                return
            change_context = ledger.ChangeContext(actor=None, at=self.now, is_batched=True)
            record = storage.store_record(session, extracted_record, comparison, change_context)
            if record is not comparison.restates:
                self._has_new_records = True
                if extracted_record.message.live:
                    with use_message_correlation_id(session, extracted_record.message):
                        self.announce_proposal(record, extracted_record)
            yield
        if self._lock_and_verify_texts(texts):
            statement = update(Message).where(
                Message.id.in_([message.id for message in messages]),
                Message.stage == Stage.AWAITING_EXTRACTION,
            )
            session.execute(statement.values(stage=Stage.PROCESSED))
        yield

    def _lock_and_verify_texts(self, texts: dict[int, str]) -> bool:
        """Lock the ledger until the next commit. Return True if the stored messages still have `texts`."""
        locking.lock_ledgers(
            self.session, Channel.id.in_(select(Message.channel_id).where(Message.id.in_(texts)))
        )
        rows = self.session.execute(select(Message.id, Message.text).where(Message.id.in_(texts)))
        return {row.id: row.text for row in rows} == texts

    def _save_batch_size(self, size: int) -> CommitPoints:
        expiring_keys.set_counter(self.session, _BATCH_SIZE_KEY, size, _BATCH_SIZE_TTL)
        yield

    def _build_budget_filter(self) -> ColumnElement[bool]:
        """Exclude the messages of projects whose token budget is spent."""
        channel_ids = select(Message.channel_id).where(Message.stage == Stage.AWAITING_EXTRACTION)
        statement = select(Channel.project_id).where(Channel.id.in_(channel_ids)).distinct()
        over_budget_ids = [
            project_id
            for project_id in self.session.scalars(statement).all()
            if budget.get_spent_fraction(self.session, self.services.settings, project_id) >= 1
        ]
        return Message.channel_id.not_in(select(Channel.id).where(Channel.project_id.in_(over_budget_ids)))
