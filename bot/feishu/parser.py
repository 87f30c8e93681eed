"""Converts Feishu events and history items to platform-neutral events."""

from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any, NamedTuple

from bot.feishu.content import ContentParser
from bot.platform import Json
from tuskmate.core.clock import get_utc_now
from tuskmate.core.events import (
    ActionEvent,
    BotJoinedEvent,
    BotLeftEvent,
    ChannelEvent,
    ChannelInfo,
    ChannelKind,
    Event,
    HomeOpenedEvent,
    MemberJoinedEvent,
    MemberLeftEvent,
    MessageDeletedEvent,
    MessageEvent,
    UserInfo,
)

PLATFORM = "feishu"
CLICK_EVENT = "card.action.trigger"
CHAT_ENTERED_EVENT = "im.chat.access_event.bot_p2p_chat_entered_v1"

_CHANNEL_KINDS = {"p2p": ChannelKind.DIRECT, "group": ChannelKind.PRIVATE, "topic_group": ChannelKind.PRIVATE}
_MAX_EPOCH_SECONDS = 10**10  # the year 2286


class Identity(NamedTuple):
    """The bot's own ids, and the `tenant_key` of its organisation if that is known."""

    ids: Collection[str]
    tenant: str | None


def parse_events(payload: Json, *, own_ids: Collection[str]) -> list[Event]:
    """Return the events in `payload`, or an empty list for an unsupported event type."""
    header, event = payload["header"], payload["event"]
    own_tenant = header.get("tenant_key")
    common_fields: Json = {"platform": PLATFORM, "at": _parse_timestamp_or_now(header.get("create_time"))}
    match header["event_type"]:
        case "im.message.receive_v1" | "im.message.updated_v1" as event_type:
            identity = Identity(own_ids, own_tenant)
            message_event = _parse_message_event(event, identity, edited=event_type.endswith("updated_v1"))
            return [message_event] if message_event else []
        case "im.message.recalled_v1":
            channel = ChannelInfo(id=event["chat_id"])
            return [MessageDeletedEvent(**common_fields, channel=channel, id=event["message_id"])]
        case "im.chat.member.bot.added_v1":
            user = _parse_user(event.get("operator_id"), event.get("operator_tenant_key"), own_tenant)
            inviter = user if user.id else None
            return [BotJoinedEvent(**common_fields, channel=parse_chat(event), inviter=inviter)]
        case "im.chat.member.bot.deleted_v1" | "im.chat.disbanded_v1":
            return [BotLeftEvent(**common_fields, channel=parse_chat(event))]
        case "im.chat.member.user.added_v1":
            users = _parse_users(event, own_tenant)
            return [
                MemberJoinedEvent(**common_fields, channel=parse_chat(event), person=user) for user in users
            ]
        case "im.chat.member.user.deleted_v1" | "im.chat.member.user.withdrawn_v1":
            users = _parse_users(event, own_tenant)
            return [
                MemberLeftEvent(**common_fields, channel=parse_chat(event), person=user) for user in users
            ]
        case "im.chat.updated_v1":
            channel = parse_chat(event | (event.get("after_change") or {}))
            return [ChannelEvent(**common_fields, channel=channel)]
        case event_type if event_type == CHAT_ENTERED_EVENT:
            return [HomeOpenedEvent(**common_fields, person=UserInfo(id=event["operator_id"]["open_id"]))]
        case event_type if event_type == CLICK_EVENT:
            return [_parse_click(event, common_fields, own_tenant)]
    return []


def parse_history_item(
    item: Json, channel: ChannelInfo, identity: Identity
) -> MessageEvent | MessageDeletedEvent | None:
    if item.get("deleted"):
        return MessageDeletedEvent(platform=PLATFORM, channel=channel, id=item["message_id"])
    sender = item.get("sender") or {}
    message = item | {"message_type": item["msg_type"], "content": item["body"]["content"]}
    author = _parse_sender(sender, sender.get("id"), identity.tenant)
    return _parse_message(message, channel, author, identity, edited=bool(item.get("updated")))


def parse_member(item: Json, *, channel: ChannelInfo, own_tenant: str | None) -> UserInfo:
    """Parse a member list `item`. If `channel` is internal, `guest` defaults to False."""
    user = _parse_user(item["member_id"], item.get("tenant_key"), own_tenant, name=item.get("name"))
    return (
        user.model_copy(update={"guest": False}) if user.guest is None and channel.external is False else user
    )


def parse_chat(chat: Json) -> ChannelInfo:
    """Parse `chat`. Every group is private: even a public one shows its messages only to members."""
    return ChannelInfo(
        id=chat["chat_id"],
        name=chat.get("name") or None,
        kind=ChannelKind.DIRECT if chat.get("chat_mode") == "p2p" else ChannelKind.PRIVATE,
        external=chat.get("external"),
    )


def parse_timestamp(timestamp: str | int) -> datetime:
    """Parse `timestamp`, which is in seconds, milliseconds or microseconds, depending on the field."""
    seconds = float(int(timestamp))
    while seconds >= _MAX_EPOCH_SECONDS:
        seconds /= 1000
    return datetime.fromtimestamp(seconds, UTC)


def _parse_timestamp_or_now(timestamp: str | int | None) -> datetime:
    return parse_timestamp(timestamp) if timestamp else get_utc_now()


def _parse_message_event(event: Json, identity: Identity, *, edited: bool) -> MessageEvent | None:
    message = event["message"]
    author = _parse_sender(event["sender"], event["sender"].get("sender_id"), identity.tenant)
    kind = _CHANNEL_KINDS.get(message.get("chat_type"))
    channel = ChannelInfo(id=message["chat_id"], kind=kind, external=author.guest or None)
    return _parse_message(message, channel, author, identity, edited=edited)


def _parse_message(
    message: Json, channel: ChannelInfo, author: UserInfo, identity: Identity, *, edited: bool
) -> MessageEvent | None:
    if not author.id or author.id in identity.ids:
        return None
    placeholders = {
        mention["key"]: _parse_user(
            mention.get("id"), mention.get("tenant_key"), identity.tenant, name=mention.get("name")
        )
        for mention in message.get("mentions") or []
    }
    content_parser = ContentParser(message["message_id"], identity.ids, placeholders)
    text = content_parser.parse_body(message["message_type"], message["content"])
    if not (text or content_parser.files or content_parser.mentions_bot):
        return None
    root = message.get("root_id") or None
    return MessageEvent(
        platform=PLATFORM,
        at=_parse_timestamp_or_now(message.get("create_time")),
        channel=channel,
        id=message["message_id"],
        author=author,
        text=text,
        thread=None if root == message["message_id"] else root,
        mentions=tuple(content_parser.mentioned_users.values()),
        mentions_bot=content_parser.mentions_bot,
        files=tuple(content_parser.files),
        edited_at=_parse_timestamp_or_now(message.get("update_time")) if edited else None,
    )


def _parse_click(event: Json, common_fields: Json, own_tenant: str | None) -> ActionEvent:
    action, operator, context = event["action"], event["operator"], event.get("context") or {}
    # A form's submit button has `name` instead of `value`, and the form has one input.
    button_id = (action.get("value") or {}).get("button") or action["name"].removeprefix("submit_")
    return ActionEvent(
        **common_fields,
        channel=context.get("open_chat_id"),
        person=_parse_user(operator, operator.get("tenant_key"), own_tenant),
        button=button_id,
        post=context.get("open_message_id"),
        text=(action.get("form_value") or {}).get(f"text_{button_id}") or "",
    )


def _parse_users(event: Json, own_tenant: str | None) -> list[UserInfo]:
    return [
        _parse_user(user["user_id"], user.get("tenant_key"), own_tenant, name=user.get("name"))
        for user in event["users"]
    ]


def _parse_sender(sender: Json, user_ids: Any, own_tenant: str | None) -> UserInfo:
    user = _parse_user(user_ids, sender.get("tenant_key"), own_tenant, name=sender.get("sender_name"))
    return user.model_copy(update={"bot": sender.get("sender_type") in ("app", "bot")})


def _parse_user(
    user_ids: Any, tenant: str | None, own_tenant: str | None, *, name: str | None = None
) -> UserInfo:
    """Parse a user. `user_ids` is an object in events, and the open id in REST responses."""
    open_id = user_ids.get("open_id") if isinstance(user_ids, dict) else user_ids
    return UserInfo(
        id=open_id or "", name=name or None, guest=tenant != own_tenant if tenant and own_tenant else None
    )
