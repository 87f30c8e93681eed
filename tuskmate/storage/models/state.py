"""The state of background work."""

from datetime import datetime

from sqlalchemy.orm import Mapped, mapped_column

from tuskmate.storage.models.base import Base, Flag


class ExpiringKey(Base):
    __tablename__ = "expiring_keys"

    name: Mapped[str] = mapped_column(primary_key=True)
    count: Mapped[int]
    expires_at: Mapped[datetime] = mapped_column(index=True)


class TaskRun(Base):
    """The latest completed run of a periodic task."""

    __tablename__ = "task_runs"

    task: Mapped[str] = mapped_column(primary_key=True)
    finished_at: Mapped[datetime]


class RestoreProgress(Base):
    """Exists from the commit of a restore until `tuskmate restore` completes."""

    __tablename__ = "restore_progress"

    sha256: Mapped[str] = mapped_column(primary_key=True)  # of the backup file
    is_indexed: Mapped[Flag]
