"""The Slack implementation of `Platform`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from urllib.parse import urlsplit

import httpx2

from bot.message_lookup import LookupResult, MessageRef
from bot.platform import (
    MAX_FILE_BYTES,
    HistoryPage,
    Json,
    MemberList,
    OutgoingMessage,
    PermanentPlatformError,
)
from bot.slack import parser, posting
from bot.slack.api import (
    MESSAGE_PAGE_SIZE,
    RETRY_DELAY_SECONDS,
    TIMEOUT_SECONDS,
    Api,
    classify_error,
    get_next_cursor,
    require_field,
)
from bot.slack.lookup import MessageLookup
from tuskmate.core.events import ChannelInfo, ChannelKind, File, MessageDeletedEvent, MessageEvent, UserInfo
from tuskmate.core.settings import Settings
from tuskmate.jobs.job_queue import RetryLaterError

_PROGRESS_EMOJI = "eyes"
_ID_PAGE_SIZE = 999
_BULK_FETCH_THRESHOLD = 20  # up to this many users, `users.info` is cheaper than `users.list`
# History is filtered by the root's timestamp, so finding a new reply requires fetching its older root.
_THREAD_LOOKBACK = timedelta(days=14)


class SlackClient:
    def __init__(self, settings: Settings, *, on_call: Callable[[], None]) -> None:
        self._api = Api(settings, on_call=on_call)
        self._prefetched_user_ids: set[str] = set()

    def send_message(self, outgoing: OutgoingMessage) -> str | None:
        return posting.send_message(self._api, outgoing)

    def show_progress(self, channel: str, message: str) -> Callable[[], None]:
        def update_reaction(method: str) -> None:
            # Best effort: a failure must not delay the reply.
            if parser.TIMESTAMP_PATTERN.fullmatch(message):
                with suppress(RetryLaterError, PermanentPlatformError):
                    self._api.call_method(method, channel=channel, timestamp=message, name=_PROGRESS_EMOJI)

        update_reaction("reactions.add")
        return lambda: update_reaction("reactions.remove")

    def list_channels(self) -> Sequence[ChannelInfo]:
        channel_types = "public_channel,private_channel,mpim"
        conversations = self._api.iterate_items(
            "users.conversations", "channels", types=channel_types, limit=_ID_PAGE_SIZE
        )
        return [parser.parse_channel(conversation) for conversation in conversations]

    def fetch_members(self, channel: str) -> MemberList:
        with self._api.circuit_breaker.guard_call("fetch_members"):
            conversation = self._fetch_conversation(channel)
            channel_info = parser.parse_channel(conversation)
            if conversation.get("is_im") and conversation.get("user"):
                return MemberList(
                    channel_info, members=[UserInfo(id=conversation["user"])], admins=[], joined=True
                )
            member_ids = list(
                self._api.iterate_items(
                    "conversations.members", "members", channel=channel, limit=_ID_PAGE_SIZE
                )
            )
        user_ids = [user_id for user_id in member_ids if user_id != self._api.identity.user]
        users_by_id = self._prefetch_users(set(user_ids) - self._prefetched_user_ids)
        return MemberList(
            channel_info,
            members=[users_by_id.get(user_id) or UserInfo(id=user_id) for user_id in user_ids],
            admins=[conversation["creator"]] if conversation.get("creator") else [],
            # Slack returns a private conversation only if the bot is a member.
            joined=conversation.get(
                "is_member", self._api.identity.user in member_ids or channel_info.kind != ChannelKind.PUBLIC
            ),
        )

    def fetch_user(self, user_id: str) -> UserInfo:
        with self._api.circuit_breaker.guard_call("fetch_user"):
            return parser.parse_user(
                require_field(self._api.call_method("users.info", user=user_id), "user"), self._api.identity
            )

    def fetch_history(self, channel: str, *, since: datetime, cursor: str | None) -> HistoryPage:
        oldest_ts = f"{max((since - _THREAD_LOOKBACK).timestamp(), 0):.6f}"
        page = self._api.call_method(
            "conversations.history", channel=channel, oldest=oldest_ts, cursor=cursor, limit=MESSAGE_PAGE_SIZE
        )
        messages = require_field(page, "messages")
        recent_messages = [message for message in messages if parser.parse_timestamp(message["ts"]) >= since]
        active_root_ids = [
            message["ts"]
            for message in messages
            if message.get("reply_count")
            and parser.parse_timestamp(message.get("latest_reply", message["ts"])) >= since
        ]
        events = self._parse_messages(channel, recent_messages)
        return HistoryPage(events, threads=active_root_ids, cursor=get_next_cursor(page))

    def fetch_thread(self, channel: str, root: str, *, cursor: str | None) -> HistoryPage:
        if (page := self._api.fetch_replies(channel, root, cursor=cursor)) is None:
            return HistoryPage([], threads=[], cursor=None)
        events = self._parse_messages(channel, require_field(page, "messages"))
        return HistoryPage(events, threads=[], cursor=get_next_cursor(page))

    def look_up_messages(self, channel: str, refs: Sequence[MessageRef]) -> Iterator[LookupResult]:
        return MessageLookup(self._api, channel).iterate_results(refs)

    def get_workspace_id(self) -> str | None:
        return self._api.identity.team

    def list_public_channel_ids(self) -> set[str]:
        """Return all public channel ids, including archived channels and those without the bot."""
        channels = self._api.iterate_items(
            "conversations.list", "channels", types="public_channel", limit=_ID_PAGE_SIZE
        )
        return {channel["id"] for channel in channels if channel.get("is_private") is False}

    def fetch_channel(self, channel: str) -> ChannelInfo:
        return parser.parse_channel(self._fetch_conversation(channel))

    def download_file(self, file: File) -> bytes:
        file_info = require_field(self._api.call_method("files.info", file=file.handle), "file")
        url = file_info.get("url_private_download") or ""
        if file_info.get("is_external") or not self._is_trusted_url(url):
            raise PermanentPlatformError("file_not_in_slack")
        self._api.on_call()
        headers = {"Authorization": f"Bearer {self._api.web.token}"}
        try:
            with httpx2.stream("GET", url, headers=headers, timeout=TIMEOUT_SECONDS) as response:
                return _read_file_content(response, expects_html=file_info.get("mimetype") == "text/html")
        except httpx2.HTTPError:
            raise RetryLaterError(RETRY_DELAY_SECONDS) from None

    def _fetch_conversation(self, channel: str) -> Json:
        response = self._api.call_method("conversations.info", channel=channel)
        return {"id": channel, **require_field(response, "channel")}

    def _prefetch_users(self, user_ids: set[str]) -> dict[str, UserInfo]:
        """Fetch the profiles of `user_ids` in bulk. Omitted users are loaded later by `fetch_user`."""
        users_by_id: dict[str, UserInfo] = {}
        if len(user_ids) > _BULK_FETCH_THRESHOLD:
            with suppress(RetryLaterError, PermanentPlatformError):
                for user in self._api.iterate_items("users.list", "members", limit=_ID_PAGE_SIZE):
                    if user["id"] in user_ids:
                        users_by_id[user["id"]] = parser.parse_user(user, self._api.identity)
                    if len(users_by_id) == len(user_ids):
                        break
        self._prefetched_user_ids |= user_ids
        return users_by_id

    def _parse_messages(self, channel: str, messages: list[Json]) -> list[MessageEvent | MessageDeletedEvent]:
        events = (
            parser.parse_message(message, ChannelInfo(id=channel), self._api.identity) for message in messages
        )
        return [event for event in events if event]

    def _is_trusted_url(self, url: str) -> bool:
        file_url, api_url = urlsplit(url), urlsplit(self._api.web.base_url)
        return file_url.scheme == api_url.scheme and f".{file_url.netloc}".endswith(f".{api_url.netloc}")


def _read_file_content(response: httpx2.Response, *, expects_html: bool) -> bytes:
    if not response.is_success:
        raise classify_error(response.status_code, "", response.headers)
    if response.headers.get("content-type", "").startswith("text/html") and not expects_html:
        raise PermanentPlatformError("sign_in_page")
    content = bytearray()
    for chunk in response.iter_bytes():
        content += chunk
        if len(content) > MAX_FILE_BYTES:
            raise PermanentPlatformError("file_too_large")
    return bytes(content)
