"""The interactive terminal chat: switch user, channel or thread, and click buttons by number."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError
from rich.console import Console

from bot.terminal.parser import InputLine, format_validation_error
from bot.terminal.renderer import TerminalReply, build_plain_text
from tuskmate.core.replies import Button
from tuskmate.text.normalization import normalize_text

HELP = """\
@tuskmate TEXT   ask the bot; anything else is just said in the channel
> TEXT           reply in the latest thread
3                press button 3 (for Edit and the like: 3 NEW TEXT)
:user NAME       be someone else, not an admin; :admin NAME to be one
:channel NAME    go to a public channel; :private NAME to a private one
:dm              talk to the bot directly
:project NAME    link this channel to a project
:edit TEXT       change your last message; :delete deletes it
:quit            leave (or Ctrl-D)"""


@dataclass
class ChatSession:
    exchange: Callable[[InputLine], list[TerminalReply]]
    user: str
    channel: str
    project: str | None = None
    admin: bool = True
    private: bool | None = None
    direct: bool = False
    console: Console = field(default_factory=Console)
    _thread: str | None = None
    _last_line: InputLine | None = None
    _buttons: list[tuple[TerminalReply, Button]] = field(default_factory=list)
    _has_shown_mention_hint: bool = False

    @property
    def prompt(self) -> str:
        destination = "to tuskmate" if self.direct else f"in #{self.channel}"
        return f"{self.user}{' (admin)' if self.admin else ''} {destination} › "

    def handle_line(self, raw_line: str) -> bool:
        """Process `raw_line`. Return False if it is a quit command."""
        first_token, _, remainder = raw_line.strip().replace("\u3000", " ").partition(" ")
        token = normalize_text(first_token)
        if token in (":quit", ":q", ":exit"):
            return False
        try:
            if token.startswith(":") and token[1:].isalpha():
                self._run_command(token[1:], remainder.strip())
            elif (button := self._find_button(token)) and (not remainder or button[1].asks is not None):
                self._click_button(*button, remainder)
            elif token.startswith(">"):
                self._send_message(raw_line.strip()[1:].strip(), thread=self._thread)
            elif token:
                self._send_message(raw_line.strip(), thread=None)
        except ValidationError as error:
            self._print_hint(format_validation_error(error))
        return True

    def _run_command(self, command: str, argument: str) -> None:
        name = argument.lstrip("#@")
        match command:
            case "user" | "admin" if name:
                self.user, self.admin = name, command == "admin"
            case "channel" | "private" if name:
                self.channel, self.private = name, command == "private" or None
                self.direct, self._thread = False, None
            case "dm":
                self.direct, self._thread = True, None
            case "project" if name:
                self.project = name
            case "edit" if argument and self._last_line:
                self._submit_line(self._last_line.model_copy(update={"text": argument}))
            case "delete" if self._last_line:
                self._submit_line(
                    self._last_line.model_copy(update={"text": None, "delete": self._last_line.id})
                )
            case _:
                self._print_hint(
                    HELP if command == "help" else f"I cannot do :{command} as it stands. Try:\n{HELP}"
                )

    def _send_message(self, text: str, *, thread: str | None) -> None:
        channel_fields: dict[str, Any] = {
            "channel": self.channel,
            "private": self.private,
            "project": self.project,
        }
        if self.direct:
            channel_fields = {"channel": f"dm-{self.user}", "direct": True}
        self._last_line = InputLine(
            id=secrets.token_hex(4),
            user=self.user,
            admin=self.admin,
            text=text,
            thread=thread,
            **channel_fields,
        )
        self._thread = None if self.direct else thread or self._last_line.id
        if not self._submit_line(self._last_line) and not self._has_shown_mention_hint:
            self._print_hint("Heard. The bot stays quiet unless you mention @tuskmate.")
            self._has_shown_mention_hint = True

    def _find_button(self, number: str) -> tuple[TerminalReply, Button] | None:
        is_valid = number.isascii() and number.isdecimal() and 0 < int(number[:9]) <= len(self._buttons)
        return self._buttons[int(number[:9]) - 1] if is_valid else None

    def _click_button(self, card: TerminalReply, button: Button, text: str) -> None:
        self._submit_line(
            InputLine(channel=card.channel, user=self.user, admin=self.admin, click=button.id, text=text)
        )

    def _submit_line(self, line: InputLine) -> bool:
        replies = self.exchange(line)
        # Button numbers restart at 1 whenever the replies contain buttons.
        self._buttons = [
            (terminal_reply, button) for terminal_reply in replies for button in terminal_reply.reply.buttons
        ] or self._buttons
        numbers = {button.id: number for number, (_, button) in enumerate(self._buttons, start=1)}
        for terminal_reply in replies:
            self.console.print(terminal_reply.render_panel(numbers))
        return bool(replies)

    def _print_hint(self, text: str) -> None:
        self.console.print(build_plain_text(text, "dim"))
