"""Nearest-neighbour search in a large scope: through Chroma, or in SQL until the embedded index is loaded."""

from collections.abc import Collection, Iterator
from itertools import batched

import numpy as np
from sqlalchemy import ColumnElement, LargeBinary, SQLColumnExpression, Text, cast, func, select

from tuskmate.memory.search.semantic import unpack_vectors
from tuskmate.services import Services
from tuskmate.storage.database import build_in_clause
from tuskmate.storage.embedded_vector_store import EmbeddedVectorStore, IndexNotLoadedError
from tuskmate.storage.models.index import MessageEmbedding
from tuskmate.storage.models.messages import Message
from tuskmate.storage.session import Session
from tuskmate.storage.vector_loader import read_vector_batches
from tuskmate.storage.vector_store import VectorKey, Vectors

ROWS_PER_QUERY = 2_000


def find_nearest(
    session: Session, services: Services, vector: Vectors, *, channel_ids: Collection[int], limit: int
) -> list[int]:
    """Return the `limit` message ids nearest to `vector`. Raises `VectorStoreUnavailableError`."""
    embedding_model, store = services.embedder.name, services.vector_store
    try:
        return store.find_nearest(embedding_model, vector, channel_ids=channel_ids, limit=limit)
    except IndexNotLoadedError:
        message_ids = scan_vectors(session, services, vector, channel_ids=channel_ids, limit=limit)
        if isinstance(store, EmbeddedVectorStore):
            store.request_load(embedding_model, read_vectors(services, dimensions=len(vector)))
        return message_ids


def read_vectors(services: Services, *, dimensions: int) -> Iterator[tuple[VectorKey, Vectors]]:
    """Yield every stored message vector. It is lazy, so the queries run on the index loader's thread."""
    for keys, packed_vectors in read_vector_batches(
        services.database, services.embedder.name, ROWS_PER_QUERY
    ):
        yield from zip(keys, unpack_vectors(packed_vectors, dimensions=dimensions), strict=True)


def scan_vectors(
    session: Session, services: Services, vector: Vectors, *, channel_ids: Collection[int], limit: int
) -> list[int]:
    """Run an exact search that holds `ROWS_PER_QUERY` vectors in memory at a time.

    SQL concatenates the rows, because the driver would reacquire the GIL for each one.
    """
    scope_ids = select(_join_ids(Message.id)).where(Message.channel_id.in_(channel_ids), Message.searchable)
    concatenate = func.group_concat if services.database.is_embedded else func.string_agg
    statement = select(
        _join_ids(MessageEmbedding.item_id), cast(concatenate(MessageEmbedding.vector, b""), LargeBinary)
    ).where(
        build_in_clause(MessageEmbedding.item_id, "ids"),
        MessageEmbedding.model == services.embedder.name,
        func.length(MessageEmbedding.vector) == len(vector),
    )
    nearest: list[tuple[float, int]] = []
    for batch in batched(sorted(_split_ids(session.scalar(scope_ids))), ROWS_PER_QUERY, strict=False):
        joined_ids, joined_vectors = session.connection().execute(statement, {"ids": list(batch)}).one()
        if message_ids := _split_ids(joined_ids):
            matrix = np.frombuffer(joined_vectors, np.int8).reshape(len(message_ids), -1).astype(np.float32)
            distances = -(matrix @ vector) / (np.sqrt(np.vecdot(matrix, matrix)) + 1e-6)
            nearest += [(distances[index], message_ids[index]) for index in np.argsort(distances)[:limit]]
    return [message_id for _, message_id in sorted(nearest)[:limit]]


def _join_ids(column: SQLColumnExpression[int]) -> ColumnElement[str]:
    return func.aggregate_strings(cast(column, Text), ",")


def _split_ids(joined_ids: str | None) -> list[int]:
    return list(map(int, joined_ids.split(","))) if joined_ids else []
