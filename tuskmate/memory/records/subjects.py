"""A lexicon of decision subjects, which relates "We store orders in MySQL" to "改用 Postgres"."""

import tomllib
from collections import defaultdict
from collections.abc import Collection
from functools import cache
from importlib.resources import files

from sqlalchemy import ColumnElement, select

from tuskmate.storage.models.index import RecordPosting
from tuskmate.storage.models.records import Record
from tuskmate.storage.session import Session
from tuskmate.text.normalization import normalize_text
from tuskmate.text.phrase_matcher import PhraseMatcher
from tuskmate.text.tokenization import extract_terms

MAX_CHARACTERS = 300  # the rest of a text is usually the rationale


def find_subjects(text: str, *, max_characters: int | None = MAX_CHARACTERS) -> set[str]:
    phrases = _build_phrase_matcher().find_phrases(normalize_text(text[:max_characters]))
    return {subject for subject, synonyms in load_lexicon().items() if not phrases.isdisjoint(synonyms)}


def find_records_by_subject(
    session: Session,
    subjects: Collection[str],
    *,
    channel_ids: Collection[int],
    condition: ColumnElement[bool],
) -> dict[str, set[int]]:
    """Return, for each of `subjects`, the ids of the records whose indexed terms include a synonym of it."""
    terms_by_subject = {
        subject: [extract_terms(synonym) for synonym in load_lexicon()[subject]] for subject in subjects
    }
    query_terms = {term for synonyms in terms_by_subject.values() for synonym in synonyms for term in synonym}
    postings = select(RecordPosting.term, RecordPosting.item_id).where(
        RecordPosting.term.in_(query_terms),
        RecordPosting.channel_id.in_(channel_ids),
        select(Record.id).where(Record.id == RecordPosting.item_id, condition).exists(),
    )
    ids_by_term: dict[str, set[int]] = defaultdict(set)
    for term, record_id in session.execute(postings):
        ids_by_term[term].add(record_id)
    return {
        subject: set().union(
            *(set.intersection(*(ids_by_term[term] for term in synonym)) for synonym in synonyms)
        )
        for subject, synonyms in terms_by_subject.items()
    }


@cache
def load_lexicon() -> dict[str, frozenset[str]]:
    entries = tomllib.loads((files(__package__) / "subjects.toml").read_text(encoding="utf-8"))
    return {subject: frozenset(synonyms.split(", ")) for subject, synonyms in entries.items()}


@cache
def _build_phrase_matcher() -> PhraseMatcher:
    return PhraseMatcher(frozenset().union(*load_lexicon().values()))
