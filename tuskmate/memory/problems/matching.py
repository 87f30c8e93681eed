"""Matches a report to a problem. Similarity finds candidates; rules, the LLM or the reporter decide."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pydantic import BaseModel

from tuskmate.inference.local_models import EncoderUnavailableError
from tuskmate.llm.budgeted_llm import BudgetedLLM
from tuskmate.memory import freshness
from tuskmate.memory.problems.dictionary import MAX_CHARACTERS, ProblemFeatures, extract_features
from tuskmate.memory.problems.views import ProblemView
from tuskmate.memory.records.similarity import is_same_text
from tuskmate.services import Services
from tuskmate.text.normalization import truncate_text

# Cosine similarity and term overlap each add up to 1 to a score. Measured by benchmarks/problems.py.
MIN_CANDIDATE_SCORE = 0.25
MIN_CONFIRMATION_SCORE = 0.38
DIFFERENT_COMPONENT_FACTOR = 0.5  # scales the cosine similarity of texts that name different components
MAX_EMBEDDED_TEXTS = 20
MAX_DESCRIPTIONS = 3  # per problem
MAX_LLM_CANDIDATES = 3
# From this report count, a wrong merge causes an escalation, so a certain match has stricter conditions.
STRICT_REPORT_COUNT = 3
MIN_CONFIDENCE = 0.7
MIN_STRICT_CONFIDENCE = 0.85
_EQUIVALENT_SYMPTOMS = {frozenset({"down"}), frozenset({"failing"})}

PROMPT = """Is `report` the same problem as one of `problems`, in whatever words or language?
The same problem is the same failure of the same thing in the same environment, which one fix would end.
Login is not payment, and staging is not production.
Give that problem's `number`, or null if there is none, and your `confidence` in that answer from 0 to 1."""


class SameProblem(BaseModel):
    number: int | None
    confidence: float


@dataclass(frozen=True)
class Match:
    view: ProblemView
    score: float
    is_certain: bool

    @property
    def is_probable(self) -> bool:
        return self.is_certain or self.score >= MIN_CONFIRMATION_SCORE


@dataclass(frozen=True)
class Similarity:
    score: float
    extra_term_count: float  # terms in only one of the texts; infinite unless all other features agree

    def is_certain(self, report_count: int) -> bool:
        return self.extra_term_count <= (2 if report_count < STRICT_REPORT_COUNT else 1)


def compare_texts(services: Services, text: str, candidates: Sequence[str]) -> dict[str, Similarity]:
    """Compare `text` with the `candidates` of highest term overlap, except those of another environment."""
    features = extract_features(services.settings, text)
    candidate_features = {
        candidate: extract_features(services.settings, candidate) for candidate in candidates
    }
    overlaps = {
        candidate: _compute_term_overlap(features, other_features)
        for candidate, other_features in candidate_features.items()
        if not features.has_different_environment(other_features)
    }
    top_candidates = sorted(overlaps, key=lambda candidate: -overlaps[candidate])[:MAX_EMBEDDED_TEXTS]
    cosines = _compute_cosine_similarities(services, text, top_candidates)
    similarities = {}
    for candidate, cosine in zip(top_candidates, cosines, strict=True):
        other_features, overlap = candidate_features[candidate], overlaps[candidate]
        score = overlap + (overlap if cosine is None else cosine)
        if features.has_different_component(other_features):
            score = DIFFERENT_COMPONENT_FACTOR * (cosine or 0)
        extra_term_count = (
            0 if is_same_text(text, candidate) else _count_extra_terms(features, other_features)
        )
        similarities[candidate] = Similarity(score, extra_term_count)
    return similarities


def find_candidates(services: Services, text: str, views: Sequence[ProblemView]) -> list[Match]:
    """Return the `views` that `text` may report: certain matches first, then by descending score."""
    features = extract_features(services.settings, text)
    similarity_by_text = compare_texts(
        services, text, [description for view in views for description in _list_descriptions(view)]
    )
    matches = []
    for view in views:
        descriptions = _list_descriptions(view)
        similarities = list(filter(None, map(similarity_by_text.get, descriptions)))
        view_features = (extract_features(services.settings, description) for description in descriptions)
        if similarities and not any(map(features.has_different_environment, view_features)):
            is_certain = any(similarity.is_certain(len(view.reports)) for similarity in similarities)
            matches.append(Match(view, max(similarity.score for similarity in similarities), is_certain))
    candidates = [match for match in matches if match.is_certain or match.score >= MIN_CANDIDATE_SCORE]
    return sorted(candidates, key=lambda match: (not match.is_certain, -match.score))


def select_best_match(text: str, matches: Sequence[Match], llm: BudgetedLLM | None = None) -> Match | None:
    """Return None if `text` reports a new problem. An uncertain match needs the reporter's confirmation."""
    rule_match = next((match for match in matches if match.is_probable), None)
    if not (llm and matches) or any(
        is_same_text(text, description) for description in _list_descriptions(matches[0].view)
    ):
        return rule_match
    candidates = dict(enumerate(matches[:MAX_LLM_CANDIDATES], 1))
    problems = [
        {
            "number": number,
            "reports": [truncate_text(report, 200) for report in _list_descriptions(match.view)],
        }
        for number, match in candidates.items()
    ]
    freshness.require_verified_sources(
        llm.call_context.session,
        [message for match in candidates.values() for message in match.view.descriptions],
    )
    response = llm.request_completion(
        PROMPT, {"report": truncate_text(text, 400), "problems": problems}, SameProblem
    )
    if response is None or response.number not in (None, *candidates) or not 0 <= response.confidence <= 1:
        return rule_match
    if response.number is None:
        if response.confidence >= MIN_CONFIDENCE or rule_match is None:
            return None
        return replace(rule_match, is_certain=False)
    match = candidates[response.number]
    threshold = MIN_CONFIDENCE if len(match.view.reports) < STRICT_REPORT_COUNT else MIN_STRICT_CONFIDENCE
    return replace(match, is_certain=response.confidence >= threshold)


def _list_descriptions(view: ProblemView) -> list[str]:
    return list(dict.fromkeys(message.text for message in view.descriptions))[:MAX_DESCRIPTIONS]


def _compute_cosine_similarities(
    services: Services, text: str, candidates: Sequence[str]
) -> Sequence[float | None]:
    """Return None for each of `candidates` if the embedding model is unavailable."""
    if not candidates:
        return []
    try:
        text_vector, *vectors = services.embedder.embed_texts(
            [input_text[:MAX_CHARACTERS] for input_text in (text, *candidates)]
        )
    except EncoderUnavailableError:
        return [None] * len(candidates)
    return [float(text_vector @ vector) for vector in vectors]


def _compute_term_overlap(first: ProblemFeatures, second: ProblemFeatures) -> float:
    first_weights, second_weights = _compute_term_weights(first), _compute_term_weights(second)
    shared_weight = sum(weight for term, weight in first_weights.items() if term in second_weights)
    return shared_weight / (math.sqrt(sum(first_weights.values()) * sum(second_weights.values())) or 1)


def _compute_term_weights(features: ProblemFeatures) -> dict[str, float]:
    """Weight components highest. Chinese bigrams overlap, so each has half the weight of a word."""
    return {
        **{term: 1 if term.isascii() else 0.5 for term in features.other_terms},
        **dict.fromkeys(features.symptoms, 0.3),
        **dict.fromkeys(features.environments | features.platforms, 1),
        **dict.fromkeys(features.specific_symptoms, 1.5),
        **dict.fromkeys(features.components, 3),
    }


def _count_extra_terms(first: ProblemFeatures, second: ProblemFeatures) -> float:
    """Return infinity if a feature differs, or if each has a term of its own: "PDF export", "CSV export"."""
    is_comparable = (
        (first.environments, first.platforms) == (second.environments, second.platforms)
        and first.components == second.components
        and (first.symptoms == second.symptoms or {first.symptoms, second.symptoms} == _EQUIVALENT_SYMPTOMS)
        and (first.other_terms <= second.other_terms or second.other_terms <= first.other_terms)
        and (first.components or (first.other_terms and first.other_terms == second.other_terms))
    )
    return len(first.other_terms ^ second.other_terms) if is_comparable else math.inf
