"""The job queue. A job is a row that commits with the change that caused it; a broker carries only its id."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache, cached_property
from typing import Any, NamedTuple, cast

from sqlalchemy import ColumnElement, Select, Text, and_, bindparam, delete, exists, func, or_, select, update
from sqlalchemy.orm import aliased

from tuskmate.core.clock import get_utc_now
from tuskmate.jobs.payloads import PAYLOAD_TYPES, HandleAction, HandleMessage, Payload, PurgeErasedData, Queue
from tuskmate.storage.models.jobs import Job, JobState
from tuskmate.storage.session import Session

LEASE_DURATION = timedelta(seconds=15)  # renewed while the job's process is alive
MAX_FAILURES = 6
QUEUE_CHANGED = "queue changed"  # a key of `session.info`: the commit wakes the dispatcher
_PURGE_JOB = "purge job"  # a key of `session.info`: a transaction and its `PurgeErasedData` job
_SLOW_PREFIX = "slow:"
_PLATFORM_FILTER = or_(Job.platform.is_(None), Job.platform.in_(bindparam("platforms", expanding=True)))


class RetryLaterError(Exception):
    """Raised by a job to run again after `seconds`. It is not counted as a failure."""

    def __init__(self, seconds: float) -> None:
        super().__init__(f"retry after {seconds:g} s")
        self.seconds = seconds


class LeaseLostError(Exception):
    """Another worker has leased the job, so this worker's writes must not commit."""


class RunnableJob(NamedTuple):
    id: int
    task: str
    attempts: int
    ordering_key: str


@dataclass(frozen=True)
class RunningJob[P: Payload = Payload]:
    """A snapshot of a job's row, taken when it was leased."""

    id: int
    task: str
    payload_json: dict[str, Any]
    ordering_key: str
    platform: str | None
    correlation_id: str | None
    interactive: bool
    attempts: int  # the fencing token of the lease
    failures: int
    created_at: datetime

    @cached_property
    def payload(self) -> P:
        """Parsed on first use, so that an invalid payload fails the job instead of its lease."""
        return cast(P, PAYLOAD_TYPES[self.task].model_validate(self.payload_json))


@contextmanager
def use_correlation_id(
    session: Session, correlation_id: str | None, *, interactive: bool = False
) -> Iterator[None]:
    """Attribute the jobs and posts that `session` creates inside the block to `correlation_id`."""
    previous_values = session.correlation_id, session.interactive
    session.correlation_id, session.interactive = correlation_id, interactive
    try:
        yield
    finally:
        session.correlation_id, session.interactive = previous_values


def enqueue_job(
    session: Session,
    payload: Payload,
    *,
    ordering_key: str | None = None,
    ordered: bool = False,
    platform: str | None = None,
    delay: timedelta = timedelta(),
) -> Job:
    """Add a job for `payload`. `ordering_key` and `ordered=True` override the defaults of its class."""
    default_key = payload.ordering_key.format(task=payload.task, platform=platform, **dict(payload))
    job = Job(
        task=payload.task,
        payload=_serialize_payload(payload),
        ordering_key=ordering_key or default_key,
        ordered=ordered or payload.ordered,
        platform=platform,
        correlation_id=session.correlation_id,
        interactive=session.interactive,
        due_at=get_utc_now() + delay,
    )
    session.add(job)
    session.info[QUEUE_CHANGED] = True
    return job


def enqueue_purge(
    session: Session, *, cache_keys: Collection[str] = (), message_ids: Collection[int] = ()
) -> None:
    """Add `cache_keys` and `message_ids` to the transaction's single `PurgeErasedData` job."""
    transaction, job = session.info.get(_PURGE_JOB, (None, None))
    if job is None or transaction is not session.get_transaction():
        job = enqueue_job(session, PurgeErasedData())
        session.info[_PURGE_JOB] = (session.get_transaction(), job)
    payload = PurgeErasedData.model_validate(job.payload)
    job.payload = _serialize_payload(
        PurgeErasedData(
            cache_keys=(*payload.cache_keys, *cache_keys), message_ids=(*payload.message_ids, *message_ids)
        )
    )


def list_runnable_jobs(session: Session, *, platforms: Collection[str]) -> list[RunnableJob]:
    """Return the next due job of each idle ordering key, if its platform is NULL or in `platforms`."""
    rows = session.connection().execute(
        _build_runnable_query(), {"now": get_utc_now(), "platforms": list(platforms)}
    )
    return sorted(RunnableJob(*row) for row in rows)


def lease_job(session: Session, job_id: int, *, platforms: Collection[str] = ()) -> RunningJob | None:
    """Lease `job_id`. Return None if it is missing, not runnable, or needs a platform outside `platforms`.

    A job with an empty payload replaces its due, unordered duplicates.
    """
    job = session.scalar(
        update(Job)
        .where(Job.id == job_id, _build_runnable_filter(), _PLATFORM_FILTER)
        .values(state=JobState.RUNNING, attempts=Job.attempts + 1, due_at=get_utc_now() + LEASE_DURATION)
        .returning(Job)
        .execution_options(synchronize_session=False, populate_existing=True),
        {"now": get_utc_now(), "platforms": list(platforms)},
    )
    if job is None:
        return None
    if not job.payload:
        duplicate_ids = _select_unlocked_ids(
            Job.task == job.task,
            Job.ordering_key == job.ordering_key,
            Job.correlation_id.is_not_distinct_from(job.correlation_id),
            Job.payload.cast(Text) == "{}",
            ~Job.ordered,
            Job.state == JobState.QUEUED,
            Job.due_at <= get_utc_now(),
        )
        session.execute(delete(Job).where(Job.id.in_(duplicate_ids)))
    return RunningJob(
        id=job.id,
        task=job.task,
        payload_json=job.payload,
        ordering_key=job.ordering_key,
        platform=job.platform,
        correlation_id=job.correlation_id,
        interactive=job.interactive,
        attempts=job.attempts,
        failures=job.failures,
        created_at=job.created_at,
    )


def renew_leases(session: Session, job_ids: Collection[int]) -> None:
    running_ids = _select_unlocked_ids(Job.id.in_(job_ids), Job.state == JobState.RUNNING)
    session.execute(update(Job).where(Job.id.in_(running_ids)).values(due_at=get_utc_now() + LEASE_DURATION))


def reclaim_expired_jobs(session: Session, *, include_unexpired: bool = False) -> None:
    """Requeue the jobs whose lease has expired. Only a sole worker may set `include_unexpired`.

    That counts as a failure, since the job may have crashed its worker.
    """
    conditions = [Job.state == JobState.RUNNING]
    if not include_unexpired:
        conditions.append(Job.due_at <= get_utc_now())
    if session.scalar(select(exists().where(*conditions))):
        statement = update(Job).where(Job.id.in_(_select_unlocked_ids(*conditions)))
        session.execute(
            statement.values(state=JobState.QUEUED, due_at=get_utc_now(), failures=Job.failures + 1)
        )
        session.info[QUEUE_CHANGED] = True


def finish_job(session: Session, job: RunningJob) -> None:
    """Delete `job` in the transaction that contains its writes, so that they commit at most once."""
    if session.scalar(delete(Job).where(_build_lease_filter(job)).returning(Job.id)) is None:
        raise LeaseLostError
    session.info[QUEUE_CHANGED] = True


def postpone_job(session: Session, job: RunningJob, seconds: float) -> None:
    _release_lease(session, job, state=JobState.QUEUED, due_at=get_utc_now() + timedelta(seconds=seconds))


def fail_job(session: Session, job: RunningJob, error: str, *, final: bool = False) -> None:
    """Retry `job` with exponential backoff. If `final`, or after `MAX_FAILURES`, keep it as failed."""
    state = JobState.FAILED if final or job.failures + 1 >= MAX_FAILURES else JobState.QUEUED
    due_at = get_utc_now() + timedelta(seconds=2**job.failures)
    _release_lease(session, job, state=state, due_at=due_at, failures=job.failures + 1, error=error)


def retry_failed_jobs(session: Session) -> int:
    """Requeue every failed job, and return their count."""
    now = get_utc_now()
    statement = (
        update(Job)
        .where(Job.state == JobState.FAILED)
        .values(state=JobState.QUEUED, failures=0, error=None, created_at=now, due_at=now)
    )
    session.info[QUEUE_CHANGED] = True
    return len(session.scalars(statement.returning(Job.id)).all())


def fail_overdue_requests(
    session: Session, *, created_before: datetime
) -> list[HandleMessage | HandleAction]:
    """End the request jobs that have failed or predate `created_before`. Return each one's payload once."""
    statement = select(Job).where(
        Job.task.in_([HandleMessage.task, HandleAction.task]),
        or_(Job.created_at < created_before, Job.state == JobState.FAILED),
        ~func.coalesce(Job.error, "").startswith("overdue"),
    )
    payloads: list[HandleMessage | HandleAction] = []
    for job in session.scalars(statement.with_for_update(skip_locked=True)).all():
        session.info[QUEUE_CHANGED] = True
        if job.task == HandleAction.task:
            payloads.append(HandleAction.model_validate(job.payload))
            session.delete(job)  # its payload contains the user's input
        else:
            payloads.append(HandleMessage.model_validate(job.payload))
            job.state, job.error = JobState.FAILED, f"overdue, after {job.error}" if job.error else "overdue"
    return payloads


def clear_failed_job_texts(session: Session) -> None:
    """Clear the form input of failed `HandleAction` jobs, since a form is prefilled with a record's text."""
    for job in session.scalars(select(Job).filter_by(task=HandleAction.task, state=JobState.FAILED)):
        if job.payload.get("text"):
            job.payload = {**job.payload, "text": ""}


def get_queue(job: RunningJob | RunnableJob) -> Queue:
    return (
        Queue.SLOW if is_slow_ordering_key(job.ordering_key) else PAYLOAD_TYPES.get(job.task, Payload).queue
    )


def move_to_slow_queue(session: Session, job: RunningJob) -> None:
    """Release `job.ordering_key`. Jobs that move from one key share a slow key, and keep their order."""
    ordering_key = get_slow_ordering_key(job.ordering_key)
    _release_lease(session, job, state=JobState.QUEUED, ordering_key=ordering_key, due_at=job.created_at)


def get_slow_ordering_key(ordering_key: str) -> str:
    return ordering_key if is_slow_ordering_key(ordering_key) else _SLOW_PREFIX + ordering_key


def is_slow_ordering_key(ordering_key: str) -> bool:
    return ordering_key.startswith(_SLOW_PREFIX)


def has_unfinished_jobs(session: Session, correlation_id: str, *, platforms: Collection[str]) -> bool:
    """Return True if `correlation_id` has a job that is not failed, postponed or outside `platforms`."""
    # The clock is read before the query runs; alone, it would count a job queued in between as postponed.
    is_future = and_(Job.due_at > get_utc_now(), Job.due_at > Job.created_at)
    is_postponed = and_(Job.state == JobState.QUEUED, Job.failures == 0, is_future)
    has_jobs = exists().where(
        Job.correlation_id == correlation_id, Job.state != JobState.FAILED, ~is_postponed, _PLATFORM_FILTER
    )
    return bool(session.scalar(select(has_jobs), {"platforms": list(platforms)}))


def _serialize_payload(payload: Payload) -> dict[str, Any]:
    """Omit default values, so that `lease_job` recognizes an empty payload."""
    return payload.model_dump(mode="json", exclude_defaults=True)


def _release_lease(session: Session, job: RunningJob, **values: object) -> None:
    session.execute(update(Job).where(_build_lease_filter(job)).values(**values))
    session.info[QUEUE_CHANGED] = True


def _build_lease_filter(job: RunningJob) -> ColumnElement[bool]:
    return and_(Job.id == job.id, Job.attempts == job.attempts, Job.state == JobState.RUNNING)


def _select_unlocked_ids(*conditions: ColumnElement[bool]) -> Select[int]:
    """Skip locked rows, so that a statement over many jobs cannot deadlock."""
    return select(Job.id).where(*conditions).with_for_update(skip_locked=True).correlate(None)


@cache  # it runs after most commits, and costs more to build than to run
def _build_runnable_query() -> Select[int, str, int, str]:
    first_ids = select(func.min(Job.id)).where(_build_runnable_filter(), _PLATFORM_FILTER)
    return select(Job.id, Job.task, Job.attempts, Job.ordering_key).where(
        Job.id.in_(first_ids.group_by(Job.ordering_key).correlate(None))
    )


@cache
def _build_runnable_filter() -> ColumnElement[bool]:
    """Match a due job whose ordering key is idle and, if it is ordered, has no queued ordered predecessor."""
    other_job = aliased(Job)
    busy_keys = select(other_job.ordering_key).where(other_job.state == JobState.RUNNING)
    has_predecessor = exists().where(
        other_job.ordering_key == Job.ordering_key,
        other_job.id < Job.id,
        other_job.ordered,
        other_job.state == JobState.QUEUED,
    )
    is_due = and_(Job.state == JobState.QUEUED, Job.due_at <= bindparam("now"))
    return and_(is_due, Job.ordering_key.not_in(busy_keys), or_(~Job.ordered, ~has_predecessor))
