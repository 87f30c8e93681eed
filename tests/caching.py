"""Process-wide caches of deterministic work that every test would otherwise repeat."""

from functools import lru_cache
from typing import override

from tuskmate.inference.encoder import Encoder


class CompiledStatementCache(dict):
    """SQLAlchemy's keys start with a dialect instance, which is new for each engine. This uses its name."""

    @override
    def get(self, key, default=None):
        return super().get((key[0].name, *key[1:]), default)

    def __setitem__(self, key, value):
        super().__setitem__((key[0].name, *key[1:]), value)


COMPILED_STATEMENTS = CompiledStatementCache()


def cache_hidden_states(monkeypatch):
    """Cache the encoders' output by batch, because an int8 result depends on the rest of its batch."""
    compute_cached = lru_cache(maxsize=1024)(Encoder.compute_hidden_states)

    def compute_hidden_states(encoder, token_ids):
        return [states.copy() for states in compute_cached(encoder, tuple(map(tuple, token_ids)))]

    monkeypatch.setattr(Encoder, "compute_hidden_states", compute_hidden_states)
