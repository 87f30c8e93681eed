"""Retrieval of the active decisions and facts that are relevant to source code."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from tuskmate.memory.access import Principal
from tuskmate.memory.records import queries
from tuskmate.memory.records.subjects import find_subjects
from tuskmate.storage.models.records import Kind, Record, Status
from tuskmate.storage.session import Session
from tuskmate.text.glossary import extract_concepts
from tuskmate.text.tokenization import extract_terms

_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
# A technical name: capitalized inside a sentence, an identifier, in backticks, or next to Chinese text.
_NAME = re.compile(
    r"(?<=[^.!?\s] )[A-Z]\w+|\b\w+[A-Z_]\w*|`[^`]+`"
    r"|(?<=[\u3400-\u9fff]) ?[A-Za-z]\w+|[A-Za-z]\w+ ?(?=[\u3400-\u9fff])",
    re.ASCII,
)


@dataclass(frozen=True)
class DecisionMatch:
    record: Record
    is_relevant: bool  # the code shares a technical name, a subject or several terms with `record`


class DecisionIndex:
    """An in-memory index that scores each record against the code. A diff is too long for a search query."""

    def __init__(self, records: Iterable[Record]) -> None:
        self._terms_by_record = {
            record: _extract_record_terms(_get_full_text(record)) for record in records if record.text
        }
        self._document_frequencies = Counter(
            term for terms in self._terms_by_record.values() for term in terms
        )

    def find_matches(self, code: Iterable[str], *, limit: int) -> list[DecisionMatch]:
        """Return records by score, then newest first. Irrelevant ones are included for an LLM to judge."""
        text = "\n".join(code)
        code_terms = {*extract_terms(text), *extract_terms(_CAMEL_CASE_BOUNDARY.sub(" ", text))}
        ranked_records = sorted(
            self._terms_by_record,
            key=lambda record: -self._compute_score(self._terms_by_record[record], code_terms),
        )
        subjects = find_subjects(" ".join(code_terms), max_characters=None) if ranked_records else set()
        return [
            DecisionMatch(record, self._is_relevant(record, code_terms, subjects))
            for record in ranked_records[:limit]
        ]

    def find_relevant_records(self, code: Iterable[str], *, limit: int) -> list[Record]:
        """Return the relevant records among the best `limit` matches."""
        return [match.record for match in self.find_matches(code, limit=limit) if match.is_relevant]

    def _compute_score(self, terms: set[str], code_terms: set[str]) -> float:
        idf_sum = sum(
            math.log(1 + len(self._terms_by_record) / self._document_frequencies[term])
            for term in terms & code_terms
        )
        return idf_sum / math.sqrt(len(terms) or 1)

    def _is_relevant(self, record: Record, code_terms: set[str], subjects: set[str]) -> bool:
        shared_terms = self._terms_by_record[record] & code_terms
        names = extract_terms(" ".join(_NAME.findall(_get_full_text(record))))
        has_same_subject = shared_terms and subjects & find_subjects(record.text)
        return bool(shared_terms.intersection(names) or has_same_subject) or len(shared_terms) >= max(
            2, len(self._terms_by_record[record]) / 3
        )


def load_decision_index(session: Session, principal: Principal) -> DecisionIndex:
    """Index the active decisions and facts in the scope of `principal`."""
    kinds = [Kind.DECISION, Kind.FACT]
    return DecisionIndex(
        queries.list_records(session, principal.scope, kinds=kinds, statuses=[Status.ACTIVE])
    )


def _extract_record_terms(text: str) -> set[str]:
    """Include English translations, since code is in English even if `text` is not."""
    return {*extract_terms(text), *extract_concepts(text)}


def _get_full_text(record: Record) -> str:
    return " ".join([record.text, *record.rejected])
