"""Fit the message classifier to its examples, write its weights, and optionally measure it."""

import json
import re
import time
import zipfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import classification_report, f1_score
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import MultiLabelBinarizer, normalize

from benchmarks.installation import read_rows
from tuskmate.core.settings import DEFAULT_EMBEDDING_MODEL
from tuskmate.inference.classifier import Classification, Label, classify_texts
from tuskmate.inference.classifier.corpus import Example, compute_fingerprint, read_examples
from tuskmate.inference.classifier.features import BUCKETS, hash_ngrams
from tuskmate.inference.classifier.model import WEIGHTS_PATH, Classifier, FloatArray, load_classifier
from tuskmate.inference.embeddings import LocalEmbedder
from tuskmate.storage.vector_store import Vectors

INVERSE_PENALTY = 60
VECTOR_SCALE = 0.5
SCORED_LABELS = [Label.DECISION, Label.TASK, Label.OWNER]


@click.command()
@click.option("--cross-validate", is_flag=True, help="Also score five cross-validation folds.")
@click.option(
    "--data",
    "data_directory",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Also score labelled/messages.jsonl and exports/meetup-2016.zip in this directory.",
)
def main(cross_validate: bool, data_directory: Path | None) -> None:
    """Refit the message classifier. Run this after changing an example or a feature."""
    examples = read_examples()
    vectors = embed_texts([example.text for example in examples])
    save_weights(fit_classifier(examples, vectors))
    language_counts = dict(Counter(example.language for example in examples))
    click.echo(f"Fitted to {language_counts}: {WEIGHTS_PATH.stat().st_size:,} bytes")
    report_speed([example.text for example in examples], vectors)
    if cross_validate:
        report_held_out_scores(examples, vectors)
    if data_directory:
        report_labelled_scores(data_directory / "labelled/messages.jsonl")
        report_false_positives(data_directory / "exports/meetup-2016.zip")


def embed_texts(texts: Sequence[str]) -> Vectors:
    embedder = LocalEmbedder()
    embedder.prepare_model()
    return embedder.embed_texts(texts)


def fit_classifier(examples: Sequence[Example], vectors: Vectors) -> Classifier:
    buckets = MultiLabelBinarizer(classes=range(BUCKETS), sparse_output=True)
    ngram_features = normalize(buckets.fit_transform(hash_ngrams(example.text) for example in examples))
    labels = [list(Label).index(example.label) for example in examples]
    with_vectors = _fit_head(sparse.hstack([ngram_features, vectors * VECTOR_SCALE]), labels)
    with_vectors[BUCKETS:-1] *= VECTOR_SCALE
    return Classifier(
        with_vectors=with_vectors,
        without_vectors=_fit_head(ngram_features, labels),
        embedding_model=DEFAULT_EMBEDDING_MODEL,
        fingerprint=compute_fingerprint(examples),
    )


def _fit_head(features: Any, labels: Sequence[int]) -> FloatArray:
    regression = LogisticRegression(C=INVERSE_PENALTY, solver="newton-cg").fit(features, labels)
    return np.vstack([regression.coef_.T, regression.intercept_]).astype(np.float32)


def save_weights(classifier: Classifier) -> None:
    fields = asdict(classifier)
    arrays = {name: value.astype(np.float16) for name, value in fields.items() if not isinstance(value, str)}
    np.savez_compressed(WEIGHTS_PATH, **fields | arrays)


def report_speed(texts: Sequence[str], vectors: Vectors) -> None:
    start_time = time.process_time()
    classifier = load_classifier()
    load_end_time = time.process_time()
    classifier.classify_texts(texts, vectors)
    rate = len(texts) / (time.process_time() - load_end_time)
    load_ms = 1000 * (load_end_time - start_time)
    click.echo(f"Loads in {load_ms:.0f} ms; {rate:,.0f} messages a CPU second, given vectors")


def report_held_out_scores(examples: Sequence[Example], vectors: Vectors) -> None:
    expected_labels: list[Label] = []
    classifications: dict[str, list[Classification]] = {"with vectors": [], "without vectors": []}
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    for train_indices, test_indices in folds.split(vectors, [example.label for example in examples]):
        classifier = fit_classifier([examples[i] for i in train_indices], vectors[train_indices])
        texts = [examples[i].text for i in test_indices]
        expected_labels += [examples[i].label for i in test_indices]
        classifications["with vectors"] += classifier.classify_texts(texts, vectors[test_indices])
        classifications["without vectors"] += classifier.classify_texts(texts, None)
    for head, head_classifications in classifications.items():
        click.echo(
            f"Held-out examples, {head}: proposals {_format_scores(expected_labels, head_classifications)}"
        )
        click.echo(
            classification_report(
                expected_labels, [classification.label for classification in head_classifications]
            )
        )


def report_labelled_scores(path: Path) -> None:
    rows = read_rows(path)
    for head, classifications in _classify_with_both_heads([row["text"] for row in rows]).items():
        for language in ("en", "zh", None):
            indices = [i for i, row in enumerate(rows) if language in (row["lang"], None)]
            scores = _format_scores([rows[i]["kind"] for i in indices], [classifications[i] for i in indices])
            click.echo(f"{path.name}, {head}, {language or 'both'}: {scores}")


def report_false_positives(path: Path) -> None:
    texts = read_user_messages(path)
    for head, classifications in _classify_with_both_heads(texts).items():
        kinds = Counter(
            classification.proposal.value for classification in classifications if classification.proposal
        )
        rate = 100 * kinds.total() / len(texts)
        click.echo(
            f"{path.name}, {head}: {rate:.2f} proposals per 100 of {len(texts)} messages {dict(kinds)}"
        )


def read_user_messages(export_path: Path) -> list[str]:
    """Return the users' texts in a Slack export. System notices would lower the false positive rate."""
    with zipfile.ZipFile(export_path) as archive:
        day_files = [name for name in archive.namelist() if re.search(r"/\d{4}-\d\d-\d\d\.json$", name)]
        messages = [message for day_file in day_files for message in json.loads(archive.read(day_file))]
    texts = [message["text"] for message in messages if "subtype" not in message]
    return [re.sub(r"<([^|>]*)[^>]*>", r"\1", text.replace("<!", "<@")) for text in texts]


def _classify_with_both_heads(texts: Sequence[str]) -> dict[str, list[Classification]]:
    return {
        "with vectors": classify_texts(texts, embed_texts(texts)),
        "without vectors": classify_texts(texts, None),
    }


def _format_scores(expected_labels: Sequence[str], classifications: Sequence[Classification]) -> str:
    proposed_labels = [classification.proposal or "none" for classification in classifications]
    label_scores = f1_score(expected_labels, proposed_labels, labels=SCORED_LABELS, average=None)
    parts = ", ".join(
        f"{label} {score:.2f}" for label, score in zip(SCORED_LABELS, label_scores, strict=True)
    )
    return f"mean F1 {label_scores.mean():.3f} ({parts})"


if __name__ == "__main__":
    main()
