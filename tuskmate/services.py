"""The stores, the LLM clients and the local models, selected once from the settings."""

from dataclasses import dataclass, replace
from typing import Self

from tuskmate.core.settings import Settings
from tuskmate.inference.embeddings import Embedder, LocalEmbedder, RemoteEmbedder
from tuskmate.inference.reranker import Reranker
from tuskmate.jobs.remote_calls import CallContext
from tuskmate.llm.budgeted_llm import BudgetedLLM
from tuskmate.llm.client import LLMClient
from tuskmate.storage.cache import Cache, MemoryCache, RedisCache
from tuskmate.storage.database import Database
from tuskmate.storage.embedded_vector_store import EmbeddedVectorStore
from tuskmate.storage.vector_store import ServerVectorStore, VectorStore


@dataclass(frozen=True)
class Services:
    settings: Settings
    database: Database
    cache: Cache
    embedder: Embedder
    reranker: Reranker | None
    vector_store: VectorStore
    llm: LLMClient | None
    background_llm: LLMClient | None
    call_context: CallContext | None = None  # set in the view that an entry point passes down

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        """Open no connection yet. Call `database.run_migrations` before the first use."""
        if not (settings.database_url and settings.chroma_url):
            settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        return cls(
            settings=settings,
            database=Database(settings.database_url or settings.home / "tuskmate.db"),
            cache=RedisCache(settings.redis_url) if settings.redis_url else MemoryCache(),
            embedder=_create_embedder(settings),
            reranker=None if settings.reader_model.casefold() == "off" else Reranker(settings.reader_model),
            vector_store=_create_vector_store(settings),
            llm=_create_llm_client(settings, settings.model),
            background_llm=_create_llm_client(settings, settings.background_model or settings.model),
        )

    def bind_context(self, call_context: CallContext) -> Self:
        """Return a view whose remote calls are guarded by `call_context`."""
        return replace(self, call_context=call_context, embedder=self.embedder.bind_context(call_context))

    def disable_remote_embedding(self) -> Self:
        """Return a view without the endpoint, in which cached vectors and keywords are used."""
        return replace(self, embedder=self.embedder.bind_context(self.call_context, is_enabled=False))

    def get_llm(self, project_id: int, skill: str, *, background: bool = False) -> BudgetedLLM:
        if self.call_context is None:
            raise RuntimeError("`call_context` is None: the entry point must call `bind_context` first.")
        client = self.background_llm if background else self.llm
        return BudgetedLLM(client, self.settings, self.call_context, project_id, skill)

    def require_slow_queue(self) -> None:
        """Change queue ahead of a likely remote call, so that the work before that call runs only once."""
        if self.call_context and (self.llm or self.settings.embedding_url):
            self.call_context.require_slow_queue()


def _create_vector_store(settings: Settings) -> VectorStore:
    if settings.chroma_url:
        return ServerVectorStore(settings.chroma_url)
    return EmbeddedVectorStore(obsolete_directory=settings.home / "chroma")


def _create_embedder(settings: Settings) -> Embedder:
    if settings.embedding_url:
        return RemoteEmbedder(settings.embedding_model, settings.embedding_url, settings.embedding_api_key)
    return LocalEmbedder(settings.embedding_model)


def _create_llm_client(settings: Settings, name: str | None) -> LLMClient | None:
    # Both `model` and `openai_base_url` are required, so that an inherited API key alone sends no data.
    if not (name and settings.model and settings.openai_base_url):
        return None
    return LLMClient(
        name,
        base_url=settings.openai_base_url,
        api_key=settings.openai_api_key,
        timeout=settings.model_timeout,
    )
