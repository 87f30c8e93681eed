"""Measure mem0's retrieval, with no LLM, on a Slack export and its questions.

`benchmarks.recall --mem0 PYTHON` runs this file in an environment of mem0's own, made with:

    pip install torch mem0ai==2.2.1 sentence-transformers 'spacy>=3.8,<3.9' fastembed bm25s
    python -m spacy download en_core_web_sm

It reads `{"messages": {id: text}, "queries": [...]}` and prints the hits and CPU seconds as one JSON line.
"""

import argparse
import importlib
import json
import os
import sys
import tempfile
import time
from typing import Any

SCOPE = {"user_id": "team"}
# mem0's keyword scores and reranker only reorder its vector hits, so a large top_k gives its best recall.
CANDIDATE_COUNT = 100


def open_memory(directory: str, *, embedder: str, reranker: str) -> Any:
    telemetry_variables = {
        "MEM0_TELEMETRY": "False",
        "ORT_DISABLE_TELEMETRY": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }
    # One thread, so that no CPU time is spent in spin-waits.
    os.environ.update(
        telemetry_variables, MEM0_DIR=directory, OMP_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false"
    )
    # Imported by name: they belong to the other environment, and read the settings above as they load.
    mem0, fastembed, stopwords = map(importlib.import_module, ["mem0", "fastembed", "bm25s.stopwords"])
    full_precision = {"model_kwargs": {"dtype": "float32"}}
    memory = mem0.Memory.from_config(
        {
            "llm": {"provider": "openai", "config": {"api_key": "never used"}},
            "embedder": {
                "provider": "huggingface",
                "config": {"model": embedder, "model_kwargs": full_precision},
            },
            "reranker": {"provider": "sentence_transformer", "config": {"model": reranker}},
            "vector_store": {
                "provider": "qdrant",
                "config": {"path": f"{directory}/qdrant", "embedding_model_dims": 384},
            },
            "history_db_path": f"{directory}/history.db",
        }
    )
    memory.llm = None  # Retrieval needs no LLM; make any call fail.
    sparse_encoder = fastembed.SparseTextEmbedding(
        "Qdrant/bm25", specific_model_path=directory, stopwords=set(stopwords.STOPWORDS_EN_PLUS)
    )
    memory.vector_store._bm25_encoder = memory.entity_store._bm25_encoder = sparse_encoder
    return memory


def search_message_ids(memory: Any, query: str) -> list[str]:
    results = memory.search(query, filters=SCOPE, top_k=CANDIDATE_COUNT, rerank=True)["results"]
    return [result["metadata"]["message_id"] for result in results]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--embedder", required=True, help="an embedding model of 384 dimensions")
    parser.add_argument("--reranker", required=True)
    options = parser.parse_args()
    workload = json.load(sys.stdin)
    with tempfile.TemporaryDirectory() as directory:
        memory = open_memory(directory, embedder=options.embedder, reranker=options.reranker)
        search_message_ids(memory, "Load the models before the clock starts.")
        start_time = time.process_time()
        for message_id, text in workload["messages"].items():
            memory.add(text, infer=False, metadata={"message_id": message_id}, **SCOPE)
        index_end_time = time.process_time()
        hits = [search_message_ids(memory, query) for query in workload["queries"]]
        seconds = {
            "index_seconds": index_end_time - start_time,
            "search_seconds": time.process_time() - index_end_time,
        }
        memory.close()
    print(json.dumps({"hits": hits, **seconds}))


if __name__ == "__main__":
    main()
