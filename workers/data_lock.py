"""The embedded vector index is in one process's memory, so only the holder of this lock runs jobs."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from tuskmate.core.errors import OperatorError
from tuskmate.jobs import job_queue
from tuskmate.services import Services


class DataLock:
    """With a Chroma server every process may run jobs, and every acquisition succeeds."""

    def __init__(self, services: Services) -> None:
        self._services, self._home = services, services.settings.home
        self._has_chroma_server = bool(services.settings.chroma_url)
        self._worker_lock = FileLock(self._home / "worker.lock", thread_local=False)
        self._bot_lock = FileLock(self._home / "bot.lock", thread_local=False)
        self._state_lock = threading.RLock()
        self._is_pinned = False

    def try_acquire(self) -> bool:
        """Return True if this process has the lock, which it then keeps until `close`."""
        with self._state_lock:
            self._is_pinned = self._try_lock()
            return self._is_pinned

    def try_acquire_preemptible(self, *, is_idle: bool) -> bool:
        """Like `try_acquire`, but release the lock once `is_idle` if a bot starts, so that it can reply."""
        with self._state_lock:
            if self._is_pinned or self._has_chroma_server or not self._is_bot_running():
                return self._try_lock()
            if is_idle:
                self.close()
            return False

    @contextmanager
    def hold_bot_lock(self) -> Iterator[None]:
        """Mark this process as the data directory's only bot."""
        try:
            if not self._has_chroma_server:
                self._bot_lock.acquire(timeout=1)  # `_is_bot_running` in a command holds it briefly
        except Timeout:
            raise OperatorError(
                f"Tuskmate is already running on {self._home}. Stop it, or set another TUSKMATE_HOME."
            ) from None
        try:
            yield
        finally:
            self._bot_lock.release()

    def close(self) -> None:
        if self._worker_lock.is_locked:
            self._services.vector_store.close()
            self._worker_lock.release()

    def _try_lock(self) -> bool:
        if self._has_chroma_server or self._worker_lock.is_locked:
            return True
        try:
            self._worker_lock.acquire(blocking=False)
        except Timeout:
            return False
        with self._services.database.begin_transaction() as session:
            # The previous holder of the lock runs none of its leased jobs.
            job_queue.reclaim_expired_jobs(session, include_unexpired=True)
        return True

    def _is_bot_running(self) -> bool:
        with suppress(Timeout), self._bot_lock.acquire(blocking=False):
            return False
        return True
