"""The unit of work that an entry point opens and passes down."""

from collections.abc import Collection, Iterator

from sqlalchemy import ColumnElement, orm

# A use case that works in batches is a generator. Each `yield` asks its entry point to commit.
type CommitPoints = Iterator[None]


class Session(orm.Session):
    """Only an entry point commits it. Skills pass it to use cases, and call none of its methods."""

    # The entry point sets both, and the jobs that this session enqueues inherit them.
    correlation_id: str | None = None  # lets a command wait for all the work that it caused
    interactive: bool = False  # a terminal chat waits, so backlog processing is left to other jobs

    # The inputs of the checks in `tuskmate.memory.freshness`.
    verifiable_platforms: Collection[str] = ()  # those that the job has clients for; no other is checked
    unreadable_message_filter: ColumnElement[bool] | None = None

    def commit_at_each_yield(self, commit_points: CommitPoints | None) -> None:
        """Run each batch of `commit_points` in its own transaction. None means that there is one batch."""
        for _ in commit_points or ():
            self.commit()
