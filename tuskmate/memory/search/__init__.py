"""Keyword and semantic search over messages and records."""

from tuskmate.memory.search.indexing import (
    check_vectors,
    count_unembedded_items,
    embed_pending_items,
    index_terms,
    reset_vectors,
    set_searchable,
    unindex_terms,
)
from tuskmate.memory.search.messages import Hit, SearchResult, search_messages
from tuskmate.memory.search.records import search_records
from tuskmate.memory.search.reranking import rerank_hits

__all__ = [
    "Hit",
    "SearchResult",
    "check_vectors",
    "count_unembedded_items",
    "embed_pending_items",
    "index_terms",
    "rerank_hits",
    "reset_vectors",
    "search_messages",
    "search_records",
    "set_searchable",
    "unindex_terms",
]
