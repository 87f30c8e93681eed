"""Finds the changes that were missed before a start or a reconnect."""

import time
from collections.abc import Sequence
from datetime import datetime, timedelta

from sqlalchemy import exists, func, select, update

from bot.platform import Bot, PermanentPlatformError
from bot.sync import membership
from tuskmate.core.clock import get_utc_now
from tuskmate.core.events import ChannelInfo, ChannelKind, ConnectedEvent
from tuskmate.core.logging import log
from tuskmate.jobs import job_queries, job_queue
from tuskmate.jobs.job_queue import RunningJob
from tuskmate.jobs.payloads import FetchHistoryPage, SyncChannels
from tuskmate.memory import directory, freshness
from tuskmate.storage import expiring_keys, locks
from tuskmate.storage.models.directory import Channel, SyncState
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.sync import PlatformConnection
from tuskmate.storage.session import Session

DOWNTIME_THRESHOLD = timedelta(minutes=2)  # a longer gap is downtime
MAX_EVENT_LATENCY = timedelta(seconds=30)  # a newer message may have arrived on the new connection

# Catch-up reads per `QUOTA_PERIOD_SECONDS`, on platforms that have a monthly API quota.
READ_QUOTAS = {"feishu": 30}
QUOTA_PERIOD_SECONDS = 6 * 3600
IDLE_THRESHOLD, IDLE_SYNC_INTERVAL = timedelta(days=14), timedelta(days=1)


def record_gap(session: Session, event: ConnectedEvent) -> None:
    locks.acquire_locks(session, [f"connection:{event.platform}"])
    platform, since = event.platform, event.disconnected_at or _get_last_activity_time(session, event)
    if event.disconnected_at is None or event.at - event.disconnected_at > DOWNTIME_THRESHOLD:
        freshness.record_gap(session, Channel.platform == platform, ended_at=event.at)
    connection = session.merge(PlatformConnection(platform=platform, connected_at=event.at))
    if since is None or event.at - since > DOWNTIME_THRESHOLD:
        connection.downtime_ended_at = event.at
        directory.invalidate_members(session, Channel.platform == platform, Channel.joined.is_(True))
    if since:
        _add_direct_chat_states(session, platform, active_since=since - freshness.LOOKBACK_PERIOD)
        is_on_platform = SyncState.channel_id.in_(select(Channel.id).filter_by(platform=platform))
        statement = update(SyncState).where(is_on_platform, SyncState.gap_started_at.is_(None))
        session.execute(statement.values(gap_started_at=since))
    if not job_queries.is_queued(session, SyncChannels, platform=platform):
        job_queue.enqueue_job(session, SyncChannels(), platform=platform)


def record_join(session: Session, channel: Channel) -> None:
    """No events were delivered for `channel` while the bot was not in it."""
    if get_connection_time(session, channel.platform):
        freshness.record_gap(session, Channel.id == channel.id, ended_at=get_utc_now())


def record_startup(session: Session) -> None:
    """Call before workers start, since a periodic task may run before the listeners have connected."""
    for platform in session.scalars(select(Channel.platform).distinct()).all():
        if get_connection_time(session, platform):
            freshness.record_gap(session, Channel.platform == platform, ended_at=get_utc_now())


def get_connection_time(session: Session, platform: str) -> datetime | None:
    """Return the start of the current uninterrupted connection to `platform`."""
    return session.scalar(select(PlatformConnection.connected_at).filter_by(platform=platform))


def sync_channels(bot: Bot, session: Session, job: RunningJob[SyncChannels]) -> None:
    """Apply the missed joins, removals and visibility changes, and schedule a backfill of the gap."""
    platform, started_at = str(job.platform), get_utc_now()
    if (
        platform in READ_QUOTAS
        and expiring_keys.get_counter(session, _get_quota_key(platform)) >= READ_QUOTAS[platform]
    ):
        raise job_queue.RetryLaterError(QUOTA_PERIOD_SECONDS - time.time() % QUOTA_PERIOD_SECONDS)
    joined_ids = set()
    for channel_info in _list_channels(bot, session, platform):
        joined_ids.add(_apply_listed_channel(session, platform, channel_info).id)
        session.commit()
    statement = select(Channel).join(SyncState).where(Channel.platform == platform)
    for channel in session.scalars(statement).all():
        state = membership.lock_sync_state(session, channel)
        if state and state.joined_at < started_at:
            if channel.id in joined_ids or channel.kind == ChannelKind.DIRECT:
                _schedule_backfill(session, state)
            else:
                membership.remove_channel_state(session, channel)
        session.commit()
    consume_quota(session, platform)
    enqueue_backfill(session, platform)


def consume_quota(session: Session, platform: str) -> None:
    """Count one read against the platform's entry in `READ_QUOTAS`."""
    if platform in READ_QUOTAS:
        expiring_keys.increment_counter(
            session, _get_quota_key(platform), timedelta(seconds=QUOTA_PERIOD_SECONDS)
        )


def enqueue_backfill(session: Session, platform: str) -> None:
    job_queue.enqueue_job(session, FetchHistoryPage(), platform=platform)


def _list_channels(bot: Bot, session: Session, platform: str) -> Sequence[ChannelInfo]:
    """Return the channels that the bot has joined. If the platform refuses, return the stored ones."""
    try:
        return bot.platforms[platform].list_channels()
    except PermanentPlatformError as error:
        log.warning("could not list channels", platform=platform, code=str(error))
        external_ids = select(Channel.external_id).filter_by(
            platform=platform, joined=True, direct_user_id=None
        )
        return [ChannelInfo(id=external_id) for external_id in session.scalars(external_ids)]


def _apply_listed_channel(session: Session, platform: str, channel_info: ChannelInfo) -> Channel:
    channel = membership.apply_channel_info(session, platform, channel_info)
    state = session.get(SyncState, channel.id)
    if state is None or not _is_idle(session, state):
        channel.joined = True
        membership.request_member_sync(session, channel)
        consume_quota(session, platform)
    return channel


def _schedule_backfill(session: Session, state: SyncState) -> None:
    if state.gap_started_at:
        idle_due_at = state.synced_at and _is_idle(session, state) and state.synced_at + IDLE_SYNC_INTERVAL
        state.due_at = idle_due_at or get_utc_now()


def _is_idle(session: Session, state: SyncState) -> bool:
    """Return True if a reconnect should spend no quota on the channel. A reply still syncs its members."""
    if state.channel.platform not in READ_QUOTAS:
        return False
    last_sent_at = session.scalar(select(func.max(Message.sent_at)).filter_by(channel_id=state.channel_id))
    return get_utc_now() - max(state.joined_at, last_sent_at or state.joined_at) > IDLE_THRESHOLD


def _get_last_activity_time(session: Session, event: ConnectedEvent) -> datetime | None:
    connected_at = get_connection_time(session, event.platform)
    if connected_at is None:
        return None
    last_message_time = select(func.max(Message.sent_at)).where(
        Message.channel_id.in_(select(Channel.id).filter_by(platform=event.platform)),
        Message.sent_at.between(connected_at, event.at - MAX_EVENT_LATENCY),
        Message.live,
    )
    return session.scalar(last_message_time) or connected_at


def _add_direct_chat_states(session: Session, platform: str, *, active_since: datetime) -> None:
    """Schedule one backfill of each direct chat active after `active_since`. No platform lists those."""
    is_recently_active = exists().where(
        Message.channel_id == Channel.id, Message.sent_at > active_since, ~Message.erased
    )
    has_no_state = ~exists().where(SyncState.channel_id == Channel.id)
    direct_channel_ids = (
        select(Channel.id)
        .filter_by(platform=platform, kind=ChannelKind.DIRECT)
        .where(is_recently_active, has_no_state)
    )
    session.add_all(
        SyncState(channel_id=channel_id, joined_at=active_since, earliest=active_since)
        for channel_id in session.scalars(direct_channel_ids).all()
    )


def _get_quota_key(platform: str) -> str:
    return f"quota:{platform}:{int(time.time()) // QUOTA_PERIOD_SECONDS}"
