"""Ingests terminal input lines through the shared ingestion path, and lists the replies."""

import secrets
from datetime import datetime

from sqlalchemy import func, select

from bot import ingestion
from bot.terminal.client import PLATFORM
from bot.terminal.parser import InputLine, parse_mentions
from tuskmate.core import events
from tuskmate.core.clock import get_utc_now, resolve_local_time
from tuskmate.core.events import ChannelInfo, ChannelKind, UserInfo
from tuskmate.memory import access, directory, messages
from tuskmate.services import Services
from tuskmate.storage.models.directory import Channel, Person
from tuskmate.storage.models.outbox import Post
from tuskmate.storage.session import Session


def ingest_line(services: Services, line: InputLine, *, correlation_id: str | None = None) -> None:
    with services.database.begin_transaction() as session:
        sent_at = _resolve_time(services, line.time)
        event = _build_event(session, line, _upsert_membership(session, line), sent_at)
    ingestion.ingest_event(services, event, correlation_id=correlation_id)


def get_last_post_id(session: Session) -> int:
    return session.scalar(select(func.max(Post.id))) or 0


def list_posts_after(session: Session, post_id: int, correlation_id: str | None = None) -> list[Post]:
    """Return the latest version of each sent post after `post_id`, filtered by `correlation_id` if set."""
    statement = select(Post).join(Post.channel).where(Post.id > post_id, Post.sent_at.is_not(None))
    if correlation_id:
        statement = statement.where(Post.correlation_id == correlation_id)
    posts = session.scalars(statement.where(Channel.platform == PLATFORM).order_by(Post.id))
    return sorted({post.external_id: post for post in posts}.values(), key=lambda post: post.id)


def _upsert_membership(session: Session, line: InputLine) -> Channel:
    """Upsert the channel and the user of `line`, and add the user as a member."""
    stored_channel = directory.find_channel(session, PLATFORM, line.channel)
    channel = directory.upsert_channel(
        session, PLATFORM, ChannelInfo(id=line.channel, kind=_resolve_channel_kind(line, stored_channel))
    )
    channel.joined, channel.members_synced_at = True, get_utc_now()
    zone = f"UTC{line.time:%z}" if line.time and line.time.tzinfo else None
    user = directory.upsert_person(session, PLATFORM, UserInfo(id=line.user, zone=zone, guest=line.guest))
    user.guest = bool(user.guest)
    if not (line.click and access.has_departed(session, channel, user)):
        directory.add_member(session, channel, user, admin=line.admin)
    if channel.kind == ChannelKind.DIRECT:
        channel.direct_user = user
    if (
        line.project
        and (project := directory.get_or_create_project(session, line.project)).id != channel.project_id
    ):
        directory.link_channel(session, channel, project, share=channel.kind == ChannelKind.PUBLIC)
    return channel


def _resolve_channel_kind(line: InputLine, stored_channel: Channel | None) -> ChannelKind | None:
    if line.direct:
        return ChannelKind.DIRECT
    if stored_channel and stored_channel.kind == ChannelKind.DIRECT:
        return None
    if line.private:
        return ChannelKind.PRIVATE
    return ChannelKind.PUBLIC if stored_channel is None or line.private is False else None


def _build_event(session: Session, line: InputLine, channel: Channel, sent_at: datetime) -> events.Event:
    channel_info, user = ChannelInfo(id=line.channel), UserInfo(id=line.user)
    if line.click:
        return events.ActionEvent(
            platform=PLATFORM,
            at=sent_at,
            channel=line.channel,
            person=user,
            button=line.click,
            text=line.text or "",
        )
    if line.delete:
        return events.MessageDeletedEvent(platform=PLATFORM, at=sent_at, channel=channel_info, id=line.delete)
    user_names = list(session.scalars(select(Person.external_id).where(Person.platform == PLATFORM)))
    text, mentions_bot, mentioned_names = parse_mentions(line.text or "", user_names)
    message_id = line.id or secrets.token_hex(4)
    return events.MessageEvent(
        platform=PLATFORM,
        at=sent_at,
        channel=channel_info,
        id=message_id,
        author=user,
        text=text,
        thread=line.thread,
        mentions=tuple(UserInfo(id=name) for name in mentioned_names),
        mentions_bot=mentions_bot,
        edited_at=get_utc_now() if messages.find_message(session, channel, message_id) else None,
    )


def _resolve_time(services: Services, time: datetime | None) -> datetime:
    if time is None:
        return get_utc_now()
    return time if time.tzinfo else resolve_local_time(time.replace(tzinfo=services.settings.zone))
