"""Feature weights, written by `benchmarks.fit_ranking` and `benchmarks.fit_confidence`."""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, Literal

WEIGHTS_PATH = Path(__file__).with_name("weights.json")


Mode = Literal["with_reranker", "with_embeddings", "keywords_only"]


def apply_stored_weights(
    purpose: Literal["ranking", "confidence"], mode: Mode, features: Mapping[str, Any]
) -> Any:
    return apply_weights(features, _load_weights()[purpose][mode])


def apply_weights(features: Mapping[str, Any], weights: Mapping[str, float]) -> Any:
    return sum(weight * features[name] for name, weight in weights.items())


@cache
def _load_weights() -> Any:
    return json.loads(WEIGHTS_PATH.read_bytes())
