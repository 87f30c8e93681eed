"""Fit the abstention threshold: python -m benchmarks.fit_confidence EXPORT.zip ... [--write]

Takes the input of `benchmarks.fit_ranking`, for exports that have unanswerable questions, and adds
data/statements.jsonl: model-written projects of ten messages.

Unanswerable questions can often be recognized by their text alone. So each answerable question is also
run with its evidence excluded; that case is reported and not fitted.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from itertools import product
from pathlib import Path
from statistics import mean
from typing import Literal, get_args

import numpy as np
from sklearn.linear_model import LogisticRegression
from sqlalchemy import select

from benchmarks.fitting import (
    ChatMessage,
    FittingEnvironment,
    Sample,
    Weights,
    create_fitting_environment,
    fit_and_report,
    list_channel_ids,
    parse_options,
    write_weights,
)
from benchmarks.installation import read_rows
from benchmarks.recall import Dataset
from tuskmate.core.clock import get_utc_now
from tuskmate.inference.reranker import Reranker
from tuskmate.memory import search
from tuskmate.memory.search import confidence, reranking
from tuskmate.memory.search.weights import apply_weights
from tuskmate.services import Services
from tuskmate.storage.models.messages import Message

STATEMENTS_PATH = Path(__file__).with_name("data") / "statements.jsonl"
TARGET_FALSE_ABSTENTION_RATE = 0.17  # for answerable questions
# Not fitted, as terms cannot separate a paraphrase from a miss: one message must have half the query terms.
KEYWORDS_ONLY_WEIGHTS = {"bias": -0.49, "term_coverage": 1.0}

Kind = Literal["answerable", "unanswerable", "hidden"]


@dataclass(frozen=True)
class ConfidenceSample(Sample):
    kind: Kind
    features: dict[str, float]
    has_full_match: bool


def store_small_projects(environment: FittingEnvironment) -> dict[str, Dataset]:
    """Store projects of ten statements in one language, with questions in both."""
    rows, datasets = read_rows(STATEMENTS_PATH), {}
    for start, language in product(range(0, len(rows), 10), (0, 1)):
        project_rows, name = rows[start : start + 10], f"small-{start}-{language}"
        interval = timedelta(minutes=1 + 10 * start)
        environment.store_chat(
            name,
            [
                ChatMessage(index * interval, "someone", row["statement"][language])
                for index, row in enumerate(project_rows)
            ],
        )
        evidence_by_question = {
            text: {str(index)} for index, row in enumerate(project_rows) for text in row["answerable"]
        }
        unanswerable = [text for row in project_rows for text in row["unanswerable"]]
        datasets[name] = Dataset(
            STATEMENTS_PATH, list(evidence_by_question), list(evidence_by_question.values()), unanswerable
        )
    return datasets


def collect_samples(
    services: Services, reranker: Reranker, datasets: Mapping[str, Dataset]
) -> Iterator[ConfidenceSample]:
    with services.database.begin_transaction() as session:
        for name, dataset in datasets.items():
            channel_ids = list_channel_ids(session, name)
            run_search = partial(
                search.search_messages, session, services, channel_ids=channel_ids, now=get_utc_now()
            )
            messages = select(Message.id).where(Message.channel_id.in_(channel_ids))
            for query, evidence in zip(dataset.questions, dataset.evidence, strict=True):
                evidence_ids = session.scalars(messages.where(Message.external_id.in_(evidence))).all()
                yield _build_sample(name, "answerable", run_search(query), reranker)
                yield _build_sample(name, "hidden", run_search(query, exclude=evidence_ids), reranker)
            yield from (
                _build_sample(name, "unanswerable", run_search(query), reranker)
                for query in dataset.unanswerable
            )


def _build_sample(
    export: str, kind: Kind, result: search.SearchResult, reranker: Reranker
) -> ConfidenceSample:
    assert result.hits and result.comparison, "semantic search must return at least one hit"
    features = confidence.compute_features(
        result.comparison, result.candidate_indexes, reranking.compute_reranker_logits(result, reranker)
    )
    return ConfidenceSample(export, kind, features, confidence.has_full_match(result.comparison))


def fit_weights(samples: Sequence[ConfidenceSample]) -> Weights:
    """Fit with equal weight per dataset family, and for answerable and unanswerable questions."""
    samples = [sample for sample in samples if sample.kind != "hidden"]
    names = [name for name in samples[0].features if name != "bias"]
    feature_matrix = np.array([[sample.features[name] for name in names] for sample in samples], dtype=float)
    is_answerable = np.array([sample.kind == "answerable" for sample in samples])
    sample_counts = Counter((sample.family, sample.kind) for sample in samples)
    sample_weights = np.array(
        [len(samples) / len(sample_counts) / sample_counts[sample.family, sample.kind] for sample in samples]
    )
    standard_deviations = feature_matrix.std(axis=0) + 1e-6
    regression = LogisticRegression(C=0.3, max_iter=1000).fit(
        feature_matrix / standard_deviations, is_answerable, sample_weights
    )
    coefficients = (regression.coef_[0] / standard_deviations).round(2)
    scores = np.where([sample.has_full_match for sample in samples], np.inf, feature_matrix @ coefficients)
    threshold = np.quantile(
        scores[is_answerable],
        TARGET_FALSE_ABSTENTION_RATE,
        weights=sample_weights[is_answerable],
        method="inverted_cdf",
    )
    return {"bias": round(-float(threshold), 2), **dict(zip(names, coefficients.tolist(), strict=True))}


def format_abstention_rates(samples: Sequence[ConfidenceSample], weights: Weights) -> str:
    def compute_abstention_rate(kind: Kind) -> float:
        return mean(
            not (sample.has_full_match or apply_weights(sample.features, weights) > 0)
            for sample in samples
            if sample.kind == kind
        )

    return "refuses " + ", ".join(f"{compute_abstention_rate(kind):.2f} {kind}" for kind in get_args(Kind))


def _drop_reranker_feature(sample: ConfidenceSample) -> ConfidenceSample:
    return replace(
        sample, features={name: value for name, value in sample.features.items() if name != "reranker_logit"}
    )


def main() -> None:
    options = parse_options(__doc__)
    reranker = Reranker()
    reranker.prepare_model()
    with create_fitting_environment() as environment:
        exports = [export for export in options.exports if Dataset.load_for_export(export).unanswerable]
        samples = list(
            collect_samples(
                environment.services,
                reranker,
                environment.import_exports(exports) | store_small_projects(environment),
            )
        )
    reranked_samples = [sample for sample in samples if "reranker_logit" in sample.features]
    weights = {
        "with_reranker": fit_and_report(
            "with_reranker", reranked_samples, fit_weights, format_abstention_rates
        ),
        "with_embeddings": fit_and_report(
            "with_embeddings",
            list(map(_drop_reranker_feature, samples)),
            fit_weights,
            format_abstention_rates,
        ),
        "keywords_only": KEYWORDS_ONLY_WEIGHTS,
    }
    if options.write:
        write_weights("confidence", weights)


if __name__ == "__main__":
    main()
