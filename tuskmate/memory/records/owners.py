"""Owner records. Subjects are compared by their terms, in either language, and by their aliases."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from tuskmate.memory import access
from tuskmate.memory.access import AccessScope, Principal
from tuskmate.memory.records import entities, queries
from tuskmate.memory.records.conflicts import MAX_OFFERS, Comparison, ConflictCandidate
from tuskmate.storage.models.directory import Person
from tuskmate.storage.models.records import Kind, Record, Status
from tuskmate.storage.session import Session
from tuskmate.text import glossary
from tuskmate.text.normalization import normalize_text
from tuskmate.text.tokenization import extract_terms

TermSet = frozenset[str]
_GENERIC_TERM = re.compile(
    r"\b(?:modules?|services?|systems?|components?|area|stuff|now)\b|模块|服务(?![端器])|系统|的"
)


def find_owner_records(session: Session, scope: AccessScope, subject: str) -> list[Record]:
    """Return the owner records of `subject`, or else of its parts: confirmed first, then newest first."""
    term_sets = _build_term_sets(session, scope, subject)
    owner_records = queries.list_records(session, scope, kinds=[Kind.OWNER])
    matches = _filter_by_subject(owner_records, term_sets, TermSet.__eq__) or _filter_by_subject(
        owner_records, term_sets, TermSet.issubset
    )
    return sorted(matches, key=lambda record: record.status == Status.PROPOSED)


def compare_ownership(
    session: Session, principal: Principal, subject: str, owner: Person | None
) -> Comparison:
    """Return a restatement if `owner` is the latest owner of `subject`, else the other owners' records."""
    term_sets = _build_term_sets(session, principal.scope, subject)
    owner_records = queries.list_records(session, principal.scope, kinds=[Kind.OWNER])
    latest_record = next(iter(_filter_by_subject(owner_records, term_sets, TermSet.__eq__)), None)
    if (
        latest_record
        and owner
        and latest_record.assignee is owner
        and access.covers_audience(session, latest_record.channel, principal.get_audience())
    ):
        return Comparison(restates=latest_record)
    overlapping_records = _filter_by_subject(
        owner_records,
        term_sets,
        lambda query_terms, record_terms: query_terms <= record_terms or record_terms <= query_terms,
    )
    return Comparison(
        candidates=tuple(
            ConflictCandidate(record) for record in overlapping_records if record.assignee is not owner
        )[:MAX_OFFERS]
    )


def has_same_subject(record: Record, other_record: Record) -> bool:
    return _extract_subject_terms(record.subject) == _extract_subject_terms(other_record.subject)


def _build_term_sets(session: Session, scope: AccessScope, subject: str) -> set[TermSet]:
    aliases = entities.find_aliases(session, scope, subject)
    variants = [
        normalize_text(subject).replace(name, f" {alias} ") for name in aliases for alias in aliases[name]
    ]
    return set(filter(None, map(_extract_subject_terms, [subject, *variants])))


def _filter_by_subject(
    owner_records: Sequence[Record], term_sets: set[TermSet], predicate: Callable[[TermSet, TermSet], bool]
) -> list[Record]:
    return [
        record
        for record in owner_records
        if (record_terms := _extract_subject_terms(record.subject))
        and any(predicate(query_terms, record_terms) for query_terms in term_sets)
    ]


@lru_cache(maxsize=5000)
def _extract_subject_terms(subject: str) -> TermSet:
    return frozenset(extract_terms(glossary.translate_terms(_GENERIC_TERM.sub(" ", normalize_text(subject)))))
