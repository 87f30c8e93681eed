"""Closes imported public channels that have become private. No event reports a channel without the bot."""

from datetime import datetime, timedelta
from typing import TYPE_CHECKING, cast

from sqlalchemy import ColumnElement, and_, exists, func, select

from bot.platform import Bot, ChannelNotFoundError, PermanentPlatformError
from bot.slack.parser import PLATFORM
from bot.sync import reconnect
from tuskmate.core.clock import get_utc_now
from tuskmate.core.events import ChannelInfo, ChannelKind
from tuskmate.core.logging import log
from tuskmate.jobs import job_queries, job_queue
from tuskmate.jobs.job_queue import RunningJob
from tuskmate.jobs.payloads import CheckChannelVisibility
from tuskmate.memory import directory
from tuskmate.services import Services
from tuskmate.storage.models.directory import Channel, Person
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.sync import ChannelImport
from tuskmate.storage.session import Session

if TYPE_CHECKING:
    from bot.slack.client import SlackClient

CHECK_INTERVAL = timedelta(hours=1)
MAX_AUTHOR_LOOKUPS = 3


def build_unjoined_public_filter() -> ColumnElement[bool]:
    return and_(Channel.platform == PLATFORM, Channel.kind == ChannelKind.PUBLIC, ~Channel.joined)


def close_channel(session: Session, channel: Channel) -> None:
    """Mark `channel` as private. Only an admin or the operator can share it again."""
    directory.update_channel(channel, ChannelInfo(id=channel.external_id, kind=ChannelKind.PRIVATE))
    session.flush()


def get_or_create_import(session: Session, channel: Channel) -> ChannelImport:
    if channel_import := session.get(ChannelImport, channel.id):
        return channel_import
    channel_import = ChannelImport(channel_id=channel.id, project_id=channel.project_id)
    session.add(channel_import)
    session.flush()
    return channel_import


def schedule_check(_services: Services, session: Session, _now: datetime) -> None:
    """Queue the check as a job of its own, which only a worker with a Slack client leases."""
    is_queued = job_queries.has_error_free_job(session, CheckChannelVisibility)
    has_channels = session.scalar(select(exists().where(build_unjoined_public_filter())))
    if has_channels and not is_queued and reconnect.get_connection_time(session, PLATFORM):
        job_queue.enqueue_job(session, CheckChannelVisibility(), platform=PLATFORM)


def check_channels(bot: Bot, session: Session, job: RunningJob[CheckChannelVisibility]) -> None:
    """Commits after each channel, so a rate limit loses no progress."""
    slack = cast("SlackClient", bot.platforms[PLATFORM])
    channels = session.scalars(select(Channel).where(build_unjoined_public_filter())).all()
    try:
        workspace_id, public_ids = slack.get_workspace_id(), slack.list_public_channel_ids()
    except PermanentPlatformError as error:
        log.warning("could not list public channels", code=str(error))
        return
    for channel in channels:
        channel_import = session.get(ChannelImport, channel.id)
        origin_workspace_id = channel_import.workspace_id if channel_import else None
        is_public = channel.external_id in public_ids
        try:
            if not is_public and origin_workspace_id not in (None, workspace_id):
                continue
            is_public = is_public or slack.fetch_channel(channel.external_id).kind == ChannelKind.PUBLIC
        except ChannelNotFoundError:
            # Slack gives this error for a private channel, and for any channel of another workspace.
            was_visible = channel.members_synced_at or (channel_import and channel_import.confirmed_public_at)
            if not (origin_workspace_id or was_visible or _has_workspace_author(bot, session, channel)):
                continue
        except PermanentPlatformError as error:
            log.warning("could not check channel visibility", channel=channel.id, code=str(error))
            continue
        directory.lock_channel(session, channel)
        if is_public:
            channel_import = get_or_create_import(session, channel)
            channel_import.confirmed_public_at = get_utc_now()
        elif not channel.joined:
            close_channel(session, channel)
            log.info("closed a channel that is no longer public", channel=channel.id)
        session.commit()


def _has_workspace_author(bot: Bot, session: Session, channel: Channel) -> bool:
    """Return True if one of the most active authors in `channel` belongs to the bot's workspace."""
    statement = (
        select(Person.external_id)
        .join(Message, Message.author_id == Person.id)
        .where(Message.channel_id == channel.id, ~Person.bot)
        .group_by(Person.external_id)
        .order_by(func.count().desc())
    )
    for external_id in session.scalars(statement.limit(MAX_AUTHOR_LOOKUPS)).all():
        try:
            if bot.platforms[PLATFORM].fetch_user(external_id).guest is False:
                return True
        except PermanentPlatformError:
            continue
    return False
