"""Clusters messages by topic, in time linear in their number."""

import math
from collections.abc import Sequence
from zlib import crc32

import numpy as np

from tuskmate.memory.search import semantic
from tuskmate.memory.summaries.window import MessageWindow
from tuskmate.storage.vector_store import Vectors

MAX_TOPICS = 6
_ITERATION_COUNT = 8
_MAX_SEED_CANDIDATES = 200
_NEIGHBOR_THRESHOLD = 0.3  # the cosine similarity from which two messages count as related
_MERGE_THRESHOLD = 0.6  # the cosine similarity above which two centroids are one topic
_MIN_EMBEDDED_FRACTION = 0.8
_TERM_BUCKET_COUNT = 512
_MIN_SENTENCE_TERMS = 8


def build_unit_vectors(window: MessageWindow) -> Vectors:
    """Return one row per message: its embedding or, if too few messages have one, its hashed terms."""
    embeddings = [vector for vector in window.vectors if vector]
    if embeddings and len(embeddings) >= _MIN_EMBEDDED_FRACTION * len(window.vectors):
        return semantic.unpack_vectors(window.vectors, dimensions=len(embeddings[0]))
    vectors = np.zeros((len(window.messages), _TERM_BUCKET_COUNT), np.float32)
    for index, terms in enumerate(window.term_sets):
        vectors[index, [crc32(term.encode()) % _TERM_BUCKET_COUNT for term in terms]] = 1
    return _normalize_rows(vectors)


def cluster_messages(window: MessageWindow, vectors: Vectors, indices: Sequence[int]) -> list[list[int]]:
    """Return `indices` in clusters, largest first. Within a cluster, the most central message is first."""
    candidates = np.array([index for index in indices if len(window.term_sets[index]) > 1], int)
    if not len(candidates):
        return []
    vectors = _add_thread_vectors(vectors[candidates], [window.messages[index].root for index in candidates])
    centroids = _compute_centroids(vectors)
    similarities = vectors @ centroids.T
    labels = similarities.argmax(axis=1)
    # A short message is similar to every centroid, and uninformative.
    length_weights = np.minimum(
        [len(window.term_sets[index]) / _MIN_SENTENCE_TERMS for index in candidates], 1
    )
    ranking = np.argsort(-similarities.max(axis=1) * np.sqrt(length_weights), kind="stable")
    clusters = [candidates[ranking[labels[ranking] == label]].tolist() for label in range(len(centroids))]
    return sorted(filter(None, clusters), key=len, reverse=True)


def _add_thread_vectors(vectors: Vectors, root_ids: list[str]) -> Vectors:
    """Add its thread's mean direction to each of `vectors`, since a reply shares its thread's topic."""
    unique_root_ids, thread_indices = np.unique(root_ids, return_inverse=True)
    if len(unique_root_ids) == 1:
        return vectors
    thread_vectors = np.zeros((len(unique_root_ids), vectors.shape[1]), np.float32)
    for vector, thread_index in zip(vectors, thread_indices, strict=True):
        thread_vectors[thread_index] += vector
    return _normalize_rows(vectors + _normalize_rows(thread_vectors)[thread_indices])


def _compute_centroids(vectors: Vectors) -> Vectors:
    """Run spherical k-means, seeded deterministically with the densest points of an evenly spaced sample."""
    sample = vectors[:: len(vectors) // _MAX_SEED_CANDIDATES + 1]
    affinities = np.maximum(sample @ sample.T - _NEIGHBOR_THRESHOLD, 0)
    coverage = np.zeros(len(sample), np.float32)
    seeds = []
    for _ in range(min(MAX_TOPICS, math.ceil(math.sqrt(len(vectors) / 2)))):
        seeds.append(int(np.maximum(affinities - coverage, 0).sum(axis=1).argmax()))
        coverage = np.maximum(coverage, affinities[seeds[-1]])
    centroids = sample[seeds]
    for _ in range(_ITERATION_COUNT):
        centroids = centroids[~np.triu(centroids @ centroids.T > _MERGE_THRESHOLD, k=1).any(axis=0)]
        assignments = np.eye(len(centroids), dtype=np.float32)[(vectors @ centroids.T).argmax(axis=1)]
        centroids = _normalize_rows(assignments.T @ vectors)
    return centroids


def _normalize_rows(vectors: Vectors) -> Vectors:
    vectors /= np.maximum(np.sqrt(np.einsum("ij,ij->i", vectors, vectors)), 1e-6)[:, None]
    return vectors
