"""Dispatches runnable jobs: immediately after a commit in this process, and otherwise by polling.

Polling finds other processes' jobs, retries that are due, and jobs that a crash or the broker lost.
"""

import threading
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Self

from sqlalchemy import event

from tuskmate.core.clock import get_utc_now
from tuskmate.core.logging import format_error_location, log
from tuskmate.jobs import job_queue
from tuskmate.storage import expiring_keys
from tuskmate.storage.session import Session
from workers.executor import JobExecutor

MAINTENANCE_INTERVAL_SECONDS = 2
MAX_THROTTLE_SECONDS = 0.05
CALL_COUNT_TTL = timedelta(days=32)


class Dispatcher:
    """While `is_enabled` returns True, repeatedly calls `submit_jobs` with every runnable job."""

    def __init__(
        self,
        executor: JobExecutor,
        submit_jobs: Callable[[Sequence[job_queue.RunnableJob]], None],
        is_enabled: Callable[[], bool] = lambda: True,
    ) -> None:
        self._executor, self._submit_jobs, self._is_enabled = executor, submit_jobs, is_enabled
        self._database = executor.bot.services.database
        # Other processes reach an embedded worker only through the database, but each poll costs idle CPU.
        self._poll_seconds = 0.25 if self._database.is_embedded else 0.5
        self._wake_event, self._stop_event = threading.Event(), threading.Event()
        self._threads = [
            threading.Thread(target=loop, daemon=True)
            for loop in (self._run_dispatch_loop, self._run_maintenance_loop)
        ]

    def __enter__(self) -> Self:
        event.listen(self._database.session_factory, "after_commit", self._handle_commit)
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_error: object) -> None:
        self._executor.stop_jobs()
        self._stop_event.set()
        self._wake_event.set()
        for thread in self._threads:
            thread.join(timeout=5)

    def _handle_commit(self, session: Session) -> None:
        if session.info.pop(job_queue.QUEUE_CHANGED, False):
            self._wake_event.set()

    def _run_dispatch_loop(self) -> None:
        while not self._stop_event.is_set():
            self._wake_event.clear()
            start_time = time.monotonic()
            has_succeeded = try_step(self._dispatch_jobs)
            # In a burst every commit wakes this loop, and a query for each would slow the listener.
            throttle_seconds = min(2 * (time.monotonic() - start_time), MAX_THROTTLE_SECONDS)
            self._stop_event.wait(throttle_seconds if has_succeeded else 1)
            self._wake_event.wait(self._poll_seconds)

    def _dispatch_jobs(self) -> None:
        if self._is_enabled():
            with self._database.begin_transaction() as session:
                jobs = job_queue.list_runnable_jobs(session, platforms=list(self._executor.bot.platforms))
            self._submit_jobs(jobs)

    def _run_maintenance_loop(self) -> None:
        success_count = 0
        while not self._stop_event.wait(MAINTENANCE_INTERVAL_SECONDS):
            success_count = success_count + 1 if try_step(self._renew_leases) else 0
            # No lease could be renewed during a database outage, so live workers get time to renew theirs.
            if success_count > 2:
                try_step(self._reclaim_jobs)
            try_step(self._save_call_counts)
        try_step(self._save_call_counts)

    def _renew_leases(self) -> None:
        with self._database.begin_transaction() as session:
            session.connection()  # an idle process must detect an outage too
            if job_ids := self._executor.list_running_job_ids():
                job_queue.renew_leases(session, job_ids)

    def _reclaim_jobs(self) -> None:
        if self._is_enabled():
            with self._database.begin_transaction() as session:
                job_queue.reclaim_expired_jobs(session)

    def _save_call_counts(self) -> None:
        call_counts = self._executor.bot.calls
        for platform, call_count in (+call_counts.copy()).items():
            with self._database.begin_transaction() as session:
                key = f"calls:{get_utc_now():%Y-%m}:{platform}"
                expiring_keys.increment_counter(session, key, CALL_COUNT_TTL, amount=call_count)
            call_counts[platform] -= call_count


def try_step(step: Callable[[], None]) -> bool:
    """Return False and log if `step` raises, since the database or the broker may be unavailable."""
    try:
        step()
    except Exception as error:
        log.warning("dispatch failed", error=format_error_location(error))
        return False
    return True
