"""A linear classifier that predicts each message's label and importance."""

from tuskmate.inference.classifier.labels import Classification, Label
from tuskmate.inference.classifier.model import classify_texts, classify_with_embedder

__all__ = ["Classification", "Label", "classify_texts", "classify_with_embedder"]
