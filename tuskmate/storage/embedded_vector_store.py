"""Chroma in this process's memory, loaded from SQL on demand. It writes no files that erasure must purge.

A persistent Chroma client keeps deleted vectors in its log, and pads its index files with uninitialised
memory that can contain message text: https://github.com/chroma-core/chroma/issues/7688.
"""

import secrets
import shutil
import threading
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Any, override

from tuskmate.core.logging import format_error_location, log
from tuskmate.storage.vector_store import (
    WRITE_TIMEOUT_SECONDS,
    VectorKey,
    Vectors,
    VectorStore,
    VectorStoreUnavailableError,
    build_client_settings,
    open_collection,
)

if TYPE_CHECKING:
    import chromadb

LOAD_BATCH_SIZE = 32  # Chroma holds the GIL during an upsert, for up to a millisecond per vector
LOAD_REQUEST_THRESHOLD = 5  # a command that searches less often finishes sooner without Chroma


class IndexNotLoadedError(VectorStoreUnavailableError):
    """The collection is absent or incomplete. The caller can search the vectors in SQL instead."""


@dataclass
class _Index:
    embedding_model: str
    client: Any
    collection: chromadb.Collection
    is_loaded: bool = False
    # Changed during loading, so the loader's rows for them may be stale.
    changed_keys: set[VectorKey] = field(default_factory=set)


class EmbeddedVectorStore(VectorStore):
    """Only the process that runs jobs sees every upsert and delete, so only it may load the collection.

    `obsolete_directory` is the persistent Chroma directory of earlier releases, which is deleted.
    """

    def __init__(self, *, obsolete_directory: Path) -> None:
        self._obsolete_directory = obsolete_directory
        self._deletion_error_logged = False
        self._lock = threading.RLock()
        self._index: _Index | None = None
        self._load_request_count = 0
        self._generation = 0  # incremented by `close`, which cancels loading
        # Indexing upserts before it commits to SQL, so a loader that starts in between misses these.
        self._last_upsert: dict[tuple[str, VectorKey], Vectors] = {}

    def request_load(self, embedding_model: str, rows: Iterable[tuple[VectorKey, Vectors]]) -> None:
        """Load `rows` on a thread, on request number `LOAD_REQUEST_THRESHOLD`. `rows` must be lazy."""

        def load_in_background(generation: int) -> None:
            try:
                self._load_index(embedding_model, rows, generation)
            except Exception as error:
                log.warning("loading the vector index failed", error=format_error_location(error))

        with self._lock:
            self._load_request_count += 1
            if self._load_request_count == LOAD_REQUEST_THRESHOLD:
                threading.Thread(target=load_in_background, args=[self._generation], daemon=True).start()

    def load_vectors(self, embedding_model: str, rows: Iterable[tuple[VectorKey, Vectors]]) -> None:
        """Replace the collection with `rows`, keeping concurrent upserts and deletes."""
        self._load_index(embedding_model, rows, self._generation)

    @override
    def upsert_vectors(self, embedding_model: str, keys: Sequence[VectorKey], vectors: list[Vectors]) -> None:
        with self._lock:
            self._last_upsert = {
                (embedding_model, key): vector for key, vector in zip(keys, vectors, strict=True)
            }
            if self._record_change(embedding_model, keys):
                super().upsert_vectors(embedding_model, keys, vectors)

    @override
    def delete_vectors(self, embedding_model: str, keys: Sequence[VectorKey]) -> None:
        self._delete_obsolete_directory()
        with self._lock:
            for key in keys:
                self._last_upsert.pop((embedding_model, key), None)
            if self._record_change(embedding_model, keys):
                super().delete_vectors(embedding_model, keys)

    @override
    def find_nearest(
        self, embedding_model: str, vector: Vectors, *, channel_ids: Collection[int], limit: int
    ) -> list[int]:
        with self._lock:
            if not (self._index and self._index.is_loaded):
                raise IndexNotLoadedError(f"The collection for {embedding_model} is not loaded.")
            return super().find_nearest(embedding_model, vector, channel_ids=channel_ids, limit=limit)

    @override
    def delete_collections(self, *, keep: str | None = None) -> None:
        self._delete_obsolete_directory()
        with self._lock:
            if self._index and self._index.embedding_model != keep:
                self.close()

    @override
    def check_connection(self) -> None:
        def open_and_close_client() -> None:
            _create_client().close()

        self._call_chroma(open_and_close_client)

    @override
    def close(self) -> None:
        with self._lock:
            self._generation += 1
            self._load_request_count, self._last_upsert = 0, {}
            self._discard_index()

    @override
    def _call_chroma[Result](
        self, operation: Callable[[], Result], *, timeout_seconds: float = WRITE_TIMEOUT_SECONDS
    ) -> Result:
        try:
            with self._lock:
                return operation()
        except VectorStoreUnavailableError:
            raise
        except Exception as error:  # Chroma raises ValueError and bare Exception.
            raise VectorStoreUnavailableError(f"Chroma failed ({type(error).__name__}).") from error

    @override
    def _get_collection(self, embedding_model: str) -> chromadb.Collection:
        if not (self._index and self._index.embedding_model == embedding_model):
            raise IndexNotLoadedError(f"The collection for {embedding_model} is not loaded.")
        return self._index.collection

    def _load_index(
        self, embedding_model: str, rows: Iterable[tuple[VectorKey, Vectors]], generation: int
    ) -> None:
        try:
            if index := self._create_index(embedding_model, generation):
                self._fill_index(index, rows)
        except Exception:
            with self._lock:
                if generation == self._generation:
                    self._load_request_count = 0  # later requests retry
                    self._discard_index()
            raise

    def _create_index(self, embedding_model: str, generation: int) -> _Index | None:
        """Return None if `close` was called since `generation`."""
        client = _create_client()  # importing Chroma is slow, so the lock is not held yet
        with self._lock:
            if generation != self._generation:
                client.close()
                return None
            self._discard_index()
            # All in-memory clients of a process share their collections, so the name must be unique.
            self._index = _Index(embedding_model, client, open_collection(client, secrets.token_hex(8)))
            recent_vectors = {
                key: vector for (name, key), vector in self._last_upsert.items() if name == embedding_model
            }
            self.upsert_vectors(embedding_model, list(recent_vectors), list(recent_vectors.values()))
            return self._index

    def _fill_index(self, index: _Index, rows: Iterable[tuple[VectorKey, Vectors]]) -> None:
        for batch in batched(rows, LOAD_BATCH_SIZE, strict=False):
            with self._lock:
                if index is not self._index:
                    return
                start_time = time.monotonic()
                vectors = {key: vector for key, vector in batch if key not in index.changed_keys}
                super().upsert_vectors(index.embedding_model, list(vectors), list(vectors.values()))
            time.sleep(time.monotonic() - start_time)  # leaves the GIL to other threads half of the time
        with self._lock:
            index.is_loaded, index.changed_keys = True, set()

    def _record_change(self, embedding_model: str, keys: Sequence[VectorKey]) -> bool:
        """Return True if there is a collection for `embedding_model` to apply the change to."""
        if not (self._index and self._index.embedding_model == embedding_model):
            return False
        if not self._index.is_loaded:
            self._index.changed_keys.update(keys)
        return True

    def _discard_index(self) -> None:
        index, self._index = self._index, None
        if index:
            index.client.delete_collection(index.collection.name)
            index.client.close()

    def _delete_obsolete_directory(self) -> None:
        """Called on every indexing run, so an interrupted deletion resumes. `rmtree` refuses a symlink."""
        try:
            if self._obsolete_directory.exists():
                shutil.rmtree(self._obsolete_directory)
        except OSError as error:
            if not self._deletion_error_logged:
                path = str(self._obsolete_directory)
                log.warning("cannot delete the obsolete Chroma directory", path=path, error=str(error))
            self._deletion_error_logged = True


def _create_client() -> Any:
    import chromadb

    return chromadb.EphemeralClient(build_client_settings())
