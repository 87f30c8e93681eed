"""Runs a converted BERT-family model on the CPU."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import ctranslate2
import numpy as np
from numpy.typing import NDArray

from tuskmate.inference.tokenizer import MAX_TOKENS, load_tokenizer

MAX_BATCH_TOKENS = 512
POOLING_FILE = "pooling.json"  # configures how token vectors are pooled into a text vector


class Encoder:
    """A tokenizer and a CTranslate2 encoder. Thread-safe."""

    def __init__(self, model_directory: Path) -> None:
        self._tokenize = load_tokenizer(model_directory)
        pooling_config = json.loads((model_directory / POOLING_FILE).read_bytes())
        self._uses_cls_pooling = pooling_config["pooling_mode_cls_token"]
        # One thread per batch, because idle threads busy-wait; two workers, so that a query never queues.
        self._model = ctranslate2.Encoder(
            str(model_directory), compute_type="int8", intra_threads=1, inter_threads=2
        )

    def tokenize_text(self, text: str) -> list[int]:
        return self._tokenize(text[: 16 * MAX_TOKENS])

    def compute_hidden_states(self, token_ids: Sequence[Sequence[int]]) -> list[NDArray[np.float32]]:
        """Return a (token count, dimensions) matrix for each sequence in `token_ids`."""
        states: dict[int, NDArray[np.float32]] = {}
        for batch in _batch_by_length(token_ids):
            output = self._model.forward_batch([token_ids[index] for index in batch])
            for index, padded_states in zip(batch, np.array(output.last_hidden_state), strict=True):
                states[index] = padded_states[: len(token_ids[index])]
        return [states[index] for index in range(len(token_ids))]

    def pool_states(self, states: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.asarray(states[0] if self._uses_cls_pooling else states.mean(axis=0))


def _batch_by_length(token_ids: Sequence[Sequence[int]]) -> Iterator[list[int]]:
    """Yield indexes into `token_ids`, grouped by sequence length to minimize padding."""
    pending_indexes = sorted(range(len(token_ids)), key=lambda index: len(token_ids[index]))
    while pending_indexes:
        batch_size = MAX_BATCH_TOKENS // len(token_ids[pending_indexes[-1]])
        yield pending_indexes[-batch_size:]
        del pending_indexes[-batch_size:]
