"""Runs jobs on threads of this process, without a broker: for `tuskmate run` and for short commands."""

import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial

from bot.platform import Bot
from tuskmate.jobs import job_queue
from tuskmate.services import Services
from workers.data_lock import DataLock
from workers.dispatcher import Dispatcher, try_step
from workers.executor import JobExecutor
from workers.tasks import PERIODIC_TASKS, enqueue_periodic_tasks


@dataclass(frozen=True)
class Worker:
    executor: JobExecutor
    data_lock: DataLock
    correlation_id: str = field(default_factory=lambda: secrets.token_hex(8))  # unique to this invocation

    @property
    def services(self) -> Services:
        return self.executor.bot.services

    def wait_for_jobs(self, correlation_id: str, *, on_poll: Callable[[], object] = lambda: None) -> None:
        """Wait for every job that has `correlation_id`, whichever process runs it."""
        start_time = time.monotonic()
        while self._has_unfinished_jobs(correlation_id):
            on_poll()
            # Only another process's progress needs polling, and the interval grows with the wait.
            self.executor.wait_for_progress(min(0.02 + (time.monotonic() - start_time) / 20, 1))

    def close(self) -> None:
        # A job that exceeded the shutdown timeout still needs the lock, which the process's exit releases.
        if not self.executor.list_running_job_ids():
            self.data_lock.close()

    def _has_unfinished_jobs(self, correlation_id: str) -> bool:
        if error := self.executor.queue_error:
            self.executor.queue_error = None
            raise error  # such as a full disk: the jobs are kept, but the wait would never end
        with self.services.database.begin_transaction() as session:
            return job_queue.has_unfinished_jobs(
                session, correlation_id, platforms=list(self.executor.bot.platforms)
            )


@contextmanager
def start_in_process_worker(bot: Bot, *, is_bot: bool = False) -> Iterator[Worker]:
    """If `is_bot`, this is the long-running process, to which a command's worker releases the data lock."""
    executor, data_lock = JobExecutor(bot), DataLock(bot.services)

    def try_acquire_lock() -> bool:
        if is_bot:
            return data_lock.try_acquire()
        return data_lock.try_acquire_preemptible(is_idle=not executor.list_running_job_ids())

    with (
        closing(Worker(executor, data_lock)) as worker,
        data_lock.hold_bot_lock() if is_bot else nullcontext(),
        Dispatcher(executor, executor.start_jobs, try_acquire_lock),
    ):
        yield worker


@contextmanager
def start_scheduler(services: Services) -> Iterator[None]:
    """Enqueue each periodic task now, and then at its interval."""
    intervals = {task.payload_type.task: task.interval.total_seconds() for task in PERIODIC_TASKS}
    due_times, stop_event = dict.fromkeys(intervals, time.monotonic()), threading.Event()

    def run_schedule() -> None:
        while not stop_event.wait(min(due_times.values()) - time.monotonic()):
            now = time.monotonic()
            task_names = [name for name, due_time in due_times.items() if due_time <= now]
            has_succeeded = try_step(partial(enqueue_periodic_tasks, services, task_names))
            due_times.update({name: now + (intervals[name] if has_succeeded else 1) for name in task_names})

    threading.Thread(target=run_schedule, daemon=True).start()
    try:
        yield
    finally:
        stop_event.set()
