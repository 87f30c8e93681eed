"""Late-interaction token matching, which retains detail that a pooled message vector loses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tuskmate.inference.embeddings import Embedder
from tuskmate.inference.local_models import EncoderUnavailableError
from tuskmate.memory.query_analysis import extract_subject
from tuskmate.memory.search.semantic import normalize_rows
from tuskmate.storage.vector_store import Vectors

_MAX_QUERY_TOKENS = 40
_BATCH_SIZE = 16  # this many unpacked texts fit in the CPU cache


@dataclass(frozen=True)
class QueryTokens:
    vectors: Vectors
    weights: Vectors  # normalized IDF of each token

    @classmethod
    def from_query(cls, embedder: Embedder, query: str) -> Self | None:
        """Encode `query`, and also its subject alone, because token embeddings depend on their context."""
        variants = list(dict.fromkeys([query, extract_subject(query) or query]))
        try:
            outputs = embedder.encode_texts(variants) if embedder.has_token_embeddings else []
        except EncoderUnavailableError:
            return None
        if not (non_empty_outputs := [output for output in outputs if len(output.tokens)]):
            return None
        vectors = np.concatenate(
            [_reduce_context(output.tokens[:_MAX_QUERY_TOKENS]) for output in non_empty_outputs]
        )
        idf_weights = np.concatenate([output.idf_weights[:_MAX_QUERY_TOKENS] for output in non_empty_outputs])
        return cls(vectors, idf_weights / idf_weights.sum())

    def compute_matches(self, packed_texts: Sequence[bytes | None]) -> tuple[Vectors, Vectors]:
        """Return the (text, query token) matrix of maximum cosine similarities, and the token counts."""
        dimensions = self.vectors.shape[1]
        bytes_per_token, query_matrix = -(-dimensions // 8), self.vectors.T / math.sqrt(dimensions)
        blobs = [
            blob if blob and len(blob) % bytes_per_token == 0 else bytes(bytes_per_token)
            for blob in packed_texts
        ]
        token_counts = np.array([len(blob) // bytes_per_token for blob in blobs])

        def compute_batch_maxima(batch: slice) -> Vectors:
            packed_bits = np.frombuffer(b"".join(blobs[batch]), np.uint8).reshape(-1, bytes_per_token)
            products = np.unpackbits(packed_bits, 1, dimensions).astype(np.float32) @ query_matrix
            return np.asarray(
                np.maximum.reduceat(products, np.cumsum(token_counts[batch]) - token_counts[batch])
            )

        maxima = [
            compute_batch_maxima(slice(start, start + _BATCH_SIZE))
            for start in range(0, len(blobs), _BATCH_SIZE)
        ]
        return 2 * np.vstack(maxima) - query_matrix.sum(axis=0), token_counts  # maps the bits to -1 and 1


def _reduce_context(tokens: Vectors) -> Vectors:
    """Subtract half of the mean of `tokens`, to reduce the sentence context in each token embedding."""
    return normalize_rows(tokens - tokens.mean(axis=0) / 2)
