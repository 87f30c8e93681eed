"""Message search, used by both the search command and question answering."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np
from sqlalchemy import and_, exists, select
from sqlalchemy.orm import joinedload

from tuskmate.memory.search import ranking
from tuskmate.memory.search.comparison import Comparison, compare_candidates
from tuskmate.memory.search.conversation import CandidateArray
from tuskmate.memory.search.question import parse_question
from tuskmate.services import Services
from tuskmate.storage.database import build_in_clause
from tuskmate.storage.models.index import MessageEmbedding
from tuskmate.storage.models.messages import Message, Stage
from tuskmate.storage.session import Session

_WORD = re.compile(r"\w+")
_SELECT_HITS = (
    select(Message)
    .where(build_in_clause(Message.id, "ids"))
    .options(joinedload(Message.author), joinedload(Message.channel))
)


@dataclass(frozen=True)
class Hit:
    message: Message
    score: float


@dataclass(frozen=True)
class SearchResult:
    hits: list[Hit]
    comparison: Comparison | None = None  # None for an empty query
    candidate_indexes: Sequence[int] = ()  # of each hit
    keyword_only: bool = False  # semantic search was unavailable, or some messages are not embedded yet


def search_messages(
    session: Session,
    services: Services,
    query: str,
    *,
    channel_ids: Collection[int],
    now: datetime,
    limit: int = 10,
    exclude: Collection[int] = (),
    aliases: Mapping[str, Sequence[str]] = {},
) -> SearchResult:
    """Rank messages for `query`. Nothing outside `channel_ids` is ranked or counted.

    `aliases` maps a name to its alternative names.
    """
    question = parse_question(session, query, channel_ids=channel_ids, now=now, aliases=aliases)
    if not question.text.strip("?"):
        return SearchResult([])
    comparison = compare_candidates(session, services, question, hit_count=limit, exclude=exclude)
    rows = comparison.candidates.rows
    keyword_only = comparison.candidates.keyword_only or _has_unembedded_messages(
        session, channel_ids, services.embedder.name
    )
    if not rows:
        return SearchResult([], comparison, keyword_only=keyword_only)
    scores = ranking.compute_scores(comparison)
    top_indexes = _select_top_indexes(comparison, scores, limit)
    top_messages = session.scalars(_SELECT_HITS, {"ids": [rows[index].id for index in top_indexes]})
    message_by_id = {message.id: message for message in top_messages}
    hits = [Hit(message_by_id[rows[index].id], float(scores[index])) for index in top_indexes]
    return SearchResult(hits, comparison, top_indexes, keyword_only)


def _has_unembedded_messages(session: Session, channel_ids: Collection[int], embedding_model: str) -> bool:
    """Ignore live messages that await their first indexing, since an active channel always has some."""
    has_vector = exists().where(
        MessageEmbedding.item_id == Message.id, MessageEmbedding.model == embedding_model
    )
    unembedded_ids = select(Message.id).where(
        # `+ 0` keeps the query planner off the channel index.
        build_in_clause(Message.channel_id + 0, channel_ids),
        Message.searchable,
        Message.text != "",
        ~and_(Message.live, Message.stage.in_([Stage.AWAITING_ROUTING, Stage.NEW])),
        ~has_vector,
    )
    # Unlike `IS DISTINCT FROM`, each of these conditions can use the index on `embedded_with`.
    column = Message.embedded_with
    conditions = (column.is_(None), column < embedding_model, column > embedding_model)
    return any(
        session.execute(select(*(unembedded_ids.where(condition).exists() for condition in conditions))).one()
    )


def _select_top_indexes(comparison: Comparison, scores: CandidateArray, limit: int) -> list[int]:
    """Return the indexes of the top `limit` `scores`: newest first on ties, without duplicate texts."""
    index_by_words: dict[tuple[str, ...], int] = {}
    for index in np.argsort(scores, kind="stable")[::-1].tolist():
        if len(index_by_words) == limit:
            break
        index_by_words.setdefault(tuple(_WORD.findall(comparison.texts[index])), index)
    return list(index_by_words.values())
