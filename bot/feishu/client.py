"""The Feishu implementation of `Platform`. It caches stable data, since calls count against a quota."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial

from cachetools import LRUCache, TTLCache

from bot.circuit_breaker import CircuitBreaker
from bot.feishu import parser
from bot.feishu.api import Api, get_items, get_next_page_token
from bot.feishu.lookup import MessageLookup
from bot.feishu.renderer import Renderer
from bot.feishu.sending import Sender
from bot.message_lookup import LookupResult, MessageRef
from bot.platform import (
    MALFORMED_PAYLOAD_ERRORS,
    MAX_FILE_BYTES,
    ChannelNotFoundError,
    HistoryPage,
    Json,
    MemberList,
    OutgoingMessage,
    PermanentPlatformError,
)
from tuskmate.core.events import ChannelInfo, File, MessageDeletedEvent, MessageEvent, UserInfo
from tuskmate.core.logging import format_error_location, log
from tuskmate.core.settings import Settings

PROGRESS_EMOJI = "OnIt"
MEMBER_LIST_TTL_SECONDS = 3600  # applies only to user name lookups


class FeishuClient:
    def __init__(self, settings: Settings, *, on_call: Callable[[], None]) -> None:
        self._api = Api(settings, on_call=on_call)
        self._domain = settings.feishu_domain
        self._circuit_breaker = CircuitBreaker()
        self._lock = threading.Lock()
        self._users_by_id: LRUCache[str, UserInfo] = LRUCache(50_000)
        self._topic_ids_by_root: LRUCache[str, str] = LRUCache(10_000)
        self._fetched_channel_ids: TTLCache[str, None] = TTLCache(10_000, MEMBER_LIST_TTL_SECONDS)
        self._own_tenant: str | None = None  # the `tenant_key` of the bot's organisation

    def send_message(self, outgoing: OutgoingMessage) -> str | None:
        return Sender(self._api, Renderer(self._domain, outgoing.language), outgoing).send_message()

    def show_progress(self, channel: str, message: str) -> Callable[[], None]:
        path = f"im/v1/messages/{message}/reactions"
        reaction = self._api.call_endpoint("POST", path, {"reaction_type": {"emoji_type": PROGRESS_EMOJI}})

        def remove_reaction() -> None:
            if reaction_id := reaction.get("reaction_id"):
                self._api.call_endpoint("DELETE", f"{path}/{reaction_id}")

        return remove_reaction

    def list_channels(self) -> Sequence[ChannelInfo]:
        chats = (chat for page in self._api.iterate_pages("im/v1/chats") for chat in get_items(page))
        return [self._parse_chat(chat) for chat in chats if not _is_dissolved(chat)]

    def fetch_members(self, channel: str) -> MemberList:
        """Fetch the member list. It is never served from the cache, since access checks depend on it."""
        with self._circuit_breaker.guard_call("fetch_members"):
            chat = self._api.fetch_data(f"im/v1/chats/{channel}", user_id_type="open_id")
            if _is_dissolved(chat):
                raise ChannelNotFoundError("dissolved")
            pages = list(self._api.iterate_pages(f"im/v1/chats/{channel}/members", member_id_type="open_id"))
        is_partial = any(page.get("trigger_security_conf_limit") for page in pages)
        channel_info = self._parse_chat({**chat, "chat_id": channel})
        if channel_info.external and self._own_tenant is None:
            self._try_list_channels()
        parse_member = partial(parser.parse_member, channel=channel_info, own_tenant=self._own_tenant)
        members = [parse_member(item) for page in pages for item in get_items(page)]
        with self._lock:
            self._users_by_id.update({member.id: member for member in members})
            self._fetched_channel_ids[channel] = None
        admins = list(filter(None, [chat.get("owner_id"), *(chat.get("user_manager_id_list") or [])]))
        if is_partial:
            # `members/is_in_chat` checks only the caller. The owner and managers are always members.
            unlisted_ids = sorted(set(admins) - {member.id for member in members})
            members += [parse_member({"member_id": user_id}) for user_id in unlisted_ids]
        return MemberList(
            channel=channel_info, members=members, admins=admins, joined=True, is_partial=is_partial
        )

    def fetch_user(self, user_id: str) -> UserInfo:
        """Find `user_id` in the member lists of the bot's groups, which needs no contacts permission."""
        for channel in () if self._get_cached_user(user_id) else self._try_list_channels():
            with self._lock:
                is_cached = channel.id in self._fetched_channel_ids
            if not (is_cached or self._get_cached_user(user_id)):
                with suppress(PermanentPlatformError):
                    self.fetch_members(channel.id)
        if (user := self._get_cached_user(user_id)) is None:
            raise PermanentPlatformError("unknown_person")
        return user.model_copy(update={"guest": user.guest is not False})

    def fetch_history(self, channel: str, *, since: datetime, cursor: str | None) -> HistoryPage:
        start_time = max(0, int(since.timestamp()))
        page = self._api.fetch_message_page(
            "chat", channel, "ByCreateTimeDesc", start_time=start_time, page_token=cursor
        )
        items = get_items(page)
        topic_ids_by_root = {
            item.get("root_id") or item["message_id"]: item["thread_id"]
            for item in items
            if item.get("thread_id")
        }
        with self._lock:
            self._topic_ids_by_root.update(topic_ids_by_root)
        return HistoryPage(
            events=self._parse_items(channel, items),
            threads=list(topic_ids_by_root),
            cursor=get_next_page_token(page),
        )

    def fetch_thread(self, channel: str, root: str, *, cursor: str | None) -> HistoryPage:
        with self._lock:
            topic_id = self._topic_ids_by_root.get(root)
        if topic_id is None:
            root_item = self._api.fetch_message(root)
            if root_item.get("chat_id") != channel:
                raise PermanentPlatformError("unknown_message")
            if not (topic_id := root_item.get("thread_id")):
                return self._fetch_reply_chain(root_item)
        page = self._api.fetch_message_page("thread", topic_id, page_token=cursor)
        events = self._parse_items(channel, get_items(page))
        return HistoryPage(events, threads=[], cursor=get_next_page_token(page))

    def look_up_messages(self, channel: str, refs: Sequence[MessageRef]) -> Iterator[LookupResult]:
        return MessageLookup(self._api, channel, partial(self._parse_items, channel)).iterate_results(refs)

    def download_file(self, file: File) -> bytes:
        if not file.handle:
            raise PermanentPlatformError("not_a_file")
        content = self._api.download_bytes(
            f"im/v1/messages/{file.handle}", max_bytes=MAX_FILE_BYTES + 1, type="file"
        )
        if len(content) > MAX_FILE_BYTES:
            raise PermanentPlatformError("file_too_large")
        return content

    def _try_list_channels(self) -> Sequence[ChannelInfo]:
        with suppress(PermanentPlatformError), self._circuit_breaker.guard_call("list_channels"):
            return self.list_channels()
        return []

    def _get_cached_user(self, user_id: str) -> UserInfo | None:
        with self._lock:
            return self._users_by_id.get(user_id)

    def _parse_chat(self, chat: Json) -> ChannelInfo:
        """Parse `chat`, and store its `tenant_key` as the bot's own if it is an internal group."""
        if chat.get("external") is False and chat.get("tenant_key"):
            self._own_tenant = chat["tenant_key"]
        return parser.parse_chat(chat)

    def _fetch_reply_chain(self, root: Json) -> HistoryPage:
        """Return `root` and its replies in the next history page: only topics have a replies endpoint."""
        start_time = int(parser.parse_timestamp(root["create_time"]).timestamp())
        page = self._api.fetch_message_page("chat", root["chat_id"], start_time=start_time)
        replies = [item for item in get_items(page) if item.get("root_id") == root["message_id"]]
        return HistoryPage(self._parse_items(root["chat_id"], [root, *replies]), threads=[], cursor=None)

    def _parse_items(self, channel: str, items: Sequence[Json]) -> list[MessageEvent | MessageDeletedEvent]:
        identity = parser.Identity(self._api.own_ids, self._own_tenant)
        events = []
        for item in items:
            try:
                events.append(parser.parse_history_item(item, ChannelInfo(id=channel), identity))
            except MALFORMED_PAYLOAD_ERRORS as error:
                log.warning("skipped a malformed Feishu message", error=format_error_location(error))
        return [event for event in events if event]


def _is_dissolved(chat: Json) -> bool:
    return str(chat.get("chat_status")).startswith("dissolved")
