"""Platform-independent event types. All ids in them are the platform's external ids."""

from datetime import datetime
from enum import StrEnum

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from tuskmate.core.clock import get_utc_now


class FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True)


class ChannelKind(StrEnum):
    UNKNOWN = "unknown"
    PUBLIC = "public"
    PRIVATE = "private"
    DIRECT = "direct"


class UserInfo(FrozenModel):
    """A platform user. A field is None if the event does not include it."""

    id: str
    name: str | None = None
    zone: str | None = None
    guest: bool | None = None  # a guest, or someone from another organisation
    workspace_admin: bool | None = None
    bot: bool | None = None


class ChannelInfo(FrozenModel):
    """A platform channel. A field is None if the event does not include it."""

    id: str
    name: str | None = None
    kind: ChannelKind | None = None
    external: bool | None = None  # shared with another organisation


class File(FrozenModel):
    name: str
    handle: str = ""  # opaque download identifier for the platform's client
    size: int = 0


class Forward(FrozenModel):
    """A forwarded message. The fields other than `line_count` describe its original; None means unknown."""

    line_count: int
    channel: str | None = None
    id: str | None = None
    author: str | None = None
    sent_at: AwareDatetime | None = None


class Event(FrozenModel):
    platform: str
    at: AwareDatetime = Field(default_factory=get_utc_now)


class ChannelEvent(Event):
    """Base class, also instantiated to report a rename, a kind conversion or external sharing."""

    channel: ChannelInfo


class MessageEvent(ChannelEvent):
    """A new or edited message, never the bot's own. `at` is its original send time.

    `text` is plain text without the bot's mention. Every other mention is "@" + an id in `mentions`.
    """

    id: str
    author: UserInfo
    text: str
    thread: str | None = None  # the root's id; None for the root itself
    mentions: tuple[UserInfo, ...] = ()
    mentions_bot: bool = False
    files: tuple[File, ...] = ()
    forwards: tuple[Forward, ...] = ()  # their text is the last lines of `text`, in this order
    edited_at: datetime | None = None


class CommandEvent(MessageEvent):
    """A slash command or shortcut, with `text` such as "/save …". It is not visible in the channel."""

    target_message: MessageEvent | None = None  # the message that a shortcut was used on
    reply_url: str | None = None


class MessageDeletedEvent(ChannelEvent):
    id: str


class ActionEvent(Event):
    channel: str | None  # None on App Home
    person: UserInfo
    button: str
    post: str | None = None  # the id of the message that contains the button
    text: str = ""  # the user's input, for a button with a text field
    reply_url: str | None = None


class MemberJoinedEvent(ChannelEvent):
    person: UserInfo


class MemberLeftEvent(ChannelEvent):
    person: UserInfo


class BotJoinedEvent(ChannelEvent):
    inviter: UserInfo | None = None


class BotLeftEvent(ChannelEvent):
    pass


class ChannelIdChangedEvent(ChannelEvent):
    """The channel's external id changed from `old_id` to `channel.id`."""

    old_id: str


class UserChangedEvent(Event):
    person: UserInfo


class HomeOpenedEvent(Event):
    person: UserInfo


class ConnectedEvent(Event):
    """The listener started or reconnected, so events may have been missed."""

    disconnected_at: AwareDatetime | None = None  # when its previous connection ended; None if unknown
