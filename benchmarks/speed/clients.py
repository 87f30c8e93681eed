"""A client per platform that acts as a user and measures the latency of the bot's first reply."""

import json
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import count
from typing import Any, override

from benchmarks.installation import send_line
from tests.drivers.base import ADMIN, ButtonHandle, SentMessage, Turn

PROJECT = "slack"  # the default project of an import


class TimedClient(ABC):
    seconds: float | None = None  # latency of the last action; None if it had no reply

    def __init__(self, platform: str) -> None:
        self.platform = platform

    @abstractmethod
    def send_message(self, text: str, *, user: str = ADMIN, channel: str | None = "dev") -> Any:
        """Return the `Turn`. If `channel` is None, send a direct message."""

    @abstractmethod
    def click_button(self, button: Any, text: str = "", *, user: str = ADMIN) -> Any: ...

    def get_user_id(self, user: str) -> str:
        return user


class TimestampedList(list[Any]):
    """A replacement for a fake server's `sent_messages` that records the time of each append."""

    def __init__(self) -> None:
        super().__init__()
        self.times: list[float] = []

    @override
    def append(self, message: Any) -> None:
        self.times.append(time.perf_counter())
        super().append(message)


class PlatformClient(TimedClient):
    """Wraps a test driver and the `sent_messages` of its fake server."""

    def __init__(self, team: Any, sent_messages: TimestampedList) -> None:
        super().__init__(team.platform)
        self._team, self._sent_messages = team, sent_messages

    def get_user_id(self, user: str) -> str:
        return str(self._team.get_user_id(user))

    def send_message(self, text: str, *, user: str = ADMIN, channel: str | None = "dev") -> Any:
        if channel is None:
            return self._time_action(lambda: self._team.send_direct_message(user, text))
        return self._time_action(lambda: self._team.send_message(user, text, channel=channel))

    def click_button(self, button: Any, text: str = "", *, user: str = ADMIN) -> Any:
        return self._time_action(lambda: self._team.click_button(user, button, text))

    def _time_action(self, action: Callable[[], Any]) -> Any:
        self._sent_messages.times.clear()
        start_time, turn = time.perf_counter(), action()
        self.seconds = self._sent_messages.times[0] - start_time if self._sent_messages.times else None
        return turn


class TerminalClient(TimedClient):
    """`chat --json` responds only after indexing and extraction, so its latency includes them."""

    def __init__(self, process: Any) -> None:
        super().__init__("terminal")
        self._process, self._ids = process, count()

    def send_message(self, text: str, *, user: str = ADMIN, channel: str | None = "dev") -> Any:
        project = PROJECT if channel == "dev" else None
        channel_fields = {"channel": channel or f"dm-{user}", "direct": channel is None, "project": project}
        return self._send_event(user, id=f"m{next(self._ids)}", text=text, **channel_fields)

    def click_button(self, button: Any, text: str = "", *, user: str = ADMIN) -> Any:
        channel, button_id = button.handle
        return self._send_event(user, channel=channel, click=button_id, text=text)

    def _send_event(self, user: str, **fields: Any) -> Any:
        line, seconds = send_line(self._process, json.dumps({"user": user, "admin": user == ADMIN, **fields}))
        self.seconds = seconds if line["replies"] else None
        return Turn([_parse_reply(reply, fields["channel"]) for reply in line["replies"]])


def _parse_reply(reply: dict[str, Any], channel: str) -> Any:
    buttons = [
        ButtonHandle(button["action"], button["target"], (channel, button["id"]))
        for button in reply["buttons"]
    ]
    return SentMessage(reply["text"], channel, buttons=buttons)
