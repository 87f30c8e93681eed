"""A question with its reference resolved, and the search for its evidence."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from tuskmate.memory import query_analysis
from tuskmate.memory.access import Principal
from tuskmate.memory.answering.evidence import (
    TOP_HIT_COUNT,
    Evidence,
    EvidenceItem,
    find_matching_records,
    gather_evidence,
)
from tuskmate.memory.answering.references import Referent
from tuskmate.services import Services
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.records import Kind, Record
from tuskmate.storage.session import Session
from tuskmate.text.glossary import compute_coverage, extract_concepts
from tuskmate.text.normalization import detect_language

MAX_RELEVANT_FACTS = 2
MAX_QUERY_LENGTH = 2000


@dataclass(frozen=True)
class ResolvedQuery:
    session: Session
    principal: Principal
    services: Services
    now: datetime
    question: str
    referent: Referent | None = None

    @property
    def query(self) -> str:
        """The search text: the subject of `referent`, followed by `question`."""
        if self.referent is None:
            return self.question[:MAX_QUERY_LENGTH]
        question = "" if query_analysis.is_only_ordinal(self.question) else self.question
        return f"{self.referent.subject} {question}"[:MAX_QUERY_LENGTH]

    def select_relevant_facts(self, stated_facts: Sequence[Message]) -> list[Message]:
        """Return the `stated_facts` with the highest coverage of the query terms, if it exceeds 0.5."""
        query_terms = query_analysis.extract_subject_terms(self.query)
        coverages = {fact: compute_coverage(query_terms, fact.text) for fact in stated_facts}
        max_coverage = max(coverages.values(), default=0)
        return [fact for fact in stated_facts if coverages[fact] == max_coverage > 0.5][:MAX_RELEVANT_FACTS]

    def find_evidence(self, stated_facts: Sequence[Message]) -> tuple[ResolvedQuery, Evidence]:
        """Return the final query and its evidence. `referent` is dropped if `question` has a new subject."""
        requested_records = self._find_requested_records()
        known_items: list[EvidenceItem] = [
            *self.select_relevant_facts(stated_facts),
            *requested_records,
            *(self.referent.items if self.referent else []),
        ]
        evidence = gather_evidence(
            self.session,
            self.principal,
            self.services,
            self.query,
            now=self.now,
            known_items=known_items,
            rerank=True,
        )
        is_off_topic = not self._covers_both_subjects(evidence)
        if is_off_topic and not query_analysis.has_anaphora(self.question):
            return replace(self, referent=None).find_evidence(stated_facts)
        if not is_off_topic:
            evidence = _filter_by_kind(evidence, {record.kind for record in requested_records})
        if is_off_topic or self._lacks_requested_decision(evidence):
            evidence = replace(evidence, is_answered=False)
        return self, evidence

    def get_summary_period(self) -> str | None:
        """Return the period text ("" if absent) of a summary request with no subject, otherwise None."""
        if self.referent or Kind.SUMMARY not in query_analysis.detect_requested_kinds(self.question):
            return None
        subject, period = query_analysis.extract_subject_and_period(self.query, self.now)
        return None if subject else period.text if period else ""

    def get_missing_kind(self, evidence: Evidence) -> Kind | None:
        """Return the record kind that `question` requests, if no top item has that kind or label."""
        requested_kinds = [
            kind for kind in query_analysis.detect_requested_kinds(self.question) if kind != Kind.SUMMARY
        ]
        evidence_kinds = {
            item.kind if isinstance(item, Record) else item.label for item in _list_top_items(evidence)
        }
        has_decision = Kind.DECISION in requested_kinds and (
            evidence.current_records or evidence.retired_sources
        )
        return (
            requested_kinds[0]
            if requested_kinds and evidence_kinds.isdisjoint(requested_kinds) and not has_decision
            else None
        )

    def _find_requested_records(self) -> list[Record]:
        """Return the owner or task records that a follow-up such as "who owns that?" requests."""
        kinds = [
            kind
            for kind in query_analysis.detect_requested_kinds(self.question)
            if kind in (Kind.OWNER, Kind.TASK)
        ]
        if self.referent is None or not kinds:
            return []
        subjects = [
            self.referent.subject,
            *(query_analysis.extract_subject(item.text) for item in self.referent.items),
        ]
        referent_records = [
            item for item in self.referent.items if isinstance(item, Record) and item.kind in kinds
        ]
        return referent_records or [
            record
            for subject in dict.fromkeys(filter(None, subjects))
            for record in find_matching_records(
                self.session,
                self.principal.scope,
                self.services,
                subject,
                kinds=kinds,
                coverage_threshold=0.4,
            )
        ]

    def _covers_both_subjects(self, evidence: Evidence) -> bool:
        """Return True unless `question` has its own terms and no top item relates them to `referent`."""
        question_terms = query_analysis.extract_subject_terms(self.question)
        if self.referent is None or not question_terms:
            return True
        referent_concepts, referent_items = extract_concepts(self.referent.subject), self.referent.items
        return any(
            compute_coverage(question_terms, item.text)
            and (item in referent_items or compute_coverage(referent_concepts, item.text))
            for item in _list_top_items(evidence)
        )

    def _lacks_requested_decision(self, evidence: Evidence) -> bool:
        """Return True if `question` is like "did we decide X?" and no decision covers over half of X."""
        if Kind.DECISION not in query_analysis.detect_requested_kinds(
            self.question
        ) or not query_analysis.is_yes_no_question(self.question):
            return False
        query_terms = query_analysis.extract_subject_terms(self.query)
        decisions = [
            item
            for item in _list_top_items(evidence)
            if isinstance(item, Record) or item.label == Kind.DECISION
        ]
        return bool(query_terms) and not any(
            compute_coverage(query_terms, item.text) > 0.5
            or detect_language(item.text) != detect_language(self.question)
            for item in (*decisions, *evidence.retired_sources)
        )


def _filter_by_kind(evidence: Evidence, kinds: set[Kind]) -> Evidence:
    """Keep only the records of `kinds`, if any is current: the rest would repeat the previous answer."""
    records = [record for record in evidence.current_records if record.kind in kinds]
    if not records:
        return evidence
    return Evidence(
        current_records=records,
        conflicts=[conflict for conflict in evidence.conflicts if conflict.newer.kind in kinds],
        history=[record for record in evidence.history if record.kind in kinds],
        is_answered=True,
        keyword_only=evidence.keyword_only,
    )


def _list_top_items(evidence: Evidence) -> list[EvidenceItem]:
    messages = evidence.list_exchanges(evidence.discussion[:TOP_HIT_COUNT])
    return [*evidence.current_records, *evidence.history, *messages]
