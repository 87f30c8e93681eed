"""Leases a job, runs it, and commits its writes together with the job's deletion."""

import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial

from sqlalchemy.exc import IntegrityError, OperationalError

from bot.platform import Bot, PermanentPlatformError
from bot.sync.verification import run_with_verification
from tuskmate.core.logging import format_error_location, log
from tuskmate.jobs import job_queue
from tuskmate.jobs.job_queue import RunningJob
from tuskmate.jobs.payloads import Queue
from tuskmate.jobs.remote_calls import SlowQueueRequired
from tuskmate.storage.database import is_transient_error
from tuskmate.storage.session import Session
from workers.binding import bind_bot
from workers.tasks import JOB_HANDLERS

CAPACITY = {Queue.FAST: 16, Queue.SLOW: 64}  # concurrent jobs per worker
# Of the jobs that moved to the slow queue, how many may be outside a remote call at once.
# It leaves CPU time and database connections for the fast queue.
COMPUTE_SLOTS = 4
RETRY_DELAY_SECONDS = 1  # while the database rejects writes
SHUTDOWN_TIMEOUT_SECONDS = 10


class JobExecutor:
    def __init__(self, bot: Bot) -> None:
        self.bot = bot
        self.queue_error: Exception | None = None  # set if the last queue write failed
        self._database = bot.services.database
        self._running_ids: dict[Queue, set[int]] = {queue: set() for queue in Queue}
        self._backlog_ids: dict[Queue, set[int]] = {queue: set() for queue in Queue}
        self._compute_slots = threading.Semaphore(COMPUTE_SLOTS)
        self._condition = threading.Condition()
        self._stop_event = threading.Event()

    @property
    def is_stopping(self) -> bool:
        return self._stop_event.is_set()

    def run_job(self, job_id: int, queue: Queue) -> None:
        """Run `job_id` if it is runnable. Duplicate calls from any process are harmless.

        If `queue` is at capacity this returns immediately, and the next thread that finishes runs the job.
        """
        if self._admit_job(job_id, queue):
            self._drain_queue(job_id, queue)

    def start_jobs(self, jobs: Sequence[job_queue.RunnableJob]) -> None:
        """Like `run_job`, but on daemon threads, which do not prevent the process from exiting."""
        for job in jobs:
            if self._admit_job(job.id, queue := job_queue.get_queue(job)):
                threading.Thread(target=self._drain_queue, args=[job.id, queue], daemon=True).start()

    def list_running_job_ids(self) -> list[int]:
        with self._condition:
            return [job_id for job_ids in self._running_ids.values() for job_id in job_ids]

    def can_start_job(self, job_id: int, queue: Queue) -> bool:
        with self._condition:
            return job_id not in self._running_ids[queue] and len(self._running_ids[queue]) < CAPACITY[queue]

    def wait_for_progress(self, seconds: float) -> None:
        with self._condition:
            self._condition.wait(seconds)

    def stop_jobs(self, *, timeout_seconds: float = SHUTDOWN_TIMEOUT_SECONDS) -> None:
        """Admit no more jobs, and wait up to `timeout_seconds` for the running ones."""
        with self._condition:
            self._stop_event.set()
            self._condition.wait_for(lambda: not self.list_running_job_ids(), timeout_seconds)

    def _admit_job(self, job_id: int, queue: Queue) -> bool:
        with self._condition:
            if self._stop_event.is_set():
                return False
            if not self.can_start_job(job_id, queue):
                self._backlog_ids[queue].add(job_id)
                return False
            self._backlog_ids[queue].discard(job_id)
            self._running_ids[queue].add(job_id)
            return True

    def _drain_queue(self, job_id: int, queue: Queue) -> None:
        """Run an admitted job, and then the backlog of `queue`, oldest first."""
        while True:
            self._lease_and_run(job_id, queue)
            with self._condition:
                self._running_ids[queue].discard(job_id)
                self._condition.notify_all()
                waiting_ids = self._backlog_ids[queue] - self._running_ids[queue]
                if not (waiting_ids and self._admit_job(job_id := min(waiting_ids), queue)):
                    return

    def _lease_and_run(self, job_id: int, queue: Queue) -> None:
        try:
            if (job := self._lease_job(job_id)) is None:
                return
            if job_queue.get_queue(job) == queue:
                self._attempt_job(job, queue)
            else:  # a duplicate broker message, sent before the job changed queue
                self._release_job(job, partial(job_queue.move_to_slow_queue, job=job))
        except Exception as error:  # The job stays in SQL, and is dispatched again.
            self._wait_before_retry(job_id, error)

    def _lease_job(self, job_id: int) -> RunningJob | None:
        try:
            with self._database.begin_transaction() as session:
                job = job_queue.lease_job(session, job_id, platforms=list(self.bot.platforms))
        except IntegrityError:
            return None  # another job with its ordering key was leased concurrently
        self.queue_error = None
        return job

    def _attempt_job(self, job: RunningJob, queue: Queue) -> None:
        log.debug("job started", job=job.id, task=job.task, attempt=job.attempts)
        compute_slots = self._compute_slots if job_queue.is_slow_ordering_key(job.ordering_key) else None
        try:
            if job.failures >= job_queue.MAX_FAILURES:
                raise PermanentPlatformError(f"it failed or lost its worker {job.failures} times")
            with compute_slots or nullcontext(), self._database.session_factory() as session:
                session.correlation_id, session.interactive = job.correlation_id, job.interactive
                bot = bind_bot(self.bot, session, job_id=job.id, queue=queue, compute_slots=compute_slots)
                run_with_verification(JOB_HANDLERS[type(job.payload)], bot, session, job)
                job_queue.finish_job(session, job)
                session.commit()
        except SlowQueueRequired:
            self._release_job(job, partial(job_queue.move_to_slow_queue, job=job))
        except job_queue.LeaseLostError:
            log.warning("job lease lost", job=job.id, task=job.task)
        except Exception as error:
            self._release_job(job, self._choose_outcome(job, error))

    def _choose_outcome(self, job: RunningJob, error: Exception) -> Callable[[Session], None]:
        if isinstance(error, job_queue.RetryLaterError):
            return partial(job_queue.postpone_job, job=job, seconds=error.seconds)
        if is_transient_error(error):  # not counted as the job's failure
            log.warning("job interrupted", job=job.id, task=job.task, error=format_error_location(error))
            self._stop_event.wait(RETRY_DELAY_SECONDS)
            return partial(job_queue.postpone_job, job=job, seconds=0)
        final = isinstance(error, PermanentPlatformError)
        error_text = f"permanent error: {error}" if final else format_error_location(error)
        log.error("job failed", job=job.id, task=job.task, error=error_text)
        return partial(job_queue.fail_job, job=job, error=error_text, final=final)

    def _release_job(self, job: RunningJob, write_outcome: Callable[[Session], None]) -> None:
        """Keep the lease until `write_outcome` commits, since an expired lease counts as a failure."""
        while True:
            try:
                with self._database.begin_transaction() as session:
                    return write_outcome(session)
            except OperationalError as error:
                if self._wait_before_retry(job.id, error):
                    return None

    def _wait_before_retry(self, job_id: int, error: Exception) -> bool:
        """Return True if the process is stopping."""
        log.warning("cannot write to the jobs table", job=job_id, error=format_error_location(error))
        self.queue_error = error
        return self._stop_event.wait(RETRY_DELAY_SECONDS)
