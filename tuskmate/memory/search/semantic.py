"""Int8 vector serialization for SQL, query embeddings and exact nearest-neighbor search."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from sqlalchemy import Select

from tuskmate.inference.embeddings import Embedder
from tuskmate.inference.local_models import EncoderUnavailableError
from tuskmate.storage.session import Session
from tuskmate.storage.vector_store import Vectors

FULL_COVERAGE_SIMILARITY = 0.75  # typical for a text that contains every query term

# The mean of each group is a language bias, which makes any two short Chinese texts similar.
_UNRELATED_PHRASES = (
    "天气预报, 苹果派, 足球比赛, 古典音乐, 山间小路, 红色雨伞, 数学作业, 海边日落, "
    "周末聚餐, 火车站, 好的收到, 搬家, 钢琴课, 绿茶, 修理水管, 历史小说",
    "weather forecast, apple pie, football match, classical music, mountain path, red umbrella, "
    "maths homework, sunset at sea, weekend dinner, railway station, okay got it, moving house, "
    "piano lesson, green tea, fixing the pipes, historical novel",
)


def pack_vector(vector: Vectors) -> bytes:
    return bytes(np.rint(vector * 127 / (np.abs(vector).max() or 1)).astype(np.int8).data)


def unpack_vectors(packed: Sequence[bytes | None], *, dimensions: int) -> Vectors:
    """Return unit rows for `packed`, with a row of zeros for each missing vector."""
    zero_vector = bytes(dimensions)
    buffer = b"".join(blob if blob and len(blob) == dimensions else zero_vector for blob in packed)
    return normalize_rows(np.frombuffer(buffer, np.int8).reshape(-1, dimensions).astype(np.float32))


def normalize_rows(rows: Vectors) -> Vectors:
    unit_rows: Vectors = rows / (np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None] + 1e-6)
    return unit_rows


@dataclass(frozen=True)
class QueryEmbedding:
    """A query's unit vector, without its components along `background`."""

    direction: Vectors
    background: Vectors  # the orthonormal directions that unrelated texts share

    def unpack_vectors(self, packed: Sequence[bytes | None]) -> Vectors:
        """Unpack `packed` and project out `background`, for comparison with `direction`."""
        return _remove_background(self.background, unpack_vectors(packed, dimensions=len(self.direction)))


def embed_query(embedder: Embedder, query: str) -> QueryEmbedding | None:
    try:
        background = _compute_background(embedder)
        return QueryEmbedding(_remove_background(background, embedder.embed_texts([query]))[0], background)
    except EncoderUnavailableError:
        return None


def _remove_background(background: Vectors, rows: Vectors) -> Vectors:
    """Project `background` out of `rows`, so that unrelated texts have a cosine similarity near 0."""
    return normalize_rows(rows - rows @ background.T @ background)


@lru_cache(maxsize=4)
def _compute_background(embedder: Embedder) -> Vectors:
    means = np.array(
        [embedder.embed_texts(phrases.split(", ")).mean(axis=0) for phrases in _UNRELATED_PHRASES]
    )
    return np.linalg.qr(means.T).Q.T.astype(np.float32)


def find_nearest(
    session: Session, ids_and_vectors: Select[Any, Any], vector: Vectors, *, limit: int
) -> list[int]:
    """Return the `limit` ids nearest to `vector`, by an exact scan of about 3 ms per 1,000 rows."""
    rows = session.connection().execute(ids_and_vectors).all()
    similarities = unpack_vectors([row[1] for row in rows], dimensions=len(vector)) @ vector
    return [rows[index][0] for index in np.argsort(-similarities, kind="stable")[:limit]]
