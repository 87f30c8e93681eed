"""Checks whether stored messages still exist on Feishu, in few calls.

Feishu reports a recall explicitly, so absence from a page is never treated as a deletion.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from bot.feishu import parser
from bot.feishu.api import Api, RejectedError, get_items, get_next_page_token
from bot.message_lookup import LookupResult, MessageRef
from bot.platform import (
    Json,
)
from tuskmate.core.events import ChannelInfo, MessageDeletedEvent, MessageEvent

DELETED_CODES = {230011, 230110}  # recalled, deleted


@dataclass
class MessageLookup:
    api: Api
    channel_id: str
    parse_items: Callable[[Sequence[Json]], Sequence[MessageEvent | MessageDeletedEvent]]
    _pending: dict[str, MessageRef] = field(default_factory=dict)

    def iterate_results(self, refs: Sequence[MessageRef]) -> Iterator[LookupResult]:
        """Yield results for `refs`, preferring pages: 50 messages cost the same quota as one."""
        self._pending = {ref.id: ref for ref in sorted(refs, key=lambda ref: ref.sent_at)}
        for ref in list(self._pending.values()):
            if ref.thread is None and ref.id in self._pending:
                yield self._check_chat_page(ref)
        while self._pending:  # a chat's pages omit the replies in its topics
            yield from self._check_message(next(iter(self._pending.values())))

    def _check_message(self, ref: MessageRef) -> Iterator[LookupResult]:
        del self._pending[ref.id]
        try:
            item = self.api.fetch_message(ref.id)
        except RejectedError as error:
            if error.code in DELETED_CODES:
                channel = ChannelInfo(id=self.channel_id)
                yield LookupResult(
                    [MessageDeletedEvent(platform=parser.PLATFORM, channel=channel, id=ref.id)]
                )
                return
            item = {}
        if item.get("chat_id") != self.channel_id:
            item = {}
        events = self.parse_items([item] if item else [])
        yield LookupResult(events, [] if events else [ref.id])
        if ref.thread and item.get("thread_id"):
            yield from self._check_topic(ref.thread, item["thread_id"])
        elif ref.thread and item and self._count_pending_replies(ref.thread) > 1:
            yield self._check_chat_page(ref)

    def _check_chat_page(self, first_ref: MessageRef) -> LookupResult:
        start_time = int(first_ref.sent_at.timestamp())
        page = self.api.fetch_message_page("chat", self.channel_id, start_time=start_time)
        return self._accept_items(get_items(page))

    def _check_topic(self, root: str, topic_id: str) -> Iterator[LookupResult]:
        page_token = None
        while self._count_pending_replies(root) > 1:
            page = self.api.fetch_message_page("thread", topic_id, page_token=page_token)
            yield self._accept_items(get_items(page))
            if not (page_token := get_next_page_token(page)):
                return

    def _count_pending_replies(self, root: str) -> int:
        return sum(ref.thread == root for ref in self._pending.values())

    def _accept_items(self, items: Sequence[Json]) -> LookupResult:
        events = self.parse_items(items)
        for event in events:
            self._pending.pop(event.id, None)
        return LookupResult(events)
