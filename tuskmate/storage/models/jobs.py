"""The job queue's table. Only `tuskmate.jobs` reads or writes it."""

from enum import StrEnum
from typing import Any

from sqlalchemy import Index, false, text
from sqlalchemy.orm import Mapped, mapped_column

from tuskmate.storage.models.base import Base, Flag, Id, Now


class JobState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    FAILED = "failed"


_IS_RUNNING = text("state = 'running'")


class Job(Base):
    """A finished job is deleted."""

    __tablename__ = "jobs"
    __table_args__ = (
        Index(None, "ordering_key", "id"),
        Index(
            "uq_jobs_running_ordering_key",
            "ordering_key",
            unique=True,
            sqlite_where=_IS_RUNNING,
            postgresql_where=_IS_RUNNING,
        ),
        {"sqlite_autoincrement": True},  # an id that is still in the broker must never be reused
    )

    id: Mapped[Id]
    task: Mapped[str]
    payload: Mapped[dict[str, Any]]
    ordering_key: Mapped[str]  # at most one job per key runs at a time
    ordered: Mapped[Flag]  # later ordered jobs with its key wait for it, even between retries
    platform: Mapped[str | None]  # the platform whose client the handler needs
    correlation_id: Mapped[str | None]  # lets a command wait for all the work that it caused
    interactive: Mapped[Flag] = mapped_column(server_default=false())  # a terminal chat waits for it
    state: Mapped[JobState] = mapped_column(default=JobState.QUEUED, index=True)
    attempts: Mapped[int] = mapped_column(default=0)
    failures: Mapped[int] = mapped_column(default=0)
    created_at: Mapped[Now]
    due_at: Mapped[Now]  # for a running job, the expiry of its lease
    error: Mapped[str | None]
