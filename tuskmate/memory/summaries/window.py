"""A window of messages, with the records that were extracted from it."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Self

from sqlalchemy import ColumnElement, SQLColumnExpression, and_, or_, select, true
from sqlalchemy.orm import selectinload

from tuskmate.core.events import ChannelKind
from tuskmate.memory import messages
from tuskmate.memory.access import AccessScope, Principal
from tuskmate.memory.records import queries
from tuskmate.services import Services
from tuskmate.storage.models.directory import Person
from tuskmate.storage.models.index import MessageEmbedding
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.records import (
    CURRENT_OR_DONE_STATUSES,
    LEDGER_KINDS,
    Record,
    RecordSource,
    Status,
)
from tuskmate.storage.session import Session
from tuskmate.text.tokenization import extract_terms

_MAX_PREFIX_LENGTH = 600  # characters; enough to identify a text's topic
_NON_PROSE = re.compile(r"https?://[!-~]+|\A[!-~]+\Z")  # URLs, and a single word or file name


@dataclass(frozen=True)
class MessageFilter:
    """Selects the messages of `channel_ids` in [`start`, `end`) and in `thread`. None is no restriction."""

    channel_ids: Collection[int]
    start: datetime | None = None
    end: datetime | None = None
    thread: str | None = None

    def restrict_to_scope(self, scope: AccessScope) -> Self:
        return replace(self, channel_ids=scope.channel_ids.intersection(self.channel_ids))

    def build_time_clause(self, column: SQLColumnExpression[datetime]) -> ColumnElement[bool]:
        return and_(column >= self.start if self.start else true(), column < self.end if self.end else true())

    def build_clause(self) -> ColumnElement[bool]:
        in_thread = messages.build_thread_filter(self.thread) if self.thread else true()
        return and_(
            Message.channel_id.in_(self.channel_ids), self.build_time_clause(Message.sent_at), in_thread
        )

    def build_discussion_clause(self) -> ColumnElement[bool]:
        """Like `build_clause`, but exclude erased messages, bots' messages and requests to this bot."""
        has_human_author = Message.author_id.in_(select(Person.id).where(~Person.bot))
        return and_(self.build_clause(), has_human_author, ~Message.addressed, ~Message.erased)


@dataclass(frozen=True)
class SupersededText:
    """The terms of a superseded record, for detecting restatements of it."""

    record: Record
    terms: frozenset[str]
    removed_terms: frozenset[str]  # the terms that its successor lacks

    @classmethod
    def from_record(cls, record: Record, scope: AccessScope) -> Self:
        terms, successor = extract_term_set(record.text), queries.get_latest_successor(record, scope)
        return cls(record, terms, terms if successor is record else terms - extract_term_set(successor.text))

    def is_restated_by(self, terms: frozenset[str]) -> bool:
        shared_terms = terms & self.terms
        min_shared_count = max(2, 0.6 * min(len(terms), len(self.terms)))
        return bool(shared_terms & self.removed_terms) and len(shared_terms) >= min_shared_count


@dataclass(frozen=True)
class MessageWindow:
    messages: Sequence[Message]  # oldest first
    vectors: Sequence[bytes | None]  # one packed vector per message
    records: Sequence[Record]  # of any status, oldest first
    records_by_message_id: dict[int, list[Record]]
    superseded_texts: Sequence[SupersededText]
    superseded_message_ids: Collection[int]  # the sources of superseded records, of any channel
    continued_threads: Collection[str]  # the threads with messages after the window's end

    @cached_property
    def term_sets(self) -> list[frozenset[str]]:
        return [
            extract_term_set(_NON_PROSE.sub(" ", message.text[:_MAX_PREFIX_LENGTH]))
            for message in self.messages
        ]

    def is_outdated(self, text: str, cited_messages: Sequence[Message]) -> bool:
        """Return True if one of `cited_messages` is retired, or `text` restates a superseded record."""
        if any(self.is_retired(message) for message in cited_messages):
            return True
        terms = extract_term_set(text)
        return any(superseded_text.is_restated_by(terms) for superseded_text in self.superseded_texts)

    def is_retired(self, message: Message) -> bool:
        records = self.records_by_message_id.get(message.id, [])
        return message.id in self.superseded_message_ids or any(
            record.status not in CURRENT_OR_DONE_STATUSES for record in records
        )


def get_default_channel_ids(principal: Principal) -> Collection[int]:
    """Return the audience's id. A direct chat has no discussion of its own, so return its whole scope."""
    audience = principal.get_audience()
    return principal.scope.channel_ids if audience.kind == ChannelKind.DIRECT else [audience.id]


def get_last_message_time(
    session: Session, principal: Principal, message_filter: MessageFilter
) -> datetime | None:
    clause = message_filter.restrict_to_scope(principal.scope).build_discussion_clause()
    return session.scalar(select(Message.sent_at).where(clause).order_by(Message.sent_at.desc()).limit(1))


def load_window(
    session: Session,
    scope: AccessScope,
    services: Services,
    message_filter: MessageFilter,
    *conditions: ColumnElement[bool],
) -> MessageWindow:
    message_filter = message_filter.restrict_to_scope(scope)
    has_embedding = and_(
        MessageEmbedding.item_id == Message.id, MessageEmbedding.model == services.embedder.name
    )
    rows = session.execute(
        select(Message, MessageEmbedding.vector)
        .outerjoin(MessageEmbedding, has_embedding)
        .where(message_filter.build_discussion_clause(), *conditions)
        .options(selectinload(Message.author))
        .order_by(Message.sent_at, Message.id)
    ).all()
    records = list_window_records(session, scope, message_filter)
    records_by_id = {record.id: record for record in records}
    records_by_message_id: dict[int, list[Record]] = {}
    sources = select(RecordSource.message_id, RecordSource.record_id).join(RecordSource.message)
    sources = sources.where(message_filter.build_clause())
    for message_id, record_id in session.execute(sources):
        if record_id in records_by_id:
            records_by_message_id.setdefault(message_id, []).append(records_by_id[record_id])
    superseded_sources = sources.where(RecordSource.record.has(status=Status.SUPERSEDED))
    later_filter = replace(message_filter, start=message_filter.end, end=None)
    later_threads = select(Message.thread).where(later_filter.build_discussion_clause()).distinct()
    return MessageWindow(
        messages=[message for message, _ in rows],
        vectors=[vector for _, vector in rows],
        records=records,
        records_by_message_id=records_by_message_id,
        superseded_texts=list_superseded_texts(session, scope),
        superseded_message_ids=set(session.scalars(superseded_sources)),
        continued_threads=set(filter(None, session.scalars(later_threads))) if message_filter.end else (),
    )


def list_window_records(
    session: Session, scope: AccessScope, message_filter: MessageFilter, *, with_details: bool = True
) -> Sequence[Record]:
    """Return the records that were created or restated within `message_filter`, oldest first."""
    sources = select(RecordSource.record_id).join(RecordSource.message).where(message_filter.build_clause())
    has_source = Record.id.in_(sources)
    was_created = and_(
        Record.channel_id.in_(message_filter.channel_ids), message_filter.build_time_clause(Record.sent_at)
    )
    clause = has_source if message_filter.thread else or_(has_source, was_created)
    return queries.list_records(
        session, scope, clause, kinds=LEDGER_KINDS, statuses=tuple(Status), with_details=with_details
    )[::-1]


def list_superseded_texts(session: Session, scope: AccessScope) -> list[SupersededText]:
    records = queries.list_records(session, scope, kinds=LEDGER_KINDS, statuses=[Status.SUPERSEDED])
    return [SupersededText.from_record(record, scope) for record in records]


def extract_term_set(text: str) -> frozenset[str]:
    return frozenset(extract_terms(text[:_MAX_PREFIX_LENGTH]))
