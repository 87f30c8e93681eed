"""The terminal `Platform`. It has no server: the chat reads the outbox and stores its own member lists."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime

from bot.message_lookup import LookupResult, MessageRef
from bot.platform import HistoryPage, MemberList, OutgoingMessage, PermanentPlatformError
from tuskmate.core.events import ChannelInfo, File, UserInfo

PLATFORM = "terminal"
_EMPTY_PAGE = HistoryPage(events=[], threads=[], cursor=None)


class TerminalClient:
    def send_message(self, outgoing: OutgoingMessage) -> str | None:
        return outgoing.replaces or outgoing.uuid

    def show_progress(self, channel: str, message: str) -> Callable[[], None]:
        return lambda: None

    def list_channels(self) -> Sequence[ChannelInfo]:
        return []

    def fetch_members(self, channel: str) -> MemberList | None:
        return None

    def fetch_user(self, user_id: str) -> UserInfo:
        return UserInfo(id=user_id, guest=False)

    def fetch_history(self, channel: str, *, since: datetime, cursor: str | None) -> HistoryPage:
        return _EMPTY_PAGE

    def fetch_thread(self, channel: str, root: str, *, cursor: str | None) -> HistoryPage:
        return _EMPTY_PAGE

    def look_up_messages(self, channel: str, refs: Sequence[MessageRef]) -> Iterator[LookupResult]:
        raise PermanentPlatformError("no_history")

    def download_file(self, file: File) -> bytes:
        raise PermanentPlatformError("no_files")
