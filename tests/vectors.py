"""Inspecting the vector store. The embedded one is loaded on demand, and a server's always is."""

from tuskmate.memory.search.vector_search import read_vectors
from tuskmate.storage.embedded_vector_store import EmbeddedVectorStore, IndexNotLoadedError
from tuskmate.storage.vector_store import VectorKey


def load_vector_index(services):
    if isinstance(services.vector_store, EmbeddedVectorStore):
        (vector,) = services.embedder.embed_texts(["probe"])
        services.vector_store.load_vectors(
            services.embedder.name, read_vectors(services, dimensions=len(vector))
        )


def is_index_loaded(services):
    (vector,) = services.embedder.embed_texts(["probe"])
    try:
        services.vector_store.find_nearest(services.embedder.name, vector, channel_ids=[1], limit=1)
    except IndexNotLoadedError:
        return False
    return True


def is_in_chroma(services, message):
    try:
        return services.vector_store.has_vectors(
            services.embedder.name, [VectorKey(message.channel_id, message.id)]
        )
    except IndexNotLoadedError:
        return False
