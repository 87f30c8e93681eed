"""Retrieval of the current records that are similar to a text, and detection of exact restatements."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import and_, func, select

from tuskmate.inference.local_models import EncoderUnavailableError
from tuskmate.memory.records.subjects import find_records_by_subject, find_subjects
from tuskmate.memory.search import search_records, semantic
from tuskmate.memory.search.indexing import get_indexed_text
from tuskmate.services import Services
from tuskmate.storage.models.index import RecordEmbedding
from tuskmate.storage.models.records import CURRENT_STATUSES, Kind, Record
from tuskmate.storage.session import Session
from tuskmate.text.normalization import detect_language, normalize_text
from tuskmate.text.tokenization import extract_terms

# The semantic and lexical scores are each at most 1. Measured by benchmarks/supersede.py.
SUBJECT_WEIGHT = 0.7
SUBJECT_FREQUENCY_EXPONENT = 0.25  # a subject with 16 records has half the weight
CROSS_LANGUAGE_BONUS = 0.06  # compensates for the lack of shared terms between languages
MIN_SCORE = 0.25
BASE_CLOSE_THRESHOLD = 0.44  # the score at which a person is asked, with one current record
CLOSE_THRESHOLD_SLOPE = 0.046  # per log(record count), since more records give more false positives

MAX_SEARCH_HITS = 20
MAX_RECORDS_PER_SUBJECT = 10
MAX_UNEMBEDDED_RECORDS = 40  # exceeds what one extraction batch adds before indexing

_UNRELATED_TEXTS = ("Who fixed the invoice export?", "It may snow in the mountains.")
# Spacing and sentence punctuation, but not the marks in "1.5" or "9:30".
_IGNORED_CHARACTERS = re.compile(r"""[\s"'“”‘’。、!;]|[.,:](?!\d)|(?<!\d)[,:]""")
_NUMBER = re.compile(r"\d+(?:\.\d+)*")


@dataclass(frozen=True)
class SimilarRecord:
    record: Record
    score: float
    is_close: bool


def is_same_text(text: str, other_text: str) -> bool:
    """Ignore only case, width, spacing and punctuation, since one changed word can reverse a decision."""
    return _IGNORED_CHARACTERS.sub("", normalize_text(text)) == _IGNORED_CHARACTERS.sub(
        "", normalize_text(other_text)
    )


def has_same_numbers(text: str, other_text: str) -> bool:
    return set(_NUMBER.findall(normalize_text(text))) == set(_NUMBER.findall(normalize_text(other_text)))


def find_similar_records(
    session: Session,
    services: Services,
    text: str,
    *,
    channel_ids: Collection[int],
    kind: Kind,
    before_id: int | None = None,
) -> list[SimilarRecord]:
    """Return the records that score at least `MIN_SCORE`, best first.

    With `before_id`, only records with a lower id are considered.
    """
    is_current = and_(
        Record.channel_id.in_(channel_ids), Record.kind == kind, Record.status.in_(CURRENT_STATUSES)
    )
    if before_id is not None:
        is_current &= Record.id < before_id
    hits = search_records(
        session,
        services,
        text,
        channel_ids=channel_ids,
        kinds=[kind],
        statuses=CURRENT_STATUSES,
        limit=MAX_SEARCH_HITS,
    )
    ids_by_subject = find_records_by_subject(
        session, find_subjects(text), channel_ids=channel_ids, condition=is_current
    )
    unembedded_ids = select(Record.id).where(is_current, Record.embedded_with.is_(None), Record.text != "")
    candidate_ids = {
        *(hit.record.id for hit in hits),
        *(
            record_id
            for record_ids in ids_by_subject.values()
            for record_id in sorted(record_ids)[-MAX_RECORDS_PER_SUBJECT:]
        ),
        *session.scalars(unembedded_ids.order_by(Record.id.desc()).limit(MAX_UNEMBEDDED_RECORDS)),
    }
    records = session.scalars(
        select(Record).where(is_current, Record.id.in_(candidate_ids)).order_by(Record.id.desc())
    ).all()
    semantic_scores = _compute_semantic_scores(session, services, text, records)
    scores = {
        record: semantic_scores.get(record.id, 0)
        + _compute_lexical_score(text, record.text)
        + _compute_subject_score(ids_by_subject, record.text)
        for record in records
    }
    close_threshold = BASE_CLOSE_THRESHOLD + CLOSE_THRESHOLD_SLOPE * math.log(
        session.scalar(select(func.count()).where(is_current)) or 1
    )
    matches = [
        SimilarRecord(record, score, score >= close_threshold)
        for record, score in scores.items()
        if score >= MIN_SCORE
    ]
    return sorted(matches, key=lambda match: -match.score)


def _compute_semantic_scores(
    session: Session, services: Services, text: str, records: Sequence[Record]
) -> dict[int, float]:
    """Return rescaled cosine similarities by record id. Embed the newest records that are not indexed yet."""
    embedder = services.embedder
    statement = select(RecordEmbedding.item_id, RecordEmbedding.vector).where(
        RecordEmbedding.item_id.in_([record.id for record in records]), RecordEmbedding.model == embedder.name
    )
    packed_vectors = dict(session.execute(statement).all())
    unembedded_texts = {
        record.id: get_indexed_text(record) for record in records if record.id not in packed_vectors
    }
    newest_ids = list(unembedded_texts)[:MAX_UNEMBEDDED_RECORDS]
    try:
        query_vector, first_unrelated, second_unrelated, *new_vectors = embedder.embed_texts(
            [text, *_UNRELATED_TEXTS, *(unembedded_texts[record_id] for record_id in newest_ids)]
        )
    except EncoderUnavailableError:
        return {}
    packed_vectors.update(zip(newest_ids, map(semantic.pack_vector, new_vectors), strict=True))
    cosines = (
        semantic.unpack_vectors(list(packed_vectors.values()), dimensions=len(query_vector)) @ query_vector
    )
    # About 0 for the default embedding model, and as much as 0.8 for others.
    baseline = max(float(first_unrelated @ second_unrelated), 0)
    return dict(zip(packed_vectors, ((cosines - baseline) / (1 - baseline or 1)).tolist(), strict=True))


def _compute_subject_score(ids_by_subject: Mapping[str, set[int]], other_text: str) -> float:
    """Score the subjects of `other_text` that are in `ids_by_subject`. Rare subjects weigh more."""
    other_subjects = find_subjects(other_text)
    shared_weight = sum(
        math.pow(len(ids_by_subject[subject]) or 1, -SUBJECT_FREQUENCY_EXPONENT)
        for subject in other_subjects & ids_by_subject.keys()
    )
    return SUBJECT_WEIGHT * shared_weight / (math.sqrt(len(ids_by_subject) * len(other_subjects)) or 1)


def _extract_lexical_terms(text: str) -> set[str]:
    """Exclude numbers, which a replacing decision changes. Include single Chinese characters."""
    terms = {term for term in extract_terms(text) if not term.isdigit()}
    return terms | {character for term in terms if not term.isascii() for character in term}


def _compute_lexical_score(text: str, other_text: str) -> float:
    terms, other_terms = _extract_lexical_terms(text), _extract_lexical_terms(other_text)
    overlap = len(terms & other_terms) / (math.sqrt(len(terms) * len(other_terms)) or 1)
    return overlap + CROSS_LANGUAGE_BONUS * (detect_language(text) != detect_language(other_text))
