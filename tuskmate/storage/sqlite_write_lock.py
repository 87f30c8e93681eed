"""Queue the threads of a process for SQLite's write lock.

SQLite's busy handler sleeps up to 100 ms between attempts, which wastes lock time and starves waiters.
"""

import sqlite3
import threading
from typing import Any, cast, override

from sqlalchemy import Engine, event

LOCK_TIMEOUT_SECONDS = 30


class QueueingConnection(sqlite3.Connection):
    _held_lock: threading.Lock | None = None

    def acquire_write_lock(self, write_lock: threading.Lock) -> None:
        if self._held_lock is None:
            if not write_lock.acquire(timeout=LOCK_TIMEOUT_SECONDS):
                raise sqlite3.OperationalError("database is locked")
            self._held_lock = write_lock

    @override
    def commit(self) -> None:
        super().commit()
        self._release_write_lock()

    @override
    def rollback(self) -> None:
        super().rollback()
        self._release_write_lock()

    @override
    def close(self) -> None:
        super().close()
        self._release_write_lock()

    def _release_write_lock(self) -> None:
        write_lock, self._held_lock = self._held_lock, None
        if write_lock:
            write_lock.release()


def install_write_lock(engine: Engine) -> None:
    """Serialize the writes of `engine`, whose connections must be `QueueingConnection`s."""
    write_lock = threading.Lock()

    def lock_before_write(cursor: sqlite3.Cursor, statement: str, *_: Any) -> None:
        # These are the statements before which the driver begins a transaction.
        if statement.startswith(("INSERT", "UPDATE", "DELETE")):
            cast(QueueingConnection, cursor.connection).acquire_write_lock(write_lock)

    event.listen(engine, "do_execute", lock_before_write)
    event.listen(engine, "do_executemany", lock_before_write)
