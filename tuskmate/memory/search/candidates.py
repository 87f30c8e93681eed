"""Candidate retrieval: the top keyword and vector matches (seeds), and their neighboring messages."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Select, and_, func, select, tuple_
from sqlalchemy.orm import aliased

from tuskmate.memory.search import semantic, vector_search
from tuskmate.memory.search.keywords import Keywords
from tuskmate.memory.search.question import Question
from tuskmate.services import Services
from tuskmate.storage.database import build_in_clause
from tuskmate.storage.models.index import MessageEmbedding, MessagePosting
from tuskmate.storage.models.messages import Message
from tuskmate.storage.session import Session
from tuskmate.storage.vector_store import VectorStoreUnavailableError

MIN_SEEDS = 30
MAX_SEEDS = 500
NEIGHBOR_COUNT = 3  # on each side of a seed
# Up to this many messages, an exact scan is as fast as a Chroma query.
MAX_EXACT_SCAN_ROWS = 4_000
MAX_FILTERED_SCAN_ROWS = 1_000  # among the messages that match the speaker and period filters
# An event is often reported some days after it occurred.
REPORTING_DELAY = timedelta(days=7)
_MAX_TEXT_CHARACTERS = 1_000  # only the surface features read the text


class Candidate(NamedTuple):
    id: int
    channel_id: int
    external_id: str
    thread: str | None
    author_id: int | None
    sent_at: datetime
    text: str
    vector: bytes | None
    tokens: bytes | None


@dataclass(frozen=True)
class Candidates:
    rows: Sequence[Candidate]  # oldest first
    adjacent_ids: Collection[tuple[int, int]]  # (message id, next message id)
    keyword_only: bool  # the embedder or Chroma was unavailable


def retrieve_candidates(
    session: Session,
    services: Services,
    question: Question,
    keywords: Keywords,
    query_embedding: semantic.QueryEmbedding | None,
    *,
    hit_count: int,
    exclude: Collection[int],
) -> Candidates:
    seed_count = min(max(MIN_SEEDS, hit_count) + len(exclude), MAX_SEEDS)
    embedding_model, channel_ids = services.embedder.name, keywords.channel_ids
    in_scope = and_(Message.channel_id.in_(channel_ids), Message.searchable)
    seed_ids = keywords.find_top_items(session, limit=seed_count)
    keyword_only = query_embedding is None
    filters = _build_filters(question)
    if filters:
        item_filter = select(Message.id).where(Message.id == MessagePosting.item_id, *filters)
        seed_ids += keywords.find_top_items(session, limit=seed_count, item_filter=item_filter)
    if query_embedding:
        vector = query_embedding.direction
        vectors = select(Message.id, MessageEmbedding.vector).where(in_scope)
        vectors = vectors.join(MessageEmbedding, _build_embedding_join(embedding_model))
        if filters:
            filtered_vectors = vectors.where(*filters).limit(MAX_FILTERED_SCAN_ROWS)
            seed_ids += semantic.find_nearest(session, filtered_vectors, vector, limit=seed_count)
        if keywords.item_count <= MAX_EXACT_SCAN_ROWS:
            seed_ids += semantic.find_nearest(session, vectors, vector, limit=seed_count)
        else:
            try:
                seed_ids += vector_search.find_nearest(
                    session, services, vector, channel_ids=channel_ids, limit=seed_count
                )
            except VectorStoreUnavailableError:
                keyword_only = True
    sequences = _load_neighbor_sequences(session, set(seed_ids) - set(exclude), channel_ids)
    message_ids = {message_id for sequence in sequences for message_id in sequence} - set(exclude)
    return Candidates(
        _load_candidates(session, message_ids, embedding_model),
        {pair for sequence in sequences for pair in pairwise(sequence)},
        keyword_only,
    )


def _build_filters(question: Question) -> list[ColumnElement[bool]]:
    conditions: list[ColumnElement[bool]] = []
    if question.speaker_ids:
        conditions.append(Message.author_id.in_(question.speaker_ids))
    if question.period:
        conditions.append(
            Message.sent_at.between(question.period.start, question.period.end + REPORTING_DELAY)
        )
    return conditions


def _build_embedding_join(embedding_model: str) -> ColumnElement[bool]:
    return and_(MessageEmbedding.item_id == Message.id, MessageEmbedding.model == embedding_model)


def _load_neighbor_sequences(
    session: Session, seed_ids: Collection[int], channel_ids: Collection[int]
) -> list[list[int]]:
    """Return chronological id sequences around `seed_ids`. Seeds outside `channel_ids` are dropped here."""
    sequences = []
    for in_thread in (False, True):
        for channel_id, searchable, root_id, first_reply_id, *window_ids in session.connection().execute(
            _select_neighbors(in_thread), {"seeds": list(seed_ids)}
        ):
            if channel_id in channel_ids and searchable:
                sequence = [message_id for message_id in window_ids if message_id]
                sequences.append([root_id, *sequence] if root_id and not window_ids[0] else sequence)
                sequences += [[window_ids[NEIGHBOR_COUNT], first_reply_id]] if first_reply_id else []
                sequences += [[root_id]] if root_id else []
    return sequences


@cache
def _select_neighbors(in_thread: bool) -> Select[*tuple[Any, ...]]:
    neighbor = aliased(Message)
    in_channel = (
        select(neighbor.id).where(neighbor.channel_id == Message.channel_id, neighbor.searchable).limit(1)
    )
    same_stream = in_channel.where(
        neighbor.thread == Message.thread if in_thread else neighbor.thread.is_(None)
    )
    neighbor_key, seed_key = tuple_(neighbor.sent_at, neighbor.id), tuple_(Message.sent_at, Message.id)
    preceding = same_stream.where(neighbor_key < seed_key).order_by(
        neighbor.sent_at.desc(), neighbor.id.desc()
    )
    following = same_stream.where(neighbor_key > seed_key).order_by(neighbor.sent_at, neighbor.id)
    return select(
        Message.channel_id,
        Message.searchable,
        in_channel.where(neighbor.external_id == Message.thread).scalar_subquery(),
        in_channel.where(neighbor.thread == Message.external_id)
        .order_by(neighbor.sent_at, neighbor.id)
        .scalar_subquery(),
        *(preceding.offset(offset).scalar_subquery() for offset in reversed(range(NEIGHBOR_COUNT))),
        Message.id,
        *(following.offset(offset).scalar_subquery() for offset in range(NEIGHBOR_COUNT)),
    ).where(build_in_clause(Message.id, "seeds"), Message.thread.is_not(None) == in_thread)


def _load_candidates(session: Session, message_ids: Collection[int], embedding_model: str) -> list[Candidate]:
    statement = select(
        Message.id,
        Message.channel_id,
        Message.external_id,
        Message.thread,
        Message.author_id,
        Message.sent_at,
        func.substr(Message.text, 1, _MAX_TEXT_CHARACTERS),
        MessageEmbedding.vector,
        MessageEmbedding.tokens,
    ).outerjoin(MessageEmbedding, _build_embedding_join(embedding_model))
    rows = session.connection().execute(statement.where(build_in_clause(Message.id, message_ids))).all()
    return sorted(map(Candidate._make, rows), key=lambda row: (row.sent_at, row.id))
