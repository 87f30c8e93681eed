"""Message vectors in Chroma, for nearest-neighbour search. Chroma stores no text."""

import hashlib
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, NamedTuple, override

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import chromadb
    from chromadb.api import ClientAPI

READ_TIMEOUT_SECONDS = 2
WRITE_TIMEOUT_SECONDS = 30
COOLDOWN_SECONDS = 5

_COLLECTION_PREFIX = "tuskmate-messages-"

type Vectors = NDArray[np.float32]


class VectorStoreUnavailableError(Exception):
    """Chroma is unavailable. Keyword search still works."""


class VectorKey(NamedTuple):
    channel_id: int
    message_id: int

    def __str__(self) -> str:
        return f"{self.channel_id}:{self.message_id}"


class VectorStore(ABC):
    """The operations on Chroma that both stacks share. Each embedding model has a collection."""

    def upsert_vectors(self, embedding_model: str, keys: Sequence[VectorKey], vectors: list[Vectors]) -> None:
        metadata: list[Any] = [{"channel": key.channel_id} for key in keys]
        if keys:
            self._call_chroma(
                lambda: self._get_collection(embedding_model).upsert(
                    list(map(str, keys)), np.array(vectors), metadata
                )
            )

    def delete_vectors(self, embedding_model: str, keys: Sequence[VectorKey]) -> None:
        def overwrite_and_delete() -> None:
            collection = self._get_collection(embedding_model)
            result = collection.get(list(map(str, keys)), include=["embeddings"])
            if result["ids"]:
                # Deleting alone would only mark the vector, and leave it in the index.
                collection.update(result["ids"], np.zeros_like(result["embeddings"], dtype=np.float32))
                collection.delete(result["ids"])

        if keys:
            self._call_chroma(overwrite_and_delete)

    def has_vectors(self, embedding_model: str, keys: Collection[VectorKey]) -> bool:
        ids = list(set(map(str, keys)))
        if not ids:
            return True
        result = self._call_chroma(lambda: self._get_collection(embedding_model).get(ids, include=[]))
        return len(result["ids"]) == len(ids)

    def find_nearest(
        self, embedding_model: str, vector: Vectors, *, channel_ids: Collection[int], limit: int
    ) -> list[int]:
        """Return the ids of the `limit` messages in `channel_ids` that are nearest to `vector`."""

        def query_ids(count: int, metadata_filter: Any = None) -> list[int]:
            result = self._get_collection(embedding_model).query(
                vector, n_results=count, where=metadata_filter, include=[]
            )
            keys = (VectorKey(*map(int, vector_id.split(":"))) for vector_id in result["ids"][0])
            return [key.message_id for key in keys if key.channel_id in channel_ids][:limit]

        def query_with_growing_limit() -> list[int]:
            # Over-fetching and post-filtering is much faster than Chroma's metadata filter.
            for count in (4 * limit, 30 * limit):
                if len(ids := query_ids(count)) == limit:
                    return ids
            return query_ids(limit, {"channel": {"$in": list(channel_ids)}})

        return self._call_chroma(query_with_growing_limit, timeout_seconds=READ_TIMEOUT_SECONDS)

    @abstractmethod
    def delete_collections(self, *, keep: str | None = None) -> None:
        """Delete the vectors of every embedding model except `keep`."""

    @abstractmethod
    def check_connection(self) -> None:
        """Raise `VectorStoreUnavailableError` if Chroma cannot be used."""

    @abstractmethod
    def close(self) -> None:
        """Release the Chroma client. The store can be used again afterwards."""

    @abstractmethod
    def _call_chroma[Result](
        self, operation: Callable[[], Result], *, timeout_seconds: float = WRITE_TIMEOUT_SECONDS
    ) -> Result:
        """Run `operation`, and raise any failure as `VectorStoreUnavailableError`."""

    @abstractmethod
    def _get_collection(self, embedding_model: str) -> chromadb.Collection: ...


class ServerVectorStore(VectorStore):
    """Collections on the Chroma server at `url`, shared by every process."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._client: ClientAPI | None = None
        self._collections: dict[str, chromadb.Collection] = {}
        self._cooldown_end = 0.0

    @override
    def delete_collections(self, *, keep: str | None = None) -> None:
        def delete_collections() -> None:
            client = self._get_client()
            for name in [collection.name for collection in client.list_collections()]:
                if name.startswith(_COLLECTION_PREFIX) and not (keep and name == _get_collection_name(keep)):
                    client.delete_collection(name)
            self._collections = {}

        self._call_chroma(delete_collections)

    @override
    def check_connection(self) -> None:
        self._call_chroma(lambda: self._get_client().heartbeat(), timeout_seconds=READ_TIMEOUT_SECONDS)

    @override
    def close(self) -> None:
        client: Any = self._client
        self._client, self._collections = None, {}
        if client is not None:
            client.close()

    @override
    def _call_chroma[Result](
        self, operation: Callable[[], Result], *, timeout_seconds: float = WRITE_TIMEOUT_SECONDS
    ) -> Result:
        if time.monotonic() < self._cooldown_end:
            raise VectorStoreUnavailableError("Chroma timed out recently, and its cooldown has not ended.")
        import chromadb  # noqa: F401  (slow, so it is excluded from the timeout)

        try:
            return _call_with_timeout(timeout_seconds, operation)
        except Exception as error:  # Chroma raises ValueError, httpx's errors and bare Exception.
            self._collections = {}
            if isinstance(error, TimeoutError):
                self._cooldown_end = time.monotonic() + COOLDOWN_SECONDS
            raise VectorStoreUnavailableError(f"Chroma failed ({type(error).__name__}).") from error

    @override
    def _get_collection(self, embedding_model: str) -> chromadb.Collection:
        if (collection := self._collections.get(embedding_model)) is None:
            collection = self._collections[embedding_model] = open_collection(
                self._get_client(), _get_collection_name(embedding_model)
            )
        return collection

    def _get_client(self) -> ClientAPI:
        import chromadb

        if self._client is None:
            self._client = chromadb.HttpClient(self._url.rstrip("/"), settings=build_client_settings())
        return self._client


def build_client_settings() -> chromadb.config.Settings:
    import chromadb

    return chromadb.config.Settings(anonymized_telemetry=False)


def open_collection(client: ClientAPI, name: str) -> chromadb.Collection:
    return client.get_or_create_collection(
        name, configuration={"hnsw": {"space": "ip"}}, embedding_function=None
    )


def _get_collection_name(embedding_model: str) -> str:
    return _COLLECTION_PREFIX + hashlib.blake2b(embedding_model.encode(), digest_size=8).hexdigest()


def _call_with_timeout[Result](timeout_seconds: float, operation: Callable[[], Result]) -> Result:
    """Chroma's HTTP client has no timeout, so run `operation` on a daemon thread."""
    future: Future[Result] = Future()

    def run_operation() -> None:
        try:
            future.set_result(operation())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run_operation, daemon=True).start()
    return future.result(timeout_seconds)
