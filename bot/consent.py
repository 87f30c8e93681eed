"""Applies consent commands at ingestion, before any job runs and before the messages around them are stored.

`pause` and `resume` need an admin. If the member list is not current, the command stays pending and the
channel's later messages are deferred until `consent_jobs.authorize_commands` has asked the platform.
"""

from collections.abc import Sequence
from datetime import datetime

from bot import addressing
from tuskmate.core.clock import get_utc_now
from tuskmate.core.events import ChannelKind, CommandEvent, MessageEvent
from tuskmate.core.settings import Settings
from tuskmate.jobs import job_queue
from tuskmate.jobs.payloads import AuthorizeConsent
from tuskmate.memory import directory, freshness, ingestion, messages, query_analysis
from tuskmate.memory.consent import commands
from tuskmate.storage.models.consent import ConsentAction, ConsentCommand, DeferredMessage
from tuskmate.storage.models.directory import Channel, SyncState
from tuskmate.storage.session import Session
from tuskmate.text.normalization import detect_language

MAX_COMMAND_LENGTH = 400


def parse_action(settings: Settings, text: str) -> ConsentAction | None:
    """Return the consent command that the router would run for `text`, if any."""
    if len(text) > MAX_COMMAND_LENGTH:
        return None
    names = (match.command.name for match in addressing.match_commands(settings, text.strip()))
    action = next((ConsentAction(name) for name in names if name in ConsentAction), None)
    return None if action is None or query_analysis.is_plain_question(text) else action


def add_command(
    session: Session, settings: Settings, channel: Channel, post: MessageEvent, *, live: bool
) -> ConsentCommand | None:
    """Insert a pending command if `post` is a consent command that was not received before."""
    if not (action := _parse_post(settings, channel, post)):
        return None
    stored_message = messages.find_message(session, channel, post.id)
    is_unchanged = stored_message is not None and (
        stored_message.erased or post.edited_at in (None, stored_message.edited_at)
    )
    if is_unchanged or commands.find_command(session, channel, post.id, action):
        return None
    effective_at = post.edited_at or post.at
    is_top_level = isinstance(post, CommandEvent) or channel.kind == ChannelKind.DIRECT
    command = ConsentCommand(
        channel=channel,
        external_id=post.id,
        thread=post.thread or (None if is_top_level else post.id),
        language=detect_language(post.text),
        author=directory.upsert_person(session, channel.platform, post.author, current=live),
        action=action,
        effective_at=effective_at,
        live=live,
        acknowledged=not live and _predates_joining(session, channel, effective_at),
    )
    session.add(command)
    session.flush()
    return command


def apply_commands(
    session: Session, settings: Settings, channel: Channel, posts: Sequence[MessageEvent], *, live: bool
) -> list[MessageEvent]:
    """Apply the consent commands in `posts`, and return the posts that are not deferred.

    The caller holds the lock of `channel`.
    """
    new_commands = [
        command for post in posts if (command := add_command(session, settings, channel, post, live=live))
    ]
    commands.resolve_commands(
        session, [command for command in new_commands if _is_decidable(session, command)]
    )
    if not (pending_commands := commands.list_pending(session, channel)):
        return list(posts)
    job_queue.enqueue_job(session, AuthorizeConsent(channel_id=channel.id), platform=channel.platform)
    ready_posts = []
    for post in posts:
        is_request = live and ingestion.is_addressed(post, channel)
        if is_request or (post.edited_at or post.at) <= pending_commands[0].effective_at:
            ready_posts.append(post)
        else:
            redacted_post = ingestion.redact_post(post, settings)
            session.add(
                DeferredMessage(channel_id=channel.id, event=redacted_post.model_dump(mode="json"), live=live)
            )
    return ready_posts


def claim_reply(session: Session, settings: Settings, channel: Channel, post: MessageEvent) -> bool:
    """Let the router reply to `post`. Return False if it is a consent command already acknowledged."""
    action = _parse_post(settings, channel, post)
    command = commands.find_command(session, channel, post.id, action) if action else None
    if command is None:
        return True
    was_acknowledged, command.acknowledged = command.acknowledged, True
    return not was_acknowledged


def _parse_post(settings: Settings, channel: Channel, post: MessageEvent) -> ConsentAction | None:
    is_addressed = ingestion.is_addressed(post, channel) or addressing.is_slash_command(settings, post.text)
    return parse_action(settings, post.text) if is_addressed and not post.author.bot else None


def _predates_joining(session: Session, channel: Channel, sent_at: datetime) -> bool:
    """Allow a margin of `LOOKBACK_PERIOD`, for a channel that the bot was added to during downtime."""
    state = session.get(SyncState, channel.id)
    return sent_at < (state.joined_at if state else get_utc_now()) - freshness.LOOKBACK_PERIOD


def _is_decidable(session: Session, command: ConsentCommand) -> bool:
    """Return True if `command` can be authorized without a platform call."""
    channel = command.channel
    if not command.action.targets_channel or channel.kind == ChannelKind.DIRECT:
        return True
    return (
        channel.joined
        and not directory.is_member_list_stale(channel)
        and command.author.guest is not None
        and directory.is_member(session, channel, command.author)
    )
