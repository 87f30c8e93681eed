"""A TTL cache in Redis or in memory. It is never the only copy, so a Redis error is a cache miss."""

import threading
from contextlib import suppress
from typing import Protocol

from cachetools import TLRUCache


class Cache(Protocol):
    def get_value(self, key: str) -> str | None: ...

    def set_value(self, key: str, value: str, *, ttl_seconds: int) -> None: ...

    def delete_value(self, key: str) -> None: ...

    def increment_counter(self, key: str, *, ttl_seconds: int) -> int:
        """Increment the counter at `key`, and return its new value."""


class MemoryCache:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._entries: TLRUCache[str, tuple[str, int]] = TLRUCache(
            10_000, lambda _, entry, now: now + entry[1]
        )

    def get_value(self, key: str) -> str | None:
        with self._lock:
            entry = self._entries.get(key)
        return entry[0] if entry else None

    def set_value(self, key: str, value: str, *, ttl_seconds: int) -> None:
        with self._lock:
            self._entries[key] = (value, ttl_seconds)

    def delete_value(self, key: str) -> None:
        with self._lock:
            self._entries.pop(key, None)

    def increment_counter(self, key: str, *, ttl_seconds: int) -> int:
        with self._lock:
            total = int(self.get_value(key) or 0) + 1
            self.set_value(key, str(total), ttl_seconds=ttl_seconds)
        return total


class RedisCache:
    def __init__(self, url: str) -> None:
        from redis import Redis, RedisError

        self._redis = Redis.from_url(url, decode_responses=True, socket_timeout=1, socket_connect_timeout=1)
        self._ignore_redis_errors = suppress(RedisError)

    def get_value(self, key: str) -> str | None:
        with self._ignore_redis_errors:
            value = self._redis.get(f"tuskmate:{key}")
            return None if value is None else str(value)
        return None

    def set_value(self, key: str, value: str, *, ttl_seconds: int) -> None:
        with self._ignore_redis_errors:
            self._redis.set(f"tuskmate:{key}", value, ex=ttl_seconds)

    def delete_value(self, key: str) -> None:
        with self._ignore_redis_errors:
            self._redis.delete(f"tuskmate:{key}")

    def increment_counter(self, key: str, *, ttl_seconds: int) -> int:
        with self._ignore_redis_errors:
            key = f"tuskmate:{key}"
            pipeline = self._redis.pipeline()
            pipeline.incr(key)
            pipeline.expire(key, ttl_seconds)
            return int(pipeline.execute()[0])
        return 0
