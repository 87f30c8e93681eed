"""Sends a reply through the appropriate Slack method, without duplicating a part on retry."""

from contextlib import suppress
from datetime import timedelta
from typing import NamedTuple

from bot.platform import Json, OutgoingMessage, PermanentPlatformError
from bot.slack.api import MESSAGE_PAGE_SIZE, Api, require_field
from bot.slack.parser import TIMESTAMP_PATTERN, is_direct_channel
from bot.slack.renderer import Renderer, build_part_id
from tuskmate.core.logging import log
from tuskmate.jobs.job_queue import RetryLaterError

_CLOCK_SKEW = timedelta(minutes=5)
_NO_FORMATTING_OPTIONS = {"unfurl_links": False, "unfurl_media": False, "mrkdwn": False}
_INVALID_BLOCKS_ERRORS = {"invalid_blocks", "invalid_blocks_format", "msg_blocks_too_long"}


class _Part(NamedTuple):
    rich: Json
    plain: Json


def send_message(api: Api, outgoing: OutgoingMessage) -> str | None:
    if outgoing.home:
        view = Renderer(api.identity.url, outgoing.language).render_home(outgoing.reply)
        api.call_method("views.publish", user_id=outgoing.person, view=view)
        return None
    parts = _render_parts(api, outgoing)
    channel = (
        outgoing.channel
        or require_field(api.call_method("conversations.open", users=outgoing.person), "channel")["id"]
    )
    if outgoing.reply_url and outgoing.reply.updates_card and not outgoing.replaces:
        # If the URL has expired, fall back to posting a new message.
        with suppress(PermanentPlatformError):
            _post_to_response_url(api, outgoing, outgoing.reply_url, parts, replace_original=True)
            return None
    try:
        # The bot can post only in its own DMs, which are already private.
        if outgoing.reply.private and not is_direct_channel(channel):
            _post_ephemeral(api, outgoing, channel, parts)
            return None
        return _post_parts(api, outgoing, channel, parts)
    except PermanentPlatformError:  # the bot or the requester is not a member, or posting is restricted
        if not outgoing.reply_url:
            raise
    _post_to_response_url(api, outgoing, outgoing.reply_url, parts, replace_original=False)
    return None


def _render_parts(api: Api, outgoing: OutgoingMessage) -> list[_Part]:
    rich_messages, plain_messages = (
        Renderer(api.identity.url, outgoing.language, rich).render_messages(outgoing.reply, outgoing.uuid)
        for rich in (True, False)
    )
    return list(map(_Part, rich_messages, plain_messages, strict=True))


def _send_part(api: Api, method: str, part: _Part, **destination: object) -> str | None:
    try:
        return api.call_method(method, parse="none", **destination, **part.rich).get("ts")
    except PermanentPlatformError as error:
        if str(error) not in _INVALID_BLOCKS_ERRORS:
            raise
        log.warning("Slack rejected a reply's blocks", code=str(error))
    return api.call_method(method, parse="none", **destination, **part.plain).get("ts")


def _post_parts(api: Api, outgoing: OutgoingMessage, channel: str, parts: list[_Part]) -> str | None:
    timestamps_by_part_id = _fetch_sent_parts(api, outgoing, channel) if outgoing.maybe_sent else {}
    part_ids = [build_part_id(outgoing.uuid, index) for index in range(len(parts))]
    if outgoing.replaces and part_ids[0] not in timestamps_by_part_id:
        # If the card was deleted or is too old to update, fall back to posting a new one.
        with suppress(PermanentPlatformError):
            _send_part(api, "chat.update", parts[0], channel=channel, ts=outgoing.replaces)
            timestamps_by_part_id[part_ids[0]] = outgoing.replaces
    destination = {"channel": channel, "thread_ts": _get_thread_ts(outgoing)}
    for part_id, part in zip(part_ids, parts, strict=True):
        if part_id not in timestamps_by_part_id:
            timestamps_by_part_id[part_id] = _send_part(
                api, "chat.postMessage", part, **destination, **_NO_FORMATTING_OPTIONS
            )
    return timestamps_by_part_id[part_ids[0]] if part_ids else None


def _fetch_sent_parts(api: Api, outgoing: OutgoingMessage, channel: str) -> dict[str, str | None]:
    """Return recent messages' timestamps by first block id, since Slack has no idempotency key."""
    thread = _get_thread_ts(outgoing)
    method, thread_arguments = (
        ("conversations.replies", {"ts": thread}) if thread else ("conversations.history", {})
    )
    oldest_ts = f"{(outgoing.created_at - _CLOCK_SKEW).timestamp():.6f}"
    # If the lookup fails, risk a duplicate rather than lose the reply.
    with suppress(PermanentPlatformError), api.circuit_breaker.guard_call(method):
        recent_messages = api.iterate_items(
            method, "messages", channel=channel, oldest=oldest_ts, limit=MESSAGE_PAGE_SIZE, **thread_arguments
        )
        return {
            message["blocks"][0].get("block_id"): message["ts"]
            for message in recent_messages
            if message.get("blocks")
        }
    return {}


def _post_ephemeral(api: Api, outgoing: OutgoingMessage, channel: str, parts: list[_Part]) -> None:
    thread = _get_thread_ts(outgoing)
    if thread and not _has_replies(api, channel, thread):
        thread = None  # Slack accepts, but never displays, an ephemeral in an empty thread
    for part in parts:
        _send_part(api, "chat.postEphemeral", part, channel=channel, user=outgoing.person, thread_ts=thread)


def _has_replies(api: Api, channel: str, root: str) -> bool:
    with suppress(RetryLaterError, PermanentPlatformError):
        messages = require_field(
            api.call_method("conversations.replies", channel=channel, ts=root, limit=1), "messages"
        )
        return any(message.get("reply_count") for message in messages)
    return False


def _post_to_response_url(
    api: Api, outgoing: OutgoingMessage, url: str, parts: list[_Part], *, replace_original: bool
) -> None:
    """Post `parts` as ephemeral: the audience of a conversation without the bot is unknown."""
    for index, part in enumerate(parts):
        # Rich text is not documented for response URLs, so a retry uses plain blocks.
        message = part.plain if outgoing.maybe_sent else part.rich
        response_options = {"response_type": "ephemeral", "replace_original": replace_original and index == 0}
        api.post_response(url, message | response_options | _NO_FORMATTING_OPTIONS)


def _get_thread_ts(outgoing: OutgoingMessage) -> str | None:
    """Return `outgoing.thread` if it is a message timestamp, which a slash command's id is not."""
    return outgoing.thread if outgoing.thread and TIMESTAMP_PATTERN.fullmatch(outgoing.thread) else None
