"""The handler of each task. It runs in the transaction that finishes its job."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from bot import actions, consent_jobs, delivery, middleware, router
from bot.platform import Bot
from bot.slack import visibility
from bot.sync import backfill, history, membership, reconnect
from skills import registry
from skills.matcher import PeriodicTask
from tuskmate.core import heap
from tuskmate.core.clock import get_utc_now
from tuskmate.inference.local_models import EncoderUnavailableError
from tuskmate.jobs import job_queries, job_queue, payloads
from tuskmate.jobs.job_queue import RunningJob
from tuskmate.jobs.payloads import PAYLOAD_TYPES, IndexMessages, Payload
from tuskmate.memory import classification
from tuskmate.memory.correlation import use_message_correlation_id
from tuskmate.memory.operations import health
from tuskmate.memory.search import check_vectors, count_unembedded_items, embed_pending_items, reset_vectors
from tuskmate.services import Services
from tuskmate.storage import expiring_keys
from tuskmate.storage.session import Session
from tuskmate.storage.vector_store import VectorKey, VectorStoreUnavailableError
from workers import purge

JobHandler = Callable[[Bot, Session, RunningJob[Any]], None]

# More than BURST_THRESHOLD messages in BURST_WINDOW, which is 40 a second, is a burst.
BURST_THRESHOLD, BURST_WINDOW = 4, timedelta(seconds=0.1)
MAX_BURST_DELAY = timedelta(seconds=90)


def index_messages(bot: Bot, session: Session, job: RunningJob[IndexMessages]) -> None:
    """Embed and classify one batch, and enqueue its follow-up jobs."""
    consent_jobs.require_known_consent(bot, session)
    has_unembedded = _embed_batch(session, bot.services)
    batch = classification.classify_batch(session, bot.services)
    for message, classification_result in batch.classifications.items():
        if message.live and not message.addressed and message.author and not message.author.bot:
            for listener in registry.LISTENERS:
                if not listener.accepts(bot.services, message, classification_result):
                    continue
                payload = payloads.RunListener(message_id=message.id, listener_name=listener.name)
                with use_message_correlation_id(session, message):
                    job_queue.enqueue_job(session, payload, platform=message.channel.platform)
    # A batch can contain other chats' messages, and each chat waits only for jobs with its own id.
    correlation_ids = {message.correlation_id for message in batch.classifications}
    for correlation_id in correlation_ids - {None, job.correlation_id}:
        with job_queue.use_correlation_id(session, correlation_id, interactive=True):
            job_queue.enqueue_job(session, payloads.ExtractRecords())
    if has_unembedded or batch.has_more:
        # The terminal waits for its own messages, not for a backlog.
        with job_queue.use_correlation_id(session, None if job.interactive else job.correlation_id):
            job_queue.enqueue_job(session, IndexMessages())
    # A separate worker process does not slow the listener, so it continues after a full batch.
    if bot.services.database.is_embedded or len(batch.classifications) < classification.BATCH_SIZE:
        session.commit()
        _wait_for_burst_end(session)


def _embed_batch(session: Session, services: Services) -> bool:
    """Embed and commit one batch. Return True if more items are pending and can be embedded now."""
    try:
        session.commit_at_each_yield(embed_pending_items(session, services, limit=classification.BATCH_SIZE))
    except EncoderUnavailableError, VectorStoreUnavailableError:
        return False  # keyword search still works, and the next index check retries
    return count_unembedded_items(session, services) > 0


def _wait_for_burst_end(session: Session) -> None:
    """Leave the CPU to the listener, whose events time out. Indexing is cheaper in batches anyway."""
    start_time, window, threshold = get_utc_now(), BURST_WINDOW, BURST_THRESHOLD
    while (
        get_utc_now() - start_time < MAX_BURST_DELAY
        and job_queries.count_recently_queued_jobs(session, IndexMessages, window) > threshold
    ):
        session.commit()
        time.sleep(1)
        window, threshold = 10 * BURST_WINDOW, 10 * BURST_THRESHOLD  # a one-second window ignores short gaps


def rebuild_index(bot: Bot, session: Session, job: RunningJob[payloads.RebuildIndex]) -> None:
    session.commit_at_each_yield(reset_vectors(session, bot.services))
    job_queue.enqueue_job(session, IndexMessages())


def move_vectors(bot: Bot, session: Session, job: RunningJob[payloads.MoveVectors]) -> None:
    """Reindex the messages of a merged channel, since a vector's key contains the channel id."""
    keys = [VectorKey(job.payload.old_channel_id, message_id) for message_id in job.payload.message_ids]
    bot.services.vector_store.delete_vectors(bot.services.embedder.name, keys)
    job_queue.enqueue_job(session, IndexMessages())


def check_index(bot: Bot, session: Session, job: RunningJob[payloads.CheckIndex]) -> None:
    with suppress(VectorStoreUnavailableError):
        session.commit_at_each_yield(check_vectors(session, bot.services))
    job_queue.enqueue_job(session, IndexMessages())


def run_watchdog(services: Services, session: Session, now: datetime) -> None:
    heap.trim_heap()
    expiring_keys.delete_expired_keys(session, now)
    middleware.fail_overdue_requests(services, session, now)
    job_queue.enqueue_job(session, payloads.CheckIndex())


def enqueue_periodic_tasks(services: Services, task_names: Iterable[str]) -> None:
    with services.database.begin_transaction() as session:
        for name in task_names:
            job_queue.enqueue_job(session, PAYLOAD_TYPES[name]())


def _build_handler(task: PeriodicTask) -> JobHandler:
    def run_task(bot: Bot, session: Session, _job: RunningJob) -> None:
        session.commit_at_each_yield(task.run(bot.services, session, get_utc_now()))
        health.record_task_run(session, task.payload_type.task)

    return run_task


PERIODIC_TASKS = [
    PeriodicTask(payloads.ScheduleVisibilityCheck, visibility.schedule_check, visibility.CHECK_INTERVAL),
    PeriodicTask(payloads.RunWatchdog, run_watchdog, timedelta(minutes=1)),
    *registry.PERIODIC_TASKS,
]

JOB_HANDLERS: dict[type[Payload], JobHandler] = {
    payloads.HandleMessage: router.handle_message,
    payloads.RunListener: router.run_listener,
    payloads.HandleAction: actions.handle_action,
    payloads.PublishHome: actions.publish_home,
    payloads.DeliverPost: delivery.deliver_post,
    payloads.SyncMembers: membership.run_member_sync_job,
    IndexMessages: index_messages,
    payloads.PurgeDatabaseFiles: purge.purge_files,
    payloads.PurgeErasedData: purge.purge_erased_data,
    payloads.RebuildIndex: rebuild_index,
    payloads.CheckIndex: check_index,
    payloads.CompareSavedRecord: router.compare_saved_record,
    payloads.MoveVectors: move_vectors,
    payloads.PostJoinNotice: history.post_join_notice,
    payloads.SyncChannels: reconnect.sync_channels,
    payloads.FetchHistoryPage: backfill.fetch_next_page,
    payloads.ResumeThreadFetch: history.resume_thread_fetch,
    payloads.CheckChannelVisibility: visibility.check_channels,
    payloads.AuthorizeConsent: consent_jobs.authorize_commands,
    payloads.FinalizeConsent: consent_jobs.finalize_command,
    **{task.payload_type: _build_handler(task) for task in PERIODIC_TASKS},
}
