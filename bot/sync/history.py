"""Posts the join notice that starts a backfill, and fetches the thread of a request on demand."""

from datetime import datetime, timedelta

from bot.platform import Bot, ChannelNotFoundError, PermanentPlatformError
from bot.sync import backfill, reconnect
from skills.projects import notice
from tuskmate.core.clock import get_utc_now
from tuskmate.core.events import MessageEvent
from tuskmate.core.logging import log
from tuskmate.jobs import job_queue
from tuskmate.jobs.job_queue import RunningJob
from tuskmate.jobs.payloads import PostJoinNotice, ResumeThreadFetch
from tuskmate.memory import directory, messages
from tuskmate.storage.database import build_upsert
from tuskmate.storage.models.directory import Channel, SyncState
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.sync import ThreadFetch
from tuskmate.storage.session import CommitPoints, Session


def post_join_notice(bot: Bot, session: Session, job: RunningJob[PostJoinNotice]) -> None:
    """Post the notice and start the backfill. The `SyncState` that commits with them prevents a repeat."""
    channel = session.get_one(Channel, job.payload.channel_id)
    if not _is_notice_due(session, channel):
        return
    earliest = get_utc_now() - timedelta(days=bot.services.settings.backfill_days)
    try:
        # The page is not stored. It shows whether history is readable, and the channel's language.
        page = bot.platforms[channel.platform].fetch_history(channel.external_id, since=earliest, cursor=None)
        sample_texts = [event.text for event in page.events if isinstance(event, MessageEvent)]
    except ChannelNotFoundError:
        return
    except PermanentPlatformError:
        sample_texts = None
    directory.lock_channel(session, channel)
    if _is_notice_due(session, channel):
        notice.post_join_notice(bot.services, session, channel, history=sample_texts)
        session.add(
            SyncState(channel=channel, earliest=earliest, gap_started_at=earliest, due_at=get_utc_now())
        )
        reconnect.record_join(session, channel)
        reconnect.enqueue_backfill(session, channel.platform)


def ensure_thread(bot: Bot, session: Session, message: Message) -> CommitPoints:
    """Fetch the thread of `message` unless it is complete. After a failure, the stored part is used."""
    channel, root = message.channel, message.thread
    if root is None or _is_thread_complete(session, channel, root):
        return
    yield from _fetch_thread_pages(bot, session, channel, root, cursor=None, started_at=get_utc_now())


def resume_thread_fetch(bot: Bot, session: Session, job: RunningJob[ResumeThreadFetch]) -> None:
    """Continue a thread from the cursor at which a rate limit or an outage stopped it."""
    payload = job.payload
    channel = session.get_one(Channel, payload.channel_id)
    session.commit_at_each_yield(
        _fetch_thread_pages(
            bot, session, channel, payload.thread, cursor=payload.cursor, started_at=payload.started_at
        )
    )


def _fetch_thread_pages(
    bot: Bot, session: Session, channel: Channel, root: str, *, cursor: str | None, started_at: datetime
) -> CommitPoints:
    """Store every page from `cursor` on, each in its own transaction."""
    try:
        while True:
            page = bot.platforms[channel.platform].fetch_thread(channel.external_id, root, cursor=cursor)
            yield from backfill.store_events(bot, session, channel, page.events)
            yield
            if (cursor := page.cursor) is None:
                break
    except job_queue.RetryLaterError as error:
        if cursor:
            payload = ResumeThreadFetch(
                channel_id=channel.id, thread=root, cursor=cursor, started_at=started_at
            )
            job_queue.enqueue_job(
                session, payload, platform=channel.platform, delay=timedelta(seconds=error.seconds)
            )
            yield
        return
    except PermanentPlatformError as error:
        log.warning("could not fetch a thread", channel=channel.id, code=str(error))
        if cursor:
            return  # the cursor may have expired, so the next request starts again
    insert = build_upsert(session, ThreadFetch).values(
        channel_id=channel.id, thread=root, started_at=started_at
    )
    session.execute(
        insert.on_conflict_do_update(index_elements=["channel_id", "thread"], set_={"started_at": started_at})
    )
    yield


def _is_notice_due(session: Session, channel: Channel) -> bool:
    """Return False for the terminal, which never connects and has no history or audience for a notice."""
    is_connected = reconnect.get_connection_time(session, channel.platform) is not None
    return is_connected and channel.joined and session.get(SyncState, channel.id) is None


def _is_thread_complete(session: Session, channel: Channel, root: str) -> bool:
    """Return True if the thread `root` started, or was fetched, after the last gap in `channel`."""
    connected_at = reconnect.get_connection_time(session, channel.platform)
    state = session.get(SyncState, channel.id)
    if connected_at is None:
        return True
    gapless_since = max(connected_at, state.joined_at) if state else connected_at
    if thread_fetch := session.get(ThreadFetch, (channel.id, root)):
        return thread_fetch.started_at >= gapless_since
    root_message = messages.find_message(session, channel, root)
    receives_all_events = channel.direct_user_id or (state and not state.gap_started_at)
    return bool(
        receives_all_events and root_message and root_message.live and root_message.sent_at >= gapless_since
    )
