"""A circuit breaker that prevents one failing platform lookup from blocking every reply."""

from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

from bot.platform import PermanentPlatformError
from tuskmate.jobs.job_queue import RetryLaterError

UNSUPPORTED_METHOD_STATUSES = {
    HTTPStatus.NOT_FOUND,
    HTTPStatus.METHOD_NOT_ALLOWED,
    HTTPStatus.NOT_IMPLEMENTED,
}


class UnavailableError(RetryLaterError):
    """A timeout, connection failure or server error. Unlike a rate limit, its duration is unknown."""


class CircuitBreaker:
    def __init__(self) -> None:
        self._failing_operations: set[str] = set()

    @contextmanager
    def guard_call(self, operation: str) -> Iterator[None]:
        """Re-raise the first `UnavailableError`; make later ones permanent until `operation` succeeds."""
        try:
            yield
        except UnavailableError:
            if operation in self._failing_operations:
                raise PermanentPlatformError("unavailable") from None
            self._failing_operations.add(operation)
            raise
        self._failing_operations.discard(operation)
