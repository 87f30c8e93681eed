"""The Celery app, worker and beat of the server stack. A broker message carries only a job's id."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from celery import Celery, signals

from bot.platform import Bot
from tuskmate.core.errors import OperatorError
from tuskmate.core.settings import Settings
from tuskmate.jobs import job_queue
from tuskmate.jobs.job_queue import RunnableJob
from tuskmate.jobs.payloads import Queue
from tuskmate.services import Services
from workers.dispatcher import Dispatcher
from workers.executor import CAPACITY, JobExecutor
from workers.tasks import PERIODIC_TASKS, enqueue_periodic_tasks

BROKER_QUEUES = {Queue.FAST: "tuskmate", Queue.SLOW: "tuskmate.slow"}
RUN_JOB_TASK, SCHEDULE_TASK = "run_job", "enqueue_periodic_tasks"
DELIVERY_TIMEOUT_SECONDS = 3
_SOCKET_OPTIONS = {"socket_timeout": 5, "socket_connect_timeout": 2, "socket_keepalive": True}


def create_app(settings: Settings) -> Celery:
    app = Celery("tuskmate", broker=settings.redis_url, set_as_current=False)
    app.conf.update(
        task_default_queue=BROKER_QUEUES[Queue.FAST],
        task_queues={name: {} for name in BROKER_QUEUES.values()},
        task_ignore_result=True,
        task_publish_retry=False,  # the job is in SQL, and the dispatcher's next poll retries
        broker_transport_options={**_SOCKET_OPTIONS, "max_retries": 0},
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        worker_enable_remote_control=False,
        worker_prefetch_multiplier=0,  # a limit stalls the threads pool for a second whenever it is reached
    )
    return app


def run_worker(bot: Bot, *, on_ready: Callable[[], None], on_shutdown: Callable[[], None]) -> None:
    """Run Celery's worker until SIGTERM or SIGINT, which calls `on_shutdown`, and until its jobs finish."""
    executor, app = JobExecutor(bot), create_app(bot.services.settings)

    @app.task(name=RUN_JOB_TASK, shared=False)
    def run_job(job_id: int, queue: str) -> None:
        executor.run_job(job_id, Queue(queue))

    @app.task(name=SCHEDULE_TASK, shared=False)
    def enqueue_tasks(*task_names: str) -> None:
        enqueue_periodic_tasks(bot.services, task_names)

    def begin_shutdown(**_arguments: object) -> None:
        executor.stop_jobs(timeout_seconds=0)
        on_shutdown()

    _keep_logging_configuration()
    signals.worker_ready.connect(lambda **_: on_ready(), weak=False)
    signals.worker_shutting_down.connect(begin_shutdown, weak=False)
    worker = app.Worker(
        pool_cls="threads",
        concurrency=sum(CAPACITY.values()),  # `executor` limits each queue to its own capacity
        quiet=True,
        without_heartbeat=True,
        without_mingle=True,
        without_gossip=True,
    )
    with Dispatcher(executor, _Publisher(app, executor).publish_jobs):
        worker.start()
        if not executor.is_stopping:
            raise OperatorError("The Celery worker stopped after an error, which is in the log.")


def run_beat(services: Services, *, on_ready: Callable[[], None]) -> None:
    """Run Celery's beat until SIGTERM or SIGINT."""
    app = create_app(services.settings)
    app.conf.update(
        # Beat waits for an unavailable broker, since an unsent entry would be skipped for a whole interval.
        task_publish_retry=True,
        task_publish_retry_policy={"max_retries": None, "interval_step": 1, "interval_max": 5},
        broker_transport_options=_SOCKET_OPTIONS,
        beat_schedule={
            name: {"task": SCHEDULE_TASK, "schedule": task.interval, "args": [name]}
            for task in PERIODIC_TASKS
            for name in [task.payload_type.task]
        },
    )
    # Beat counts from its own start, so without this a frequent restart would starve a long interval.
    enqueue_periodic_tasks(services, app.conf.beat_schedule)
    _keep_logging_configuration()
    signals.beat_init.connect(lambda **_: on_ready(), weak=False)
    app.Beat(scheduler="celery.beat:Scheduler", quiet=True).run()


@contextmanager
def start_publisher(bot: Bot) -> Iterator[None]:
    """Publish runnable jobs to the broker, from a process that runs none."""
    with Dispatcher(JobExecutor(bot), _Publisher(create_app(bot.services.settings)).publish_jobs):
        yield


class _Publisher:
    """Publishes each job once. A worker, which has an `executor`, also republishes what the broker lost."""

    def __init__(self, app: Celery, executor: JobExecutor | None = None) -> None:
        self._send_job, self._executor = partial(app.send_task, RUN_JOB_TASK), executor
        self._publish_times: dict[RunnableJob, float] = {}

    def publish_jobs(self, jobs: Sequence[RunnableJob]) -> None:
        # A job that stops being runnable is dropped here, and published again if it becomes runnable.
        self._publish_times = {job: self._publish_times[job] for job in jobs if job in self._publish_times}
        for job in jobs:
            queue = job_queue.get_queue(job)
            if job not in self._publish_times or self._is_undelivered(job, queue):
                self._send_job([job.id, queue.value], queue=BROKER_QUEUES[queue])
                self._publish_times[job] = time.monotonic()

    def _is_undelivered(self, job: RunnableJob, queue: Queue) -> bool:
        is_overdue = time.monotonic() - self._publish_times[job] > DELIVERY_TIMEOUT_SECONDS
        return is_overdue and self._executor is not None and self._executor.can_start_job(job.id, queue)


def _keep_logging_configuration() -> None:
    """Celery replaces the root logger's handlers unless `setup_logging` has a receiver."""
    signals.setup_logging.connect(lambda **_: None, weak=False)
