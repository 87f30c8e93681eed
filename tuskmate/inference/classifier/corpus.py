"""The model-written, model-labelled examples: examples/LANGUAGE/LABEL.txt, one message per line."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tuskmate.inference.classifier.features import hash_ngrams
from tuskmate.inference.classifier.labels import Label

EXAMPLES_DIRECTORY = Path(__file__).with_name("examples")


@dataclass(frozen=True)
class Example:
    text: str
    label: Label
    language: str


def read_examples() -> list[Example]:
    return [
        Example(text=line, label=Label(path.stem), language=path.parent.name)
        for path in sorted(EXAMPLES_DIRECTORY.glob("*/*.txt"))
        for line in path.read_text(encoding="utf-8").splitlines()
        if line.strip()
    ]


def compute_fingerprint(examples: Sequence[Example]) -> str:
    """Return a hash of `examples`, their n-gram features and the order of the labels."""
    rows = [(example.text, example.label.value, hash_ngrams(example.text)) for example in examples]
    return hashlib.sha256(ascii(([label.value for label in Label], rows)).encode()).hexdigest()
