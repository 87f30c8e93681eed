"""Keyword and semantic search over records."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import and_, select

from tuskmate.memory.search import semantic
from tuskmate.memory.search.keywords import Keywords
from tuskmate.memory.search.question import normalize_query
from tuskmate.services import Services
from tuskmate.storage.models.index import RecordEmbedding, RecordPosting
from tuskmate.storage.models.records import Kind, Record, Status
from tuskmate.storage.session import Session
from tuskmate.text.normalization import detect_language

# Chosen on benchmarks/data/statements.jsonl.
KEYWORD_WEIGHT = 0.4  # the score that full term coverage adds to the cosine similarity
RELEVANCE_THRESHOLD = 0.47
CROSS_LANGUAGE_COVERAGE = 0.25  # substitutes for term coverage when the languages differ
MIN_KEYWORD_ONLY_COVERAGE = 0.5  # the relevance threshold for a record without a vector


@dataclass(frozen=True)
class RecordHit:
    record: Record
    score: float
    relevant: bool  # passes the relevance threshold, rather than only being the nearest


def search_records(
    session: Session,
    services: Services,
    query: str,
    *,
    channel_ids: Collection[int],
    kinds: Collection[Kind],
    statuses: Collection[Status],
    limit: int = 5,
    aliases: Mapping[str, Sequence[str]] = {},
) -> list[RecordHit]:
    """Return the top `limit` records for `query`. Nothing outside `channel_ids` is ranked or counted."""
    query = normalize_query(query)
    keywords = Keywords.from_query(session, RecordPosting, query, channel_ids=channel_ids, aliases=aliases)
    if not (keywords.item_count and query):
        return []
    query_embedding = semantic.embed_query(services.embedder, query)
    filters = and_(Record.channel_id.in_(channel_ids), Record.kind.in_(kinds), Record.status.in_(statuses))
    embedding_join = and_(
        RecordEmbedding.item_id == Record.id, RecordEmbedding.model == services.embedder.name
    )

    item_filter = select(Record.id).where(Record.id == RecordPosting.item_id, filters)
    record_ids = keywords.find_top_items(session, limit=4 * limit, item_filter=item_filter)
    if query_embedding:
        vectors = (
            select(Record.id, RecordEmbedding.vector).join(RecordEmbedding, embedding_join).where(filters)
        )
        record_ids += semantic.find_nearest(session, vectors, query_embedding.direction, limit=4 * limit)
    statement = select(Record, RecordEmbedding.vector).outerjoin(RecordEmbedding, embedding_join)
    rows = session.execute(
        statement.where(Record.id.in_(record_ids)).order_by(Record.sent_at.desc(), Record.id.desc())
    ).all()

    hits = _score_records(session, rows, query, keywords, query_embedding)
    return sorted(hits, key=lambda hit: -hit.score)[:limit]


def _score_records(
    session: Session,
    rows: Sequence[tuple[Record, bytes]],
    query: str,
    keywords: Keywords,
    query_embedding: semantic.QueryEmbedding | None,
) -> list[RecordHit]:
    matches = keywords.compute_matches(session, [record.id for record, _ in rows])
    idf = keywords.compute_idf(keywords.query_terms)
    keyword_scores = (matches * idf).sum(axis=1) / (idf.sum() or 1)
    language, hits = detect_language(query), []
    for (record, packed_vector), keyword_score, coverage in zip(
        rows, keyword_scores, keywords.compute_coverage(matches), strict=True
    ):
        if query_embedding and packed_vector:
            (similarity,) = query_embedding.unpack_vectors([packed_vector]) @ query_embedding.direction
            overlap = max(coverage, CROSS_LANGUAGE_COVERAGE * (detect_language(record.text) != language))
            is_relevant = similarity + KEYWORD_WEIGHT * overlap > RELEVANCE_THRESHOLD or coverage == 1
        else:
            similarity = semantic.FULL_COVERAGE_SIMILARITY * coverage
            is_relevant = coverage >= MIN_KEYWORD_ONLY_COVERAGE
        hits.append(RecordHit(record, float(similarity + KEYWORD_WEIGHT * keyword_score), bool(is_relevant)))
    return hits
