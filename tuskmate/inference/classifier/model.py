"""Logistic regression over n-grams and the embedding, applied with NumPy alone."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tuskmate.inference.classifier.features import BUCKETS, hash_ngrams
from tuskmate.inference.classifier.labels import RECORD_LABELS, Classification, Label
from tuskmate.inference.embeddings import Embedder
from tuskmate.inference.local_models import EncoderUnavailableError
from tuskmate.storage.vector_store import Vectors

WEIGHTS_PATH = Path(__file__).with_name("weights.npz")

PROPOSAL_THRESHOLD = 0.6
# Many ordinary messages state facts that do not justify a proposal.
FACT_THRESHOLD = 0.9

FloatArray = NDArray[np.float32]


@dataclass(frozen=True)
class Classifier:
    """Two weight matrices: a column per label; rows for buckets, embedding dimensions (if any) and bias."""

    with_vectors: FloatArray
    without_vectors: FloatArray
    embedding_model: str
    fingerprint: str
    """The hash of the training examples and their features."""

    def classify_texts(self, texts: Sequence[str], vectors: Vectors | None) -> list[Classification]:
        if not texts:
            return []
        head = self.without_vectors if vectors is None else self.with_vectors
        logits = np.array(
            [head[buckets].sum(axis=0) / len(buckets) ** 0.5 for buckets in map(hash_ngrams, texts)]
        )
        logits += head[-1]
        if vectors is not None:
            weights = head[BUCKETS:-1]
            if vectors.shape != (len(texts), len(weights)):
                raise ValueError(f"Expected one vector of {self.embedding_model} for each text.")
            logits += vectors @ weights
        exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
        probabilities = exponentials / exponentials.sum(axis=1, keepdims=True)
        return [_build_classification(dict(zip(Label, row, strict=True))) for row in probabilities.tolist()]


def classify_texts(texts: Sequence[str], vectors: Vectors | None) -> list[Classification]:
    """Classify `texts`. `vectors` come from the default embedding model; with None, only n-grams are used."""
    return load_classifier().classify_texts(texts, vectors)


def classify_with_embedder(embedder: Embedder, texts: Sequence[str]) -> list[Classification]:
    """Classify `texts`, with vectors only if `embedder` is the fitted embedding model and is available."""
    vectors = None
    if texts and embedder.name == load_classifier().embedding_model:
        with suppress(EncoderUnavailableError):
            vectors = embedder.embed_texts(texts)
    return classify_texts(texts, vectors)


@cache
def load_classifier() -> Classifier:
    with np.load(WEIGHTS_PATH) as archive:
        return Classifier(
            with_vectors=archive["with_vectors"].astype(np.float32),
            without_vectors=archive["without_vectors"].astype(np.float32),
            embedding_model=str(archive["embedding_model"]),
            fingerprint=str(archive["fingerprint"]),
        )


def _build_classification(probabilities: dict[Label, float]) -> Classification:
    label = max(probabilities, key=probabilities.__getitem__)
    record_label = max(RECORD_LABELS, key=probabilities.__getitem__)
    threshold = FACT_THRESHOLD if record_label is Label.FACT else PROPOSAL_THRESHOLD
    return Classification(
        probabilities=probabilities,
        label=label,
        confidence=probabilities[label],
        importance=min(1.0, sum(probabilities[candidate] for candidate in RECORD_LABELS)),
        proposal=record_label if probabilities[record_label] >= threshold else None,
    )
