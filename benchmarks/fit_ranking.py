"""Fit the ranking weights: python -m benchmarks.fit_ranking EXPORT.zip [EXPORT.zip ...] [--write]

The exports and their questions have the layout of `benchmarks.recall`, and the practice chats are added.
Figures marked "left out" come from weights fitted without that family of exports, whose names are equal
up to the first hyphen. Run `benchmarks.fit_confidence` next.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import mean

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from benchmarks.fitting import (
    Sample,
    Weights,
    create_fitting_environment,
    fit_and_report,
    list_channel_ids,
    parse_options,
    write_weights,
)
from benchmarks.recall import HIT_COUNT, Dataset
from tuskmate.core.clock import get_utc_now
from tuskmate.inference.embeddings import LocalEmbedder
from tuskmate.memory.search import ranking
from tuskmate.memory.search.comparison import compare_candidates
from tuskmate.memory.search.conversation import CandidateArray
from tuskmate.memory.search.question import parse_question
from tuskmate.memory.search.weights import apply_weights
from tuskmate.services import Services

L2_PENALTY = 0.002
FAMILY_WEIGHTS = {"practice": 1 / 4}  # each practice question occurs four times
FIXED_WEIGHTS = {"phrase_match": 5.0}  # no question has a quoted phrase


@dataclass(frozen=True)
class RankingSample(Sample):
    features: dict[str, CandidateArray]
    relevance: CandidateArray  # each candidate's share of the evidence


def collect_samples(services: Services, datasets: Mapping[str, Dataset]) -> Iterator[RankingSample]:
    with services.database.begin_transaction() as session:
        for name, dataset in datasets.items():
            channel_ids = list_channel_ids(session, name)
            for query, evidence in zip(dataset.questions, dataset.evidence, strict=True):
                question = parse_question(session, query, channel_ids=channel_ids, now=get_utc_now())
                comparison = compare_candidates(session, services, question, hit_count=HIT_COUNT)
                if relevance_flags := [row.external_id in evidence for row in comparison.candidates.rows]:
                    yield RankingSample(
                        name,
                        ranking.compute_features(comparison),
                        np.array(relevance_flags) / (len(evidence) or 1),
                    )


def fit_weights(samples: Sequence[RankingSample]) -> Weights:
    """Minimize the cross-entropy of a softmax over each question's candidates."""
    samples = [sample for sample in samples if sample.relevance.any()]
    names = [name for name in samples[0].features if name not in FIXED_WEIGHTS]
    feature_matrices = [
        np.array([sample.features[name] for name in names], dtype=float) for sample in samples
    ]
    sample_weights = np.array([FAMILY_WEIGHTS.get(sample.family, 1) for sample in samples])
    targets = [
        sample.relevance * weight
        for sample, weight in zip(samples, sample_weights / sample_weights.sum(), strict=True)
    ]

    def compute_loss(weights: CandidateArray) -> tuple[float, CandidateArray]:
        loss, gradient = L2_PENALTY * weights @ weights, 2 * L2_PENALTY * weights
        for feature_matrix, target in zip(feature_matrices, targets, strict=True):
            log_probabilities = log_softmax(weights @ feature_matrix)
            loss -= target @ log_probabilities
            gradient += feature_matrix @ (np.exp(log_probabilities) * target.sum() - target)
        return float(loss), gradient

    coefficients = minimize(compute_loss, np.zeros(len(names)), jac=True, tol=1e-4).x
    return dict(zip(names, coefficients.round(2).tolist(), strict=True)) | FIXED_WEIGHTS


def format_recall(samples: Sequence[RankingSample], weights: Weights) -> str:
    recalls = (
        sample.relevance[np.argsort(-apply_weights(sample.features, weights))[:HIT_COUNT]].sum()
        for sample in samples
    )
    return f"recall {mean(recalls):.3f}"


def main() -> None:
    options = parse_options(__doc__)
    with create_fitting_environment() as environment:
        datasets = environment.import_exports(options.exports)
        services_by_mode = {
            "with_embeddings": environment.services,
            "keywords_only": replace(environment.services, embedder=LocalEmbedder(str(environment.bot.home))),
        }
        weights = {
            mode: fit_and_report(mode, list(collect_samples(services, datasets)), fit_weights, format_recall)
            for mode, services in services_by_mode.items()
        }
    if options.write:
        write_weights("ranking", weights)


if __name__ == "__main__":
    main()
