"""Text embeddings, from a local embedding model or an OpenAI-compatible endpoint."""

import hashlib
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from copy import copy
from dataclasses import dataclass
from functools import cache, partial
from itertools import batched
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import numpy as np
from cachetools import LRUCache

from tuskmate.core.settings import DEFAULT_EMBEDDING_MODEL
from tuskmate.inference.local_models import EncoderUnavailableError, LocalModel
from tuskmate.jobs.remote_calls import CallContext
from tuskmate.storage.vector_store import Vectors
from tuskmate.text.normalization import normalize_text

if TYPE_CHECKING:
    from openai import OpenAI


REMOTE_BATCH_SIZE = 32
MAX_REMOTE_CHARACTERS = 2_000
REMOTE_TIMEOUT_SECONDS = 10


class EncoderOutput(NamedTuple):
    """The embedding model's full output for one text."""

    vector: Vectors
    tokens: Vectors  # one contextual embedding per token
    idf_weights: Vectors  # estimated IDF of each token


@dataclass(frozen=True)
class TextEmbedding:
    """The compact form of an `EncoderOutput`, which is cached and stored."""

    vector: Vectors  # of the whole text, at unit length
    tokens: bytes  # sign-quantized token embeddings: one bit per dimension

    @classmethod
    def from_output(cls, output: EncoderOutput) -> Self:
        unit_vector = output.vector / (np.linalg.norm(output.vector) or 1)
        return cls(unit_vector, np.packbits(output.tokens > 0, axis=1).tobytes())


class Embedder(ABC):
    """Thread-safe. Raises `EncoderUnavailableError` instead of waiting for a download."""

    has_token_embeddings: ClassVar[bool]

    def __init__(self, name: str) -> None:
        self.name = name
        # The same text is often indexed, classified and searched in succession.
        self._cache: LRUCache[str, TextEmbedding] = LRUCache(maxsize=1024)
        self._cache_lock = threading.Lock()

    @abstractmethod
    def prepare_model(self) -> None:
        """Block until `embed_texts` works, or raise `EncoderUnavailableError`. Can be retried."""

    def bind_context(self, call_context: CallContext | None, *, is_enabled: bool = True) -> Self:
        """Return a view whose remote calls `call_context` guards. Unless `is_enabled`, they fail instead."""
        return self

    def embed_texts(self, texts: Sequence[str]) -> Vectors:
        """Return one unit row for each of `texts`."""
        return np.array([embedding.vector for embedding in self.get_embeddings(texts)], dtype=np.float32)

    def get_embeddings(self, texts: Sequence[str]) -> list[TextEmbedding]:
        texts = list(map(_normalize_input, texts))
        keys = [_compute_cache_key(text) for text in texts]
        with self._cache_lock:
            embeddings = {key: self._cache[key] for key in keys if key in self._cache}
        missing_texts = {key: text for key, text in zip(keys, texts, strict=True) if key not in embeddings}
        if missing_texts:
            embeddings |= self._cache_outputs(missing_texts, self._run_model(list(missing_texts.values())))
        return [embeddings[key] for key in keys]

    def encode_texts(self, texts: Sequence[str]) -> list[EncoderOutput]:
        """Run the embedding model on `texts`, bypassing the cache, and cache the results."""
        texts = list(map(_normalize_input, texts))
        outputs = self._run_model(texts)
        self._cache_outputs(map(_compute_cache_key, texts), outputs)
        return outputs

    def _cache_outputs(
        self, keys: Iterable[str], outputs: Sequence[EncoderOutput]
    ) -> dict[str, TextEmbedding]:
        embeddings = dict(zip(keys, map(TextEmbedding.from_output, outputs), strict=True))
        with self._cache_lock:
            self._cache.update(embeddings)
        return embeddings

    @abstractmethod
    def _run_model(self, texts: Sequence[str]) -> list[EncoderOutput]: ...


class LocalEmbedder(Embedder):
    """A sentence-transformers model. `name` is its Hugging Face hub id or its directory."""

    has_token_embeddings = True

    def __init__(self, name: str = DEFAULT_EMBEDDING_MODEL) -> None:
        super().__init__(name)
        self._model = LocalModel(name, role="embedding model")

    def prepare_model(self) -> None:
        self._model.prepare_model()

    def _run_model(self, texts: Sequence[str]) -> list[EncoderOutput]:
        """Encode `texts`. The token embeddings exclude BOS and EOS."""
        encoder = self._model.get_encoder()
        token_ids = list(map(encoder.tokenize_text, texts))
        # Token ids are ordered by descending frequency, so by Zipf's law log(id) estimates the IDF.
        return [
            EncoderOutput(
                encoder.pool_states(states), states[1:-1], np.log1p(text_ids[1:-1], dtype=np.float32)
            )
            for text_ids, states in zip(token_ids, encoder.compute_hidden_states(token_ids), strict=True)
        ]


class RemoteEmbedder(Embedder):
    """An embedding model behind an OpenAI-compatible `/embeddings` endpoint."""

    has_token_embeddings = False

    def __init__(self, name: str, base_url: str, api_key: str | None) -> None:
        super().__init__(name)
        self._get_client = cache(partial(_create_client, base_url, api_key))  # shared with every view
        self._call_context: CallContext | None = None
        self._is_enabled = True

    def __eq__(self, other: object) -> bool:
        """Treat all views of one embedder as one cache key."""
        return isinstance(other, RemoteEmbedder) and other._get_client is self._get_client

    def __hash__(self) -> int:
        return hash(self._get_client)

    def bind_context(self, call_context: CallContext | None, *, is_enabled: bool = True) -> Self:
        view = copy(self)
        view._call_context, view._is_enabled = call_context, is_enabled
        return view

    def prepare_model(self) -> None:
        self._run_model(["ready"])

    def _run_model(self, texts: Sequence[str]) -> list[EncoderOutput]:
        from openai import OpenAIError

        if not self._is_enabled:
            raise EncoderUnavailableError(
                f"The embeddings endpoint for {self.name} is disabled in this context."
            )
        inputs = [text[:MAX_REMOTE_CHARACTERS] or " " for text in texts]
        batches = map(list, batched(inputs, REMOTE_BATCH_SIZE, strict=False))
        try:
            vectors = np.array(
                [row for batch in batches for row in self._request_embeddings(batch)], dtype=np.float32
            )
        except (OpenAIError, AttributeError, KeyError, TypeError, ValueError) as error:
            # The error's message may quote `texts`, and this message is logged.
            reason = getattr(error, "status_code", type(error).__name__)
            raise EncoderUnavailableError(
                f"The embeddings endpoint failed for {self.name} ({reason})."
            ) from None
        return [EncoderOutput(vector, vectors[:0], vector[:0]) for vector in vectors]

    def _request_embeddings(self, texts: list[str]) -> list[list[float]]:
        if self._call_context:
            self._call_context.require_slow_queue()
        with self._call_context.guard_call() if self._call_context else nullcontext():
            response = self._get_client().embeddings.create(
                model=self.name, input=texts, encoding_format="float"
            )
        rows = {row.index: row.embedding for row in response.data}
        return [rows[index] for index in range(len(texts))]


def _normalize_input(text: str) -> str:
    return normalize_text(text.encode(errors="replace").decode())


def _compute_cache_key(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()


def _create_client(base_url: str, api_key: str | None) -> OpenAI:
    from openai import OpenAI

    # Given no key, the client would send OPENAI_API_KEY, which may belong to another provider.
    return OpenAI(base_url=base_url, api_key=api_key or "none", timeout=REMOTE_TIMEOUT_SECONDS, max_retries=0)
