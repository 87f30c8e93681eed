"""Read-only queries on the jobs table, for code that depends on the progress of other jobs."""

from collections.abc import Collection
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import ColumnElement, Select, and_, exists, func, or_, select

from tuskmate.core.clock import get_utc_now
from tuskmate.jobs.job_queue import RunningJob, get_slow_ordering_key
from tuskmate.jobs.payloads import (
    PAYLOAD_TYPES,
    DeliverPost,
    HandleAction,
    HandleMessage,
    Payload,
    SyncChannels,
)
from tuskmate.storage.models.jobs import Job, JobState
from tuskmate.storage.session import Session

_IS_QUEUED = Job.state == JobState.QUEUED
_IS_PENDING = Job.state != JobState.FAILED  # queued or running


class FailedJob(NamedTuple):
    id: int
    task: str
    error: str | None
    created_at: datetime


def list_failed_jobs(session: Session) -> list[FailedJob]:
    statement = select(Job.id, Job.task, Job.error, Job.created_at).filter_by(state=JobState.FAILED)
    return [FailedJob(*row) for row in session.execute(statement.order_by(Job.id))]


def measure_backlog(session: Session, now: datetime) -> tuple[int, float]:
    """Return the number of queued jobs that are due at `now`, and the longest wait in seconds."""
    statement = select(func.count(), func.min(Job.due_at)).where(_IS_QUEUED, Job.due_at <= now)
    job_count, earliest_due_at = session.execute(statement).one()
    return job_count, (now - earliest_due_at).total_seconds() if earliest_due_at else 0


def count_recently_queued_jobs(session: Session, payload_type: type[Payload], window: timedelta) -> int:
    conditions = (Job.task == payload_type.task, _IS_QUEUED, Job.created_at > get_utc_now() - window)
    return session.scalars(select(func.count()).where(*conditions)).one()


def list_imminent_tasks(
    session: Session,
    payload_types: Collection[type[Payload]],
    *,
    platforms: Collection[str],
    window: timedelta,
) -> list[tuple[type[Payload], str]]:
    """Return the distinct payload types and platforms of failure-free jobs that are due within `window`."""
    statement = select(Job.task, Job.platform).where(
        Job.task.in_([payload_type.task for payload_type in payload_types]),
        Job.platform.in_(platforms),
        _IS_PENDING,
        Job.failures == 0,
        Job.due_at < get_utc_now() + window,
    )
    return [(PAYLOAD_TYPES[task], str(platform)) for task, platform in session.execute(statement.distinct())]


def find_request_ordering_key(session: Session, message_id: int, post_ids: Select[int]) -> str | None:
    """Return the ordering key of a pending job that handles `message_id` or delivers one of `post_ids`.

    `post_ids` is a subquery, because a handler that commits between two statements would be missed by both.
    """
    is_handler = and_(Job.task == HandleMessage.task, Job.payload["message_id"].as_integer() == message_id)
    is_delivery = and_(Job.task == DeliverPost.task, Job.payload["post_id"].as_integer().in_(post_ids))
    return session.scalar(select(Job.ordering_key).where(or_(is_handler, is_delivery), _IS_PENDING).limit(1))


def is_pending(session: Session, job_id: int) -> bool:
    return _has_job(session, Job.id == job_id, _IS_PENDING)


def is_queued(
    session: Session,
    payload_type: type[Payload],
    *,
    platform: str | None = None,
    ordering_key: str | None = None,
) -> bool:
    """Return True if a `payload_type` job for `platform` has yet to start, under `ordering_key` if given."""
    key_filter = [Job.ordering_key == ordering_key] if ordering_key else []
    return _has_job(session, Job.task == payload_type.task, _IS_QUEUED, Job.platform == platform, *key_filter)


def has_error_free_job(session: Session, payload_type: type[Payload]) -> bool:
    return _has_job(session, Job.task == payload_type.task, Job.error.is_(None))


def has_slow_predecessor(session: Session, job: RunningJob) -> bool:
    """Return True if an earlier job that moved from `job.ordering_key` to the slow queue is pending."""
    slow_key = get_slow_ordering_key(job.ordering_key)
    return _has_job(session, Job.ordering_key == slow_key, Job.id < job.id, _IS_PENDING)


def has_pending_requests(session: Session, platform: str, *, max_age: timedelta) -> bool:
    """Return True if a message or an action from `platform`, newer than `max_age`, awaits its reply."""
    return _has_job(
        session,
        Job.task.in_([HandleMessage.task, HandleAction.task]),
        Job.platform == platform,
        _IS_PENDING,
        Job.created_at > get_utc_now() - max_age,
    )


def is_syncing_channels(session: Session, platforms: Collection[str], *, max_age: timedelta) -> bool:
    """Return True if a `SyncChannels` job, newer than `max_age` and not yet retried, is running or due."""
    now = get_utc_now()
    return _has_job(
        session,
        Job.task == SyncChannels.task,
        Job.platform.in_(platforms),
        Job.attempts <= 1,
        Job.created_at > now - max_age,
        or_(Job.state == JobState.RUNNING, Job.due_at <= now),
    )


def _has_job(session: Session, *conditions: ColumnElement[bool]) -> bool:
    return bool(session.scalar(select(exists().where(*conditions))))
