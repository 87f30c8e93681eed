"""Synchronizes each channel's kind and member list, which are the inputs of the access check.

Events can be late, duplicated or reordered. So an event may only restrict access and invalidate the member
list; the list that the platform returns is authoritative.
"""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, Select, delete, or_, select

from bot.platform import Bot, ChannelNotFoundError, MemberList, PermanentPlatformError
from bot.sync import people
from tuskmate.core import events
from tuskmate.core.clock import get_utc_now
from tuskmate.core.events import ChannelInfo, ChannelKind, UserInfo
from tuskmate.core.logging import log
from tuskmate.jobs import job_queries, job_queue
from tuskmate.jobs.job_queue import RunningJob
from tuskmate.jobs.payloads import PostJoinNotice, SyncMembers
from tuskmate.memory import directory, membership_observations
from tuskmate.storage.models.directory import Channel, Membership, Person, SyncState
from tuskmate.storage.models.sync import PlatformConnection
from tuskmate.storage.session import CommitPoints, Session

MIN_SYNC_INTERVAL = timedelta(minutes=1)
MAX_CHANNEL_SYNC_WAIT = timedelta(seconds=10)
MAX_SYNCS_PER_DIRECT_REPLY = 10


def apply_channel_info(session: Session, platform: str, channel_info: ChannelInfo) -> Channel:
    """Get or create the channel, lock it, and apply the fields of `channel_info` that do not widen access."""
    stored_channel = directory.find_channel(session, platform, channel_info.id)
    channel = stored_channel or directory.upsert_channel(session, platform, channel_info)
    directory.lock_channel(session, channel)
    becomes_public = channel_info.kind == ChannelKind.PUBLIC and channel.kind == ChannelKind.PRIVATE
    if stored_channel is None or becomes_public:
        request_member_sync(session, channel)
    restrictive_fields = {
        "kind": None if becomes_public else channel_info.kind,
        "external": channel_info.external or None,
    }
    return directory.update_channel(channel, channel_info.model_copy(update=restrictive_fields))


def apply_channel_event(session: Session, channel: Channel, event: events.ChannelEvent) -> None:
    match event:
        case events.BotJoinedEvent():
            channel.joined = True
            if event.inviter:
                channel.inviter_id = directory.upsert_person(session, event.platform, event.inviter).id
        case events.BotLeftEvent():
            directory.mark_bot_removed(session, channel)
            membership_observations.expire_observations(session, channel, before=get_utc_now())
        case events.MemberJoinedEvent():
            person = directory.upsert_person(session, event.platform, event.person)
            membership_observations.record_observation(
                session, channel, person, is_member=True, observed_at=event.at
            )
        case events.MemberLeftEvent():
            person = directory.upsert_person(session, event.platform, event.person)
            directory.remove_member(session, channel, person)
            membership_observations.record_observation(
                session, channel, person, is_member=False, observed_at=event.at
            )
    request_member_sync(session, channel)


def check_author_membership(session: Session, channel: Channel, author: Person, *, sent_at: datetime) -> None:
    """Record that `author` was a member at `sent_at`, unless a current, complete member list says so.

    A complete list that omits `author` is fetched again, at most once per `MIN_SYNC_INTERVAL`.
    """
    if author.bot:
        return
    if channel.kind == ChannelKind.DIRECT:
        channel.direct_user = author
        return
    is_listed = directory.is_member(session, channel, author)
    if not is_listed or channel.members_partial or directory.is_member_list_stale(channel):
        membership_observations.record_observation(
            session, channel, author, is_member=True, observed_at=sent_at
        )
    if channel.members_synced_at and not (is_listed or channel.members_partial):
        request_member_sync(
            session,
            channel,
            delay=max(channel.members_synced_at + MIN_SYNC_INTERVAL - get_utc_now(), timedelta()),
        )


def apply_user_event(session: Session, event: events.UserChangedEvent) -> None:
    """Update the profile. A deactivated or demoted account leaves its channels without leave events."""
    person = directory.find_person(session, event.platform, event.person.id)
    if person and person.guest is False and event.person.guest:
        for channel in session.scalars(
            select(Channel).where(Channel.id.in_(_select_channel_ids([person])))
        ).all():
            request_member_sync(session, channel)
    directory.upsert_person(session, event.platform, event.person)


def request_member_sync(session: Session, channel: Channel, *, delay: timedelta = timedelta()) -> None:
    """Invalidate the member list of `channel`, and enqueue a sync that runs after `delay`."""
    if channel.kind != ChannelKind.DIRECT:
        directory.invalidate_members(session, Channel.id == channel.id)
        job_queue.enqueue_job(
            session, SyncMembers(channel_id=channel.id), platform=channel.platform, delay=delay
        )


def remove_channel_state(session: Session, channel: Channel) -> None:
    """Reset `channel` after the bot's confirmed removal, so that a later join starts over."""
    if channel.joined:
        membership_observations.expire_observations(session, channel, before=get_utc_now())
    directory.mark_bot_removed(session, channel)
    channel.inviter_id = None
    session.execute(delete(SyncState).filter_by(channel_id=channel.id))


def lock_sync_state(session: Session, channel: Channel) -> SyncState | None:
    """Lock `channel` and return its current state. A removal of the bot deletes that under the same lock."""
    directory.lock_channel(session, channel)
    return session.get(SyncState, channel.id)


def run_member_sync_job(bot: Bot, session: Session, job: RunningJob[SyncMembers]) -> None:
    channel = session.get_one(Channel, job.payload.channel_id)
    if channel.members_synced_at is None:
        session.commit_at_each_yield(_sync_members(bot, session, channel))
    if downtime_end := _get_downtime_end(session, channel.platform):
        # A member may have become a guest, or lost admin rights, while no events were received.
        outdated_members = _list_members(session, channel, Person.synced_at < downtime_end)
        users = [UserInfo(id=member.external_id) for member in outdated_members]
        session.commit_at_each_yield(people.look_up_people(bot, session, channel.platform, users))


def ensure_members_synced(
    bot: Bot, session: Session, channel: Channel, asker: Person | None = None
) -> CommitPoints:
    """Fetch the member lists and profiles that the access check needs for a reply in `channel`."""
    if job_queries.is_syncing_channels(session, bot.platforms, max_age=MAX_CHANNEL_SYNC_WAIT):
        raise job_queue.RetryLaterError(0.2)  # a channel in the reply's scope may have become private
    if channel.kind != ChannelKind.DIRECT and directory.is_member_list_stale(channel):
        yield from _sync_members(bot, session, channel)
    if channel.direct_user:
        yield from _sync_stale_channels(bot, session, channel.direct_user)
    if asker and asker.guest is None:
        yield from people.sync_people(bot, session, channel.platform, [UserInfo(id=asker.external_id)])


def _sync_members(bot: Bot, session: Session, channel: Channel) -> CommitPoints:
    """Discard the fetched list if an event invalidated it meanwhile: that event enqueued another sync."""
    session.refresh(channel)
    version = channel.membership_version
    try:
        member_list = bot.platforms[channel.platform].fetch_members(channel.external_id)
    except ChannelNotFoundError:
        if _lock_and_compare_version(session, channel, version):
            remove_channel_state(session, channel)
    except PermanentPlatformError as error:
        log.warning("could not list members", channel=channel.id, code=str(error))
        channel.members_synced_at, channel.members_partial = None, True
    else:
        if member_list:
            yield from people.sync_people(bot, session, channel.platform, member_list.members)
        if _lock_and_compare_version(session, channel, version):
            if member_list:
                _store_member_list(session, channel, member_list)
            channel.members_synced_at = get_utc_now()
    if channel.members_partial and (downtime_end := _get_downtime_end(session, channel.platform)):
        membership_observations.expire_observations(session, channel, before=downtime_end)
    if channel.joined and channel.kind != ChannelKind.DIRECT and not session.get(SyncState, channel.id):
        job_queue.enqueue_job(session, PostJoinNotice(channel_id=channel.id), platform=channel.platform)
    yield


def _store_member_list(session: Session, channel: Channel, member_list: MemberList) -> None:
    directory.upsert_channel(session, channel.platform, member_list.channel)
    was_joined = channel.joined or session.get(SyncState, channel.id) is not None
    if was_joined and not member_list.joined:
        remove_channel_state(session, channel)
    channel.joined, channel.members_partial = member_list.joined, member_list.is_partial
    members = people.load_people(session, channel.platform, [user.id for user in member_list.members])
    if not member_list.is_partial:
        former_members = set(_list_members(session, channel)) - set(members.values())
        membership_observations.record_observation(
            session, channel, *former_members, is_member=False, observed_at=get_utc_now()
        )
    directory.set_members(session, channel, members.values(), admins=member_list.admins)
    if channel.kind == ChannelKind.DIRECT and members:
        channel.direct_user = members[member_list.members[0].id]


def _list_members(session: Session, channel: Channel, *conditions: ColumnElement[bool]) -> Sequence[Person]:
    members = select(Person).join(Membership).where(Membership.channel_id == channel.id, *conditions)
    return session.scalars(members).all()


def _get_downtime_end(session: Session, platform: str) -> datetime | None:
    return session.scalar(select(PlatformConnection.downtime_ended_at).filter_by(platform=platform))


def _lock_and_compare_version(session: Session, channel: Channel, expected_version: int) -> bool:
    directory.lock_channel(session, channel)
    return channel.membership_version == expected_version


def _sync_stale_channels(bot: Bot, session: Session, person: Person) -> CommitPoints:
    """Refresh the invalidated, then the expired, member lists of the channels that `person` is in.

    A channel whose list stays invalidated is excluded from the scope of a direct reply.
    """
    is_member = Channel.id.in_(_select_channel_ids(directory.list_accounts(session, person)))
    is_stale = or_(
        Channel.members_synced_at.is_(None),
        Channel.members_synced_at < get_utc_now() - directory.MEMBER_LIST_TTL,
    )
    stale_channels = (
        select(Channel)
        .where(is_member, is_stale, Channel.joined, Channel.platform.in_(bot.platforms))
        .order_by(Channel.members_synced_at.nulls_first())
    )
    with suppress(job_queue.RetryLaterError):
        for channel in session.scalars(stale_channels.limit(MAX_SYNCS_PER_DIRECT_REPLY)).all():
            yield from _sync_members(bot, session, channel)


def _select_channel_ids(members: Sequence[Person]) -> Select[int]:
    return select(Membership.channel_id).where(Membership.person_id.in_([member.id for member in members]))
