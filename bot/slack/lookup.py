"""Checks whether stored messages still exist on Slack, by page.

Slack omits a deleted message, but also one that the free plan hides. So an absent message counts as deleted
only if Slack returns an older one, or if Slack returned it before and it is too recent to be hidden.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal

from bot.message_lookup import MIN_VISIBLE_PERIOD, LookupResult, MessageRef
from bot.platform import Json
from bot.slack import parser
from bot.slack.api import MESSAGE_PAGE_SIZE, Api, get_next_cursor, require_field
from tuskmate.core.clock import get_utc_now
from tuskmate.core.events import ChannelInfo, MessageDeletedEvent


class MessageLookup:
    def __init__(self, api: Api, channel_id: str) -> None:
        self._api, self._channel = api, ChannelInfo(id=channel_id)
        self._pending: dict[str, MessageRef] = {}
        self._oldest_visible_ts = Decimal("Infinity")
        self._empty_until_ts = Decimal(0)  # history returned nothing up to this timestamp
        self._complete_until_ts = Decimal(0)  # history was read to its start from this timestamp

    def iterate_results(self, refs: Sequence[MessageRef]) -> Iterator[LookupResult]:
        """Yield results until each of `refs` is covered. Threads go first, since they include their roots."""
        # A slash command's id is not a timestamp, and history has no message for it.
        self._pending = {
            ref.id: ref
            for ref in refs
            if parser.TIMESTAMP_PATTERN.fullmatch(ref.id)
            and parser.TIMESTAMP_PATTERN.fullmatch(ref.thread or ref.id)
        }
        yield LookupResult(inconclusive_ids=[ref.id for ref in refs if ref.id not in self._pending])
        replies_by_root: dict[str, list[MessageRef]] = defaultdict(list)
        for ref in self._pending.values():
            if ref.thread:
                replies_by_root[ref.thread].append(ref)
        for root in sorted(replies_by_root, key=Decimal, reverse=True):
            yield from self._check_thread(root, replies_by_root[root])
        while self._pending:
            yield from self._check_history_page()

    def _check_thread(self, root: str, replies: Sequence[MessageRef]) -> Iterator[LookupResult]:
        if Decimal(root) <= self._empty_until_ts and not any(_is_recent(ref.id) for ref in replies):
            yield from self._classify_absent(replies, absent_root=root)  # hidden: no call is needed
            return
        cursor = None
        while any(ref.id in self._pending for ref in replies):
            if (page := self._api.fetch_replies(self._channel.id, root, cursor=cursor)) is None:
                yield from self._classify_absent(replies, absent_root=root)
                return
            yield self._accept_messages(require_field(page, "messages"))
            if not (cursor := get_next_cursor(page)):
                yield from self._classify_absent(replies)

    def _check_history_page(self) -> Iterator[LookupResult]:
        """Fetch the page that starts at the newest pending message, which skips the pages in between."""
        messages, is_last_page = self._fetch_history(latest=max(self._pending, key=Decimal))
        yield self._accept_messages(messages)
        lower_bound = 0 if is_last_page else min(Decimal(message["ts"]) for message in messages)
        yield from self._classify_absent(
            [ref for ref in self._pending.values() if Decimal(ref.id) >= lower_bound]
        )

    def _fetch_history(self, *, latest: str) -> tuple[list[Json], bool]:
        """Return the newest messages up to `latest`, and whether no older page exists."""
        cursor = None
        while True:
            page = self._api.call_method(
                "conversations.history",
                channel=self._channel.id,
                latest=latest,
                inclusive=True,
                cursor=cursor,
                limit=MESSAGE_PAGE_SIZE,
            )
            messages = [
                message
                for message in require_field(page, "messages")
                if Decimal(message["ts"]) <= Decimal(latest)
            ]
            cursor = get_next_cursor(page)
            if messages or not cursor:
                if not cursor:
                    self._complete_until_ts = max(self._complete_until_ts, Decimal(latest))
                if not messages:
                    self._empty_until_ts = max(self._empty_until_ts, Decimal(latest))
                return messages, not cursor

    def _accept_messages(self, messages: Sequence[Json]) -> LookupResult:
        events, unparsed_ids = [], []
        for message in messages:
            # Replies keep a root visible past the limit, so use the timestamp of its latest reply.
            activity_ts = Decimal(message.get("latest_reply") or message["ts"])
            self._oldest_visible_ts = min(self._oldest_visible_ts, activity_ts)
            ref = self._pending.pop(message["ts"], None)
            if event := parser.parse_message(message, self._channel, self._api.identity):
                events.append(event)
            elif ref:
                unparsed_ids.append(ref.id)
        return LookupResult(events, unparsed_ids)

    def _classify_absent(
        self, refs: Sequence[MessageRef], *, absent_root: str | None = None
    ) -> Iterator[LookupResult]:
        """A hidden root hides its replies too, so `absent_root` replaces each reply's own timestamp."""
        deletions, inconclusive_ids = [], []
        for ref in sorted(refs, key=lambda ref: Decimal(ref.id), reverse=True):
            if self._pending.pop(ref.id, None) is None:
                continue
            ts = absent_root or ref.id
            is_too_recent_to_hide = ref.was_seen and _is_recent(ts)
            is_history_read = Decimal(ts) <= self._complete_until_ts
            if not (is_too_recent_to_hide or self._has_older_message(ts) or is_history_read):
                yield self._accept_messages(self._fetch_history(latest=ts)[0])
            if is_too_recent_to_hide or self._has_older_message(ts):
                deletions.append(
                    MessageDeletedEvent(platform=parser.PLATFORM, channel=self._channel, id=ref.id)
                )
            else:
                inconclusive_ids.append(ref.id)
        yield LookupResult(deletions, inconclusive_ids)

    def _has_older_message(self, ts: str) -> bool:
        return self._oldest_visible_ts < Decimal(ts)


def _is_recent(ts: str) -> bool:
    return get_utc_now() - parser.parse_timestamp(ts) < MIN_VISIBLE_PERIOD
