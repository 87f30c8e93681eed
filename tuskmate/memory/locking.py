"""Each project's ledger lock and problems lock. Both last until the transaction ends.

Take channel locks first, then ledger locks, then problems locks, and name all of one kind in one call, which
sorts them. A later call may add more: if that deadlocks, PostgreSQL aborts one transaction, which is retried.
"""

from collections.abc import Collection, Iterator

from sqlalchemy import ColumnElement, select

from tuskmate.storage import locks
from tuskmate.storage.models.directory import Channel, Project
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.records import Record
from tuskmate.storage.session import Session


def lock_ledger(session: Session, *items: Channel | Message | Record | None) -> None:
    """Lock the ledger of each project that one of `items` belongs to. None is ignored.

    A writer names the records that it changes and the messages that it cites.
    """

    def get_lock_name(item: Channel | Message | Record) -> str:
        channel = item if isinstance(item, Channel) else session.get_one(Channel, item.channel_id)
        return f"ledger:{channel.project_id}"

    while locks.acquire_locks(session, [get_lock_name(item) for item in items if item]):
        pass  # an item may have moved to another project during the wait


def lock_ledgers(session: Session, *conditions: ColumnElement[bool]) -> None:
    """Lock the ledger of each project with a channel that meets `conditions`: without any, every project."""
    _lock_channel_projects(session, "ledger", *conditions)


def lock_problems(session: Session, channel_ids: Collection[int]) -> None:
    """Lock the problems of the projects of `channel_ids`. A direct chat's scope has several."""
    _lock_channel_projects(session, "problems", Channel.id.in_(channel_ids))


def lock_channel_move(session: Session, channel: Channel, target: Project) -> None:
    """Wait for the writers of both projects, so that `channel` stays in a project while that is locked."""
    while locks.acquire_locks(
        session,
        [
            f"{kind}:{project_id}"
            for kind in ("ledger", "problems")
            for project_id in (channel.project_id, target.id)
        ],
    ):
        pass


def _lock_channel_projects(session: Session, kind: str, *conditions: ColumnElement[bool]) -> None:
    project_ids = select(Channel.project_id).where(*conditions).distinct()

    # Lazy, because SQLite's single lock needs no names.
    def iterate_lock_names() -> Iterator[str]:
        yield from (f"{kind}:{project_id}" for project_id in session.scalars(project_ids))

    while locks.acquire_locks(session, iterate_lock_names()):
        pass  # the matching channels, or their projects, may have changed during the wait
