"""The state of background jobs, read from the database only."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import func, select

from tuskmate.core.clock import get_utc_now
from tuskmate.core.errors import PermissionDeniedError
from tuskmate.jobs import job_queries
from tuskmate.memory.access import Principal
from tuskmate.memory.search import count_unembedded_items
from tuskmate.services import Services
from tuskmate.storage import expiring_keys
from tuskmate.storage.database import build_upsert
from tuskmate.storage.models.messages import Message, Stage
from tuskmate.storage.models.state import TaskRun
from tuskmate.storage.models.usage import LLMCall
from tuskmate.storage.session import Session


@dataclass(frozen=True)
class Health:
    """The field names are JSON fields of `tuskmate status`."""

    queued: int
    oldest_queued_seconds: float
    failed: Sequence[job_queries.FailedJob]
    index_lag: int
    awaiting_extraction: int
    last_runs: dict[str, datetime]  # by periodic task
    model_failure: str | None  # the error code of the latest LLM call, or None if it succeeded
    platform_calls: dict[str, int]  # this month


def get_health(session: Session, principal: Principal, services: Services) -> Health:
    if not principal.is_operator:
        raise PermissionDeniedError
    now = get_utc_now()
    queued_count, oldest_queued_seconds = job_queries.measure_backlog(session, now)
    return Health(
        queued=queued_count,
        oldest_queued_seconds=oldest_queued_seconds,
        failed=job_queries.list_failed_jobs(session),
        index_lag=count_unindexed_items(session, services),
        awaiting_extraction=_count_messages_at_stage(session, Stage.AWAITING_EXTRACTION),
        last_runs={run.task: run.finished_at for run in session.scalars(select(TaskRun))},
        model_failure=session.scalar(select(LLMCall.failure).order_by(LLMCall.id.desc()).limit(1)),
        platform_calls=expiring_keys.list_counters(session, f"calls:{now:%Y-%m}:"),
    )


def count_unindexed_items(session: Session, services: Services) -> int:
    return max(_count_messages_at_stage(session, Stage.NEW), count_unembedded_items(session, services))


def _count_messages_at_stage(session: Session, stage: Stage) -> int:
    return session.scalars(select(func.count()).where(Message.stage == stage)).one()


def record_task_run(session: Session, task: str) -> None:
    values = {"finished_at": get_utc_now()}
    insert = build_upsert(session, TaskRun).values(task=task, **values)
    session.execute(insert.on_conflict_do_update(index_elements=["task"], set_=values))
