"""A cross-encoder that scores whether a message answers a question."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

from tuskmate.core.settings import DEFAULT_RERANKER_MODEL
from tuskmate.inference.local_models import EncoderUnavailableError, LocalModel
from tuskmate.text.normalization import normalize_text

ADAPTER_PATH = Path(__file__).with_name("reranker.safetensors")

# Inference time is proportional to the token count.
_MAX_QUESTION_TOKENS, _MAX_CONTEXT_TOKENS, _MAX_PAIR_TOKENS = 64, 20, 128


class Passage(NamedTuple):
    previous_text: str  # of the preceding message
    author: str
    text: str


class Reranker:
    """Raises `EncoderUnavailableError` until prepared. `name` is the base model's hub id or directory."""

    def __init__(self, name: str = DEFAULT_RERANKER_MODEL) -> None:
        self.name = name
        self._model = LocalModel(name, role="reader model", adapter=ADAPTER_PATH)

    def prepare_model(self) -> None:
        try:
            self._model.prepare_model()
        except EncoderUnavailableError as error:
            raise EncoderUnavailableError(
                f"{error} To do without it, set TUSKMATE_READER_MODEL=off."
            ) from error

    def compute_logits(self, question: str, passages: Sequence[Passage]) -> NDArray[np.float32] | None:
        """Return the logit that each of `passages` answers `question`, or None if that is too long."""
        encoder, head = self._model.get_encoder(), _load_classifier_head()
        if len(encoder.tokenize_text(normalize_text(question))) > _MAX_QUESTION_TOKENS:
            return None
        states = encoder.compute_hidden_states(self.tokenize_pairs(question, passages))
        pooled_states = np.array(list(map(encoder.pool_states, states)))
        hidden_layer = np.tanh(pooled_states @ head["dense.weight"].T + head["dense.bias"])
        return np.asarray(hidden_layer @ head["out_proj.weight"][0] + head["out_proj.bias"], np.float32)

    def tokenize_pairs(self, question: str, passages: Sequence[Passage]) -> list[list[int]]:
        """Return the input token ids for `question` paired with each of `passages`."""
        tokenize = self._model.get_encoder().tokenize_text
        *question_ids, separator_id = tokenize(normalize_text(question))

        def tokenize_pair(passage: Passage) -> list[int]:
            context_ids = tokenize(normalize_text(passage.previous_text))[1:-1][:_MAX_CONTEXT_TOKENS]
            passage_ids = tokenize(normalize_text(f"| {passage.author}: {passage.text}"))[1:-1]
            pair_ids = [*question_ids, separator_id, separator_id, *context_ids, *passage_ids]
            return [*pair_ids[:_MAX_PAIR_TOKENS], separator_id]

        return list(map(tokenize_pair, passages))


@cache
def _load_classifier_head() -> dict[str, NDArray[np.float32]]:
    return {
        name.removeprefix("classifier."): array.astype(np.float32)
        for name, array in load_file(ADAPTER_PATH).items()
        if name.startswith("classifier.")
    }
