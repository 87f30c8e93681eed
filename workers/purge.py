"""Completes an erasure in the non-transactional stores: the cache, Chroma and SQLite's files."""

from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from sqlalchemy import select

from bot.platform import Bot
from tuskmate.jobs import job_queries, job_queue
from tuskmate.jobs.job_queue import RunningJob
from tuskmate.jobs.payloads import IndexMessages, PurgeDatabaseFiles, PurgeErasedData
from tuskmate.services import Services
from tuskmate.storage.models.messages import Message
from tuskmate.storage.session import Session
from tuskmate.storage.sqlite_purge import purge_database_files
from tuskmate.storage.vector_store import VectorKey, VectorStoreUnavailableError

BYTES_PER_DELAY_SECOND = 10_000_000
MAX_DELAY_SECONDS = 120


def purge_erased_data(bot: Bot, session: Session, job: RunningJob[PurgeErasedData]) -> None:
    """Clear the cache and the vectors, then queue `PurgeDatabaseFiles` for SQLite's files."""
    services = bot.services
    for key in job.payload.cache_keys:
        services.cache.delete_value(key)
    _delete_vectors(services, session, job.payload.message_ids)
    job_queue.clear_failed_job_texts(session)
    job_queue.enqueue_job(session, IndexMessages())
    if services.database.is_embedded:
        session.commit()  # a purge that is already queued must start after these writes
        _schedule_file_purge(services, session)


def _delete_vectors(services: Services, session: Session, message_ids: tuple[int, ...]) -> None:
    """Delete them ahead of any indexing backlog. If Chroma is unavailable, indexing deletes them later."""
    statement = select(Message.channel_id, Message.id).where(
        Message.id.in_(message_ids), Message.embedded_with.is_(None)
    )
    with suppress(VectorStoreUnavailableError):
        services.vector_store.delete_vectors(
            services.embedder.name, [VectorKey(*row) for row in session.execute(statement)]
        )


def _schedule_file_purge(services: Services, session: Session) -> None:
    """Erasures share one delayed purge. One that a command waits for gets no delay."""
    if session.correlation_id:
        job_queue.enqueue_job(session, PurgeDatabaseFiles())
    elif not job_queries.is_queued(session, PurgeDatabaseFiles):
        delay = timedelta(seconds=_get_delay_seconds(services))
        job_queue.enqueue_job(session, PurgeDatabaseFiles(), delay=delay)


def purge_files(bot: Bot, session: Session, job: RunningJob[PurgeDatabaseFiles]) -> None:
    services = bot.services
    # The job can be restored from a backup into PostgreSQL.
    if services.database.is_embedded and not purge_database_files(_get_database_path(services)):
        raise job_queue.RetryLaterError(max(1, _get_delay_seconds(services)))


def _get_delay_seconds(services: Services) -> float:
    """A purge reads the whole file, so a delay proportional to its size bounds the share of CPU time."""
    return min(_get_database_path(services).stat().st_size / BYTES_PER_DELAY_SECOND, MAX_DELAY_SECONDS)


def _get_database_path(services: Services) -> Path:
    return Path(str(services.database.engine.url.database))
