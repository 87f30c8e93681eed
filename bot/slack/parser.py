"""Converts Slack messages, users, channels and events to platform-neutral types, without API calls."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from operator import attrgetter

from bot.platform import Json
from bot.slack import markup, shares
from tuskmate.core.events import (
    BotJoinedEvent,
    BotLeftEvent,
    ChannelEvent,
    ChannelIdChangedEvent,
    ChannelInfo,
    ChannelKind,
    Event,
    File,
    HomeOpenedEvent,
    MemberJoinedEvent,
    MemberLeftEvent,
    MessageDeletedEvent,
    MessageEvent,
    UserChangedEvent,
    UserInfo,
)
from tuskmate.text.normalization import strip_invalid_characters

PLATFORM = "slack"
OWN_BLOCK_ID_PREFIX = "tuskmate_reply"  # prefix of the first block id in the bot's posts
TIMESTAMP_PATTERN = re.compile(r"[0-9]{1,10}(?:\.[0-9]+)?")


_CHANNEL_KINDS = {
    "channel": ChannelKind.PUBLIC,
    "group": ChannelKind.PRIVATE,
    "mpim": ChannelKind.PRIVATE,
    "im": ChannelKind.DIRECT,
    "app_home": ChannelKind.DIRECT,
}
# Subtypes of system messages. Any other subtype, even an unknown one, may contain user text.
_SYSTEM_SUBTYPES = re.compile(
    "(channel|group|message|pinned|unpinned|reminder|huddle|sh_room|ekm)_|bot_(?!message)|app_conversation_"
)


@dataclass(frozen=True)
class Identity:
    """The ids of the bot and its workspace. All are unknown when parsing an export."""

    user: str | None = None
    bot: str | None = None
    team: str | None = None
    enterprise: str | None = None
    url: str = ""


def parse_event(envelope: Json, identity: Identity) -> Event | None:
    """Return the event in `envelope`, or None if it affects no stored data."""
    match body := envelope["event"]:
        case {"type": "message" | "app_mention"}:
            channel = ChannelInfo(
                id=body["channel"],
                kind=_parse_channel_kind(body),
                external=envelope.get("is_ext_shared_channel"),
            )
            return _parse_message_event(body, channel, identity)
        case {"type": "member_joined_channel" | "member_left_channel"}:
            return _parse_membership_event(body, identity)
        case {"type": "channel_left" | "group_left" | "channel_deleted" | "group_deleted"}:
            return BotLeftEvent(platform=PLATFORM, channel=ChannelInfo(id=body["channel"]))
        case {"type": "channel_rename" | "group_rename", "channel": {"id": channel_id, "name": name}}:
            return _build_channel_event(ChannelInfo(id=channel_id, name=name))
        case {"type": "channel_shared"}:
            return _build_channel_event(ChannelInfo(id=body["channel"], external=True))
        case {"type": "channel_unshared"}:
            return _build_channel_event(ChannelInfo(id=body["channel"], external=body.get("is_ext_shared")))
        case {"type": "channel_id_changed", "old_channel_id": old_id, "new_channel_id": new_id}:
            return ChannelIdChangedEvent(platform=PLATFORM, channel=ChannelInfo(id=new_id), old_id=old_id)
        case {"type": "user_change"}:
            return UserChangedEvent(platform=PLATFORM, person=parse_user(body["user"], identity))
        case {"type": "app_home_opened"} if body.get("tab", "home") == "home":
            return HomeOpenedEvent(platform=PLATFORM, person=UserInfo(id=body["user"]))
    return None


def parse_message(
    message: Json, channel: ChannelInfo, identity: Identity
) -> MessageEvent | MessageDeletedEvent | None:
    """Parse `message` from an event, history or an export. Return None without user text or files."""
    if message.get("subtype") == "tombstone":
        return MessageDeletedEvent(platform=PLATFORM, channel=channel, id=message["ts"])
    if is_system_message(message) or is_own_message(message, identity):
        return None
    message = _convert_legacy_file_message(message)
    authored_markup = markup.extract_authored_markup(message)
    mentions_bot = any(user.id == identity.user for user in markup.parse_mentions(authored_markup))
    if identity.user:
        authored_markup = markup.remove_mention(authored_markup, identity.user)
    full_markup = f"{authored_markup}\n{markup.extract_forwarded_markup(message)}"
    files = [file for file in message.get("files") or [] if _get_file_title(file)]
    text = markup.to_plain_text(full_markup) or (
        "" if mentions_bot else strip_invalid_characters("\n".join(map(_get_file_title, files)))
    )
    author = _parse_author(message)
    if author is None or not (text or mentions_bot):
        return None
    edited_ts = (message.get("edited") or {}).get("ts", "")
    return MessageEvent(
        platform=PLATFORM,
        channel=channel,
        id=message["ts"],
        at=parse_timestamp(message["ts"]),
        author=author,
        text=text,
        thread=root if (root := message.get("thread_ts")) != message["ts"] else None,
        mentions=markup.parse_mentions(full_markup),
        mentions_bot=mentions_bot,
        files=tuple(map(_parse_file, files)),
        forwards=shares.parse_forwards(message),
        edited_at=parse_timestamp(edited_ts) if TIMESTAMP_PATTERN.fullmatch(edited_ts) else None,
    )


def is_system_message(message: Json) -> bool:
    return bool(_SYSTEM_SUBTYPES.match(message.get("subtype") or ""))


def is_own_message(message: Json, identity: Identity) -> bool:
    if identity.user and message.get("user") == identity.user:
        return True
    has_own_block_id = any(
        block.get("block_id", "").startswith(OWN_BLOCK_ID_PREFIX) for block in message.get("blocks") or []
    )
    return bool(message.get("bot_id")) and (has_own_block_id or message["bot_id"] == identity.bot)


def parse_timestamp(ts: str) -> datetime:
    return datetime.fromtimestamp(float(ts), UTC)


def parse_user(user: Json, identity: Identity) -> UserInfo:
    """Set `guest` for any account that is not an active, full member of the workspace `identity.team`.

    On Enterprise Grid, `enterprise_user.teams` lists the user's workspaces. `is_admin` and `is_owner` are
    ignored if `team_id` names a sibling workspace, because they may describe the role there.
    """
    team_id = user.get("team_id", identity.team)
    is_external = identity.team not in ((user.get("enterprise_user") or {}).get("teams") or [team_id])
    is_admin = team_id in (identity.team, identity.enterprise) and bool(
        user.get("is_admin") or user.get("is_owner")
    )
    guest_flags = ("is_restricted", "is_ultra_restricted", "is_stranger", "deleted")
    guest = is_external or any(user.get(flag) for flag in guest_flags)
    return UserInfo(
        id=user["id"],
        name=_get_display_name(user.get("profile") or {}) or _get_display_name(user),
        zone=user.get("tz") or None,
        guest=guest,
        workspace_admin=is_admin and not guest,
        bot=bool(user.get("is_bot")) or user["id"] == "USLACKBOT",
    )


def parse_channel(conversation: Json) -> ChannelInfo:
    """Parse a Web API `conversation` object."""
    is_public = conversation.get("is_private") is False and not conversation.get("is_mpim")
    group_kind = ChannelKind.PUBLIC if is_public else ChannelKind.PRIVATE
    kind = ChannelKind.DIRECT if conversation.get("is_im") else group_kind
    is_external = any(
        conversation.get(flag) for flag in ("is_ext_shared", "is_pending_ext_shared", "is_org_shared")
    )
    return ChannelInfo(id=conversation["id"], name=conversation.get("name"), kind=kind, external=is_external)


def is_direct_channel(channel: str) -> bool:
    """Return True for a DM, the only channel kind that can be inferred from the id."""
    return channel.startswith("D")


def _parse_channel_kind(body: Json) -> ChannelKind | None:
    return _CHANNEL_KINDS.get(
        body.get("channel_type") or ("im" if is_direct_channel(body["channel"]) else "")
    )


def _parse_message_event(body: Json, channel: ChannelInfo, identity: Identity) -> Event | None:
    match body.get("subtype"):
        case "message_deleted":
            return MessageDeletedEvent(
                platform=PLATFORM,
                channel=channel,
                id=body.get("deleted_ts") or body["previous_message"]["ts"],
            )
        case "message_changed":
            return _parse_edit(body, channel, identity)
        case "channel_convert_to_private":
            return _build_channel_event(channel.model_copy(update={"kind": ChannelKind.PRIVATE}))
        case "channel_convert_to_public":
            return _build_channel_event(channel.model_copy(update={"kind": ChannelKind.PUBLIC}))
    return parse_message(body, channel, identity)


def _parse_edit(
    body: Json, channel: ChannelInfo, identity: Identity
) -> MessageEvent | MessageDeletedEvent | None:
    """Parse `message_changed`. Return None if the content is unchanged, as after an unfurl or a reply."""
    timestamps = (body.get("ts"), body.get("event_ts"), (body["message"].get("edited") or {}).get("ts"))
    edit_fields = {"edited": {"ts": max(filter(None, timestamps), key=float, default=body["message"]["ts"])}}
    current_event = parse_message(body["message"] | edit_fields, channel, identity)
    previous_message = body.get("previous_message")
    previous_event = (
        parse_message({"ts": body["message"]["ts"]} | previous_message | edit_fields, channel, identity)
        if previous_message
        else None
    )
    if current_event is None and previous_event is not None:
        return MessageDeletedEvent(platform=PLATFORM, channel=channel, id=previous_event.id)
    if isinstance(current_event, MessageEvent) and isinstance(previous_event, MessageEvent):
        get_content = attrgetter("text", "files", "mentions_bot")
        return None if get_content(current_event) == get_content(previous_event) else current_event
    return current_event


def _parse_membership_event(body: Json, identity: Identity) -> Event:
    # The event's `channel_type` is "C" for many private channels too.
    channel, has_joined = ChannelInfo(id=body["channel"]), body["type"] == "member_joined_channel"
    if body["user"] != identity.user:
        event_class = MemberJoinedEvent if has_joined else MemberLeftEvent
        return event_class(platform=PLATFORM, channel=channel, person=UserInfo(id=body["user"]))
    if not has_joined:
        return BotLeftEvent(platform=PLATFORM, channel=channel)
    inviter = UserInfo(id=body["inviter"]) if body.get("inviter") else None
    return BotJoinedEvent(platform=PLATFORM, channel=channel, inviter=inviter)


def _build_channel_event(channel: ChannelInfo) -> ChannelEvent:
    return ChannelEvent(platform=PLATFORM, channel=channel)


def _convert_legacy_file_message(message: Json) -> Json:
    """Use the user's comment as `text`: before 2018, Slack generated the text of file messages."""
    if not (file := message.get("file")):
        return message
    if message.get("subtype") == "file_share":
        return message | {"text": (file.get("initial_comment") or {}).get("comment"), "files": [file]}
    if comment := message.get("comment"):
        return message | {"text": comment.get("comment"), "user": comment.get("user")}
    return message


def _parse_author(message: Json) -> UserInfo | None:
    is_app = bool(message.get("bot_id")) or message.get("subtype") == "bot_message"
    if user_id := message.get("user"):
        return UserInfo(
            id=user_id,
            name=_get_display_name(message.get("user_profile") or {}),
            bot=is_app or user_id == "USLACKBOT",
        )
    name = _get_display_name({"name": message.get("username")}) or _get_display_name(
        message.get("bot_profile") or {}
    )
    author_id = message.get("bot_id") or name
    return UserInfo(id=author_id, name=name, bot=True) if author_id else None


def _get_display_name(profile: Json) -> str | None:
    name = profile.get("display_name") or profile.get("real_name") or profile.get("name")
    return strip_invalid_characters(name) if name else None


def _get_file_title(file: Json) -> str:
    """Return the title: empty for a deleted file, and the id for another organisation's file."""
    fallback_title = file["id"] if file.get("file_access") == "check_file_info" else ""
    return str(file.get("title") or file.get("name") or fallback_title)


def _parse_file(file: Json) -> File:
    name = strip_invalid_characters(file.get("name") or _get_file_title(file))
    return File(name=name, handle=file.get("id") or "", size=file.get("size") or 0)
