"""The interface of a chat platform client. All ids are the platform's external ids.

Any method may raise `RetryLaterError` (rate limited or unreachable) or `PermanentPlatformError`.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Protocol

from bot.message_lookup import LookupResult, MessageRef
from tuskmate.core.events import ChannelInfo, Event, File, MessageDeletedEvent, MessageEvent, UserInfo
from tuskmate.core.locales import Language
from tuskmate.core.replies import Reply
from tuskmate.services import Services

Json = dict[str, Any]
# Commits an event. A listener acknowledges only after this has returned.
EventHandler = Callable[[Event], None]

MAX_REQUEST_BYTES = 2_000_000
MAX_FILE_BYTES = 2_000_000

# The exceptions that a platform's parser raises for a malformed payload.
MALFORMED_PAYLOAD_ERRORS = (AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError)


class PermanentPlatformError(Exception):
    """The platform rejected the request. The message is an error code and never contains user text."""


class ChannelNotFoundError(PermanentPlatformError):
    """The channel does not exist, or the bot is not a member."""


@dataclass(frozen=True)
class OutgoingMessage:
    reply: Reply
    language: Language
    uuid: str  # idempotency key: identical on every attempt
    maybe_sent: bool  # a previous attempt may have delivered some or all parts
    created_at: datetime
    channel: str | None  # None: a direct message to `person`
    thread: str | None
    person: str | None  # the requester, and the only recipient of a private reply
    replaces: str | None = None  # the id of the message to update
    reply_url: str | None = None
    home: bool = False  # publish as the home view of `person`


@dataclass(frozen=True)
class MemberList:
    channel: ChannelInfo
    members: Sequence[UserInfo]  # excludes the bot; `guest` may be None
    admins: Sequence[str]  # the creator, owner and managers
    joined: bool  # the bot is a member
    is_partial: bool = False  # the platform truncated the list, so `members` may omit any user


@dataclass(frozen=True)
class HistoryPage:
    events: Sequence[MessageEvent | MessageDeletedEvent]
    threads: Sequence[str]  # ids of the thread roots whose replies need `fetch_thread`
    cursor: str | None  # None on the last page


class Platform(Protocol):
    def send_message(self, outgoing: OutgoingMessage) -> str | None:
        """Post `outgoing` idempotently, split if too long, and return the id of its first part, if any."""

    def show_progress(self, channel: str, message: str) -> Callable[[], None]:
        """Add a progress indicator to `message`, and return a callback that removes it."""

    def list_channels(self) -> Sequence[ChannelInfo]:
        """Return the channels that the bot is a member of."""

    def fetch_members(self, channel: str) -> MemberList | None:
        """Return the members of `channel`, or None if only our database stores them."""

    def fetch_user(self, user_id: str) -> UserInfo:
        """Return the user's profile, with `guest` set."""

    def fetch_history(self, channel: str, *, since: datetime, cursor: str | None) -> HistoryPage:
        """Return one page of the messages sent at or after `since`, newest first."""

    def fetch_thread(self, channel: str, root: str, *, cursor: str | None) -> HistoryPage:
        """Return one page of the thread, including `root`."""

    def look_up_messages(self, channel: str, refs: Sequence[MessageRef]) -> Iterator[LookupResult]:
        """Yield a result per API call until all `refs` are covered. Report only proven deletions."""

    def download_file(self, file: File) -> bytes:
        """Return the content of `file`. Raise `PermanentPlatformError` above `MAX_FILE_BYTES`."""


@dataclass(frozen=True)
class CheckResult:
    """The result of one `tuskmate doctor` check."""

    subject: str
    result: str
    fix: str | None = None  # None if the check passed


@dataclass(frozen=True)
class Bot:
    services: Services
    platforms: Mapping[str, Platform]
    calls: Counter[str] = field(default_factory=Counter)  # unsaved API call counts by platform
    unbound: Bot | None = None  # in a job's view: the process's own, whose calls are not guarded


def get_header(headers: Mapping[str, Any], name: str) -> str:
    """Return the value of the lower-case `name` in `headers`, ignoring case, or "" if it is absent."""
    return str({key.lower(): value for key, value in headers.items()}.get(name, ""))
