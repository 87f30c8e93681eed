"""Fetches a channel's history from its `SyncState`, one page per job: after a join, and after each gap."""

import time
from collections.abc import Sequence
from datetime import datetime, timedelta

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import and_, func, select

from bot import consent
from bot.message_lookup import MIN_VISIBLE_PERIOD
from bot.platform import Bot, ChannelNotFoundError, HistoryPage, PermanentPlatformError, Platform
from bot.sync import membership, people, reconnect
from tuskmate.core.clock import get_utc_now
from tuskmate.core.events import ChannelKind, MessageDeletedEvent, MessageEvent
from tuskmate.core.logging import log
from tuskmate.jobs import job_queries, job_queue
from tuskmate.jobs.job_queue import RunningJob
from tuskmate.jobs.payloads import FetchHistoryPage, IndexMessages
from tuskmate.memory import directory, freshness, messages
from tuskmate.memory.erasure import deletion
from tuskmate.memory.ingestion import erase_deleted_message, store_messages
from tuskmate.storage.models.directory import Channel, SyncState
from tuskmate.storage.models.messages import Message
from tuskmate.storage.session import CommitPoints, Session

MAX_PAGES_PER_MINUTE = 40  # Slack allows 50, and replies need some
REQUEST_PRIORITY_WINDOW = timedelta(seconds=20)
PERMANENT_ERROR_RETRY_DELAY = timedelta(days=1)
MAX_THREAD_INACTIVITY, MAX_INACTIVE_THREADS = timedelta(days=14), 5
MAX_DELETION_CANDIDATES = 5_000
PLATFORMS_LISTING_DELETIONS = {"feishu"}  # other platforms omit deleted messages from history


class BackfillCursor(BaseModel):
    """The position of a backfill, which fetches the channel's pages first and then those of each thread."""

    model_config = ConfigDict(serialize_by_alias=True)  # the aliases are the keys in `SyncState.cursor`

    since: datetime
    is_channel_listed: bool = Field(default=False, alias="listed")
    threads: list[str] = []
    cursor: str | None = None
    # The thread of each message that was stored before the backfill and is not in a fetched page yet.
    unseen: dict[str, str | None] = {}
    has_events: bool = Field(default=False, alias="met_any")

    def fetch_page(self, platform: Platform, channel: str) -> HistoryPage:
        if not self.is_channel_listed:
            return platform.fetch_history(channel, since=self.since, cursor=self.cursor)
        try:
            return platform.fetch_thread(channel, self.threads[0], cursor=self.cursor)
        except ChannelNotFoundError:
            raise
        except PermanentPlatformError:
            self._skip_deletion_check()
            return HistoryPage(events=[], threads=[], cursor=None)

    def apply_page(self, page: HistoryPage) -> None:
        if self.is_channel_listed and not (page.events or self.cursor or self.threads[0] in self.unseen):
            self._skip_deletion_check()  # the platform may be hiding the thread
        for event in page.events:
            self.unseen.pop(event.id, None)
        self.cursor, self.has_events = page.cursor, self.has_events or bool(page.events)
        if self.is_channel_listed:
            self.threads = self.threads if page.cursor else self.threads[1:]
            return
        self.is_channel_listed = page.cursor is None
        unseen_roots = filter(None, self.unseen.values()) if self.is_channel_listed else []
        self.threads = list(dict.fromkeys([*self.threads, *page.threads, *unseen_roots]))

    @property
    def is_finished(self) -> bool:
        return self.is_channel_listed and not self.threads

    def _skip_deletion_check(self) -> None:
        self.unseen = {
            message_id: root for message_id, root in self.unseen.items() if root != self.threads[0]
        }


def fetch_next_page(bot: Bot, session: Session, job: RunningJob[FetchHistoryPage]) -> None:
    """Fetch one page of the channel with the earliest `due_at`, so that no long backfill starves another."""
    platform = str(job.platform)
    scheduled_states = (
        select(SyncState).join(Channel).where(Channel.platform == platform, SyncState.due_at.is_not(None))
    )
    state = session.scalar(scheduled_states.order_by(SyncState.due_at).limit(1))
    if state is None or state.due_at is None:
        return
    if (delay_seconds := (state.due_at - get_utc_now()).total_seconds()) > 0:
        raise job_queue.RetryLaterError(delay_seconds)
    _require_fetch_capacity(bot, session, platform)
    session.commit_at_each_yield(_sync_page(bot, session, state.channel))
    reconnect.enqueue_backfill(session, platform)


def store_events(
    bot: Bot,
    session: Session,
    channel: Channel,
    events: Sequence[MessageEvent | MessageDeletedEvent],
    *,
    is_gap_backfill: bool = False,
) -> CommitPoints:
    """Store history and apply its consent commands; no other message is answered. Leaves `channel` locked."""
    posts = [event for event in events if isinstance(event, MessageEvent)]
    unnamed_users = {
        user.id: user
        for post in posts
        for user in (post.author, *post.mentions)
        if not (user.name or user.bot)
    }
    stored_people = people.load_people(session, channel.platform, unnamed_users)
    new_users = [user for user in unnamed_users.values() if user.id not in stored_people]
    yield from people.sync_people(bot, session, channel.platform, new_users)
    directory.lock_channel(session, channel)
    for event in events:
        if isinstance(event, MessageDeletedEvent):
            erase_deleted_message(session, channel, event)
    if posts := consent.apply_commands(session, bot.services.settings, channel, posts, live=False):
        _mark_missed_edits(session, channel, posts)
        store_messages(session, bot.services.settings, channel, posts, is_gap_backfill=is_gap_backfill)
        freshness.record_lookup(session, channel, [post.id for post in posts], was_listed=True)
        job_queue.enqueue_job(session, IndexMessages())


def _mark_missed_edits(session: Session, channel: Channel, posts: Sequence[MessageEvent]) -> None:
    """Clear `live` on messages with a missed edit, so that reprocessing them triggers no reply."""
    for post in posts:
        message = messages.find_message(session, channel, post.id) if post.edited_at else None
        if message and not message.addressed and message.edited_at != post.edited_at:
            message.live = False


def _require_fetch_capacity(bot: Bot, session: Session, platform: str) -> None:
    if job_queries.has_pending_requests(session, platform, max_age=REQUEST_PRIORITY_WINDOW):
        raise job_queue.RetryLaterError(0.5)
    minute, second = divmod(int(time.time()), 60)
    if (
        bot.services.cache.increment_counter(f"history:{platform}:{minute}", ttl_seconds=60)
        > MAX_PAGES_PER_MINUTE
    ):
        raise job_queue.RetryLaterError(60 - second)


def _sync_page(bot: Bot, session: Session, channel: Channel) -> CommitPoints:
    """Fetch and store one page. The bot can be removed between any two transactions, which ends the sync."""
    if (state := membership.lock_sync_state(session, channel)) is None:
        return
    earliest, joined_at = state.earliest, state.joined_at
    is_gap_backfill = state.synced_at is not None or channel.kind == ChannelKind.DIRECT
    if state.cursor:
        cursor = BackfillCursor.model_validate(state.cursor)
    else:
        cursor = _start_backfill(session, state, is_gap_backfill=is_gap_backfill)
    yield  # a gap that starts after this commit is left for the next backfill

    def lock_current_state() -> SyncState | None:
        current_state = membership.lock_sync_state(session, channel)
        return current_state if current_state and current_state.joined_at == joined_at else None

    try:
        page = cursor.fetch_page(bot.platforms[channel.platform], channel.external_id)
    except PermanentPlatformError as error:
        if state := lock_current_state():
            _abort_backfill(session, state, cursor, error)
        return
    events = [event for event in page.events if event.at >= earliest]
    yield from store_events(bot, session, channel, events, is_gap_backfill=is_gap_backfill)
    if (state := lock_current_state()) is None:
        return
    if is_gap_backfill:
        reconnect.consume_quota(session, channel.platform)
    cursor.apply_page(page)
    if cursor.is_finished:
        _finish_backfill(session, state, cursor)
    else:
        state.cursor, state.due_at = cursor.model_dump(mode="json"), get_utc_now()


def _start_backfill(session: Session, state: SyncState, *, is_gap_backfill: bool) -> BackfillCursor:
    since = max(state.earliest, (state.gap_started_at or get_utc_now()) - freshness.LOOKBACK_PERIOD)
    # The platform may hide older messages, such as those that came from an export.
    visible_since = max(
        since, state.joined_at - freshness.LOOKBACK_PERIOD, get_utc_now() - MIN_VISIBLE_PERIOD
    )
    cursor = BackfillCursor(
        since=since,
        threads=_list_inactive_threads(session, state, since) if state.synced_at else [],
        unseen=_load_expected_messages(session, state, visible_since) if is_gap_backfill else {},
    )
    state.cursor, state.gap_started_at = cursor.model_dump(mode="json"), None
    return cursor


def _load_expected_messages(session: Session, state: SyncState, since: datetime) -> dict[str, str | None]:
    """Return the thread of each stored message that history should list. It lists no slash commands."""
    is_slash_command = and_(Message.addressed, Message.text.startswith("/"))
    statement = select(Message.external_id, Message.thread).where(
        Message.channel_id == state.channel_id, Message.sent_at > since, ~Message.erased, ~is_slash_command
    )
    return dict(
        session.execute(statement.order_by(Message.sent_at.desc()).limit(MAX_DELETION_CANDIDATES)).all()
    )


def _list_inactive_threads(session: Session, state: SyncState, since: datetime) -> list[str]:
    """Return the latest threads with no stored reply after `since`. History may omit their new replies."""
    last_reply_at = func.max(Message.sent_at)
    reply_filters = (Message.thread.is_not(None), Message.sent_at > since - MAX_THREAD_INACTIVITY)
    statement = select(Message.thread).where(Message.channel_id == state.channel_id, *reply_filters)
    statement = (
        statement.group_by(Message.thread).having(last_reply_at <= since).order_by(last_reply_at.desc())
    )
    return list(filter(None, session.scalars(statement.limit(MAX_INACTIVE_THREADS))))


def _finish_backfill(session: Session, state: SyncState, cursor: BackfillCursor) -> None:
    """Erase the messages that the backfill did not list, unless it was empty, which may be a fault."""
    channel = state.channel
    for external_id in (
        cursor.unseen if cursor.has_events and channel.platform not in PLATFORMS_LISTING_DELETIONS else []
    ):
        if message := messages.find_message(session, channel, external_id):
            deletion.erase_message(session, message)
    state.cursor, state.synced_at = {}, get_utc_now()
    state.due_at = state.gap_started_at and get_utc_now()
    if channel.kind == ChannelKind.DIRECT and not state.gap_started_at:
        session.delete(state)


def _abort_backfill(
    session: Session, state: SyncState, cursor: BackfillCursor, error: PermanentPlatformError
) -> None:
    """Schedule a restart of the backfill: a cursor can expire, and a missing scope can be granted."""
    log.warning("could not read history", channel=state.channel_id, code=str(error))
    reconnect.consume_quota(session, state.channel.platform)
    if state.channel.kind == ChannelKind.DIRECT:
        session.delete(state)
        return
    state.cursor, state.gap_started_at = {}, cursor.since + freshness.LOOKBACK_PERIOD
    state.due_at = get_utc_now() + PERMANENT_ERROR_RETRY_DELAY
    if isinstance(error, ChannelNotFoundError):
        membership.request_member_sync(session, state.channel)
