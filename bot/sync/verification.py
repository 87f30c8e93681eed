"""Looks up the messages that a job depends on, applies missed edits and deletions, and reruns the job."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

from sqlalchemy import select

from bot.message_lookup import LookupResult, MessageRef
from bot.platform import Bot, PermanentPlatformError
from bot.sync import backfill
from tuskmate.core.logging import log
from tuskmate.jobs import job_queue
from tuskmate.jobs.job_queue import RunningJob
from tuskmate.memory import freshness
from tuskmate.storage.database import build_in_clause
from tuskmate.storage.models.directory import Channel
from tuskmate.storage.models.messages import Message
from tuskmate.storage.session import CommitPoints, Session

MAX_RUNS_PER_LEASE = 10
REQUEUE_DELAY_SECONDS = 1


def run_with_verification(
    task: Callable[[Bot, Session, RunningJob], None], bot: Bot, session: Session, job: RunningJob
) -> None:
    """Run `task`. Each UnverifiedMessagesError rolls it back, as any retry does, and runs it again.

    A rate limit or an outage during a lookup postpones the job; completed lookups stay committed.
    """
    session.verifiable_platforms = list(bot.platforms)
    for _ in range(MAX_RUNS_PER_LEASE):
        try:
            return task(bot, session, job)
        except freshness.UnverifiedMessagesError as error:
            session.rollback()
            session.commit_at_each_yield(_verify_messages(bot, session, error.message_ids))
    raise job_queue.RetryLaterError(REQUEUE_DELAY_SECONDS)


def _verify_messages(bot: Bot, session: Session, message_ids: Collection[int]) -> CommitPoints:
    statement = select(
        Message.channel_id,
        Message.external_id,
        Message.thread,
        Message.sent_at,
        freshness.build_seen_filter(),
    )
    refs_by_channel: dict[int, list[MessageRef]] = defaultdict(list)
    rows = session.execute(statement.where(build_in_clause(Message.id, message_ids)))
    for channel_id, external_id, thread, sent_at, was_seen in rows:
        refs_by_channel[channel_id].append(MessageRef(external_id, thread, sent_at, was_seen))
    for channel_id, refs in refs_by_channel.items():
        yield from _verify_channel(bot, session, session.get_one(Channel, channel_id), refs)


def _verify_channel(bot: Bot, session: Session, channel: Channel, refs: Sequence[MessageRef]) -> CommitPoints:
    try:
        for result in bot.platforms[channel.platform].look_up_messages(channel.external_id, refs):
            yield from _apply_result(bot, session, channel, result)
    except PermanentPlatformError as error:
        # A missing scope or an unreadable channel is no evidence of a deletion.
        log.warning("message lookup refused", channel=channel.id, code=str(error))
        yield from _apply_result(
            bot, session, channel, LookupResult(inconclusive_ids=[ref.id for ref in refs])
        )


def _apply_result(bot: Bot, session: Session, channel: Channel, result: LookupResult) -> CommitPoints:
    """Ignore messages that are not stored, since they may predate the backfill window."""
    statement = select(Message.external_id).where(
        Message.channel_id == channel.id, Message.external_id.in_([event.id for event in result.events])
    )
    stored_ids = set(session.scalars(statement))
    yield from backfill.store_events(
        bot, session, channel, [event for event in result.events if event.id in stored_ids]
    )
    freshness.record_lookup(session, channel, result.inconclusive_ids, was_listed=False)
    yield
