"""Runs the indexing jobs for a command, with a progress bar."""

import click
from cachetools.func import ttl_cache
from rich.console import Console
from rich.progress import Progress

from cli import dependencies, local_models
from tuskmate.jobs import job_queue
from tuskmate.jobs.payloads import IndexMessages, Payload
from tuskmate.memory.operations import health, restore
from tuskmate.services import Services
from workers.in_process import Worker


def wait_for_index(services: Services, *, first_task: type[Payload] = IndexMessages) -> bool:
    """Enqueue `first_task` and wait for the jobs that follow. Return True if everything is indexed."""
    with dependencies.start_command_worker(services) as worker:
        if worker.data_lock.try_acquire():
            local_models.prepare_embedder(worker.services)
        return _run_indexing(worker, first_task)


def resume_restore_indexing(worker: Worker) -> None:
    """Complete an interrupted restore's indexing, unless another process holds the embedded vector store."""
    with worker.services.database.begin_transaction() as session:
        is_pending = restore.is_indexing_pending(session)
    if is_pending and worker.data_lock.try_acquire():
        click.echo("Resuming the indexing of an interrupted restore.", err=True)
        _run_indexing(worker, IndexMessages)


def _run_indexing(worker: Worker, first_task: type[Payload]) -> bool:
    services = worker.services

    def count_unindexed_items() -> int:
        with services.database.begin_transaction() as session:
            return health.count_unindexed_items(session, services)

    services.database.analyze_tables()
    with create_progress() as progress:
        progress_task = progress.add_task("Indexing", total=0)

        @ttl_cache(ttl=1)  # counting is a table scan, and `on_poll` is called many times a second
        def update_progress() -> None:
            remaining_count = count_unindexed_items()
            total = max(progress.tasks[0].total or 0, remaining_count)
            progress.update(progress_task, total=total, completed=total - remaining_count)

        with services.database.begin_transaction() as session:
            session.correlation_id = restore.INDEXING_CORRELATION_ID
            job_queue.enqueue_job(session, first_task())
        worker.wait_for_jobs(restore.INDEXING_CORRELATION_ID, on_poll=update_progress)
    services.database.analyze_tables()
    if unindexed_count := count_unindexed_items():
        click.echo(
            f"{unindexed_count:,} messages are found by keyword only, until the bot indexes them.", err=True
        )
        return False
    with services.database.begin_transaction() as session:
        restore.record_indexing_complete(session)
    return True


def create_progress() -> Progress:
    console = Console(stderr=True)
    return Progress(console=console, disable=not console.is_terminal, transient=True)
