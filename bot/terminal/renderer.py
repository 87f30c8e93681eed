"""Renders replies for the terminal, as JSON or as Rich panels."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.panel import Panel
from rich.text import Text

from tuskmate.core.events import ChannelKind
from tuskmate.core.replies import Block, Reply, Span
from tuskmate.memory import outbox
from tuskmate.storage.models.outbox import Post

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # prevents escape sequence injection
_BLOCK_STYLES = {"heading": "bold", "note": "dim", "quote": "italic", "code": "green"}
_SPAN_STYLES = {"plain": "", "bold": "bold", "code": "green"}
_BUTTON_STYLES = {"plain": "reverse", "primary": "reverse green", "danger": "reverse red"}


@dataclass(frozen=True)
class TerminalReply:
    reply: Reply
    channel: str
    thread: str | None
    only_to: str | None
    direct: bool

    @classmethod
    def from_post(cls, post: Post) -> Self | None:
        reply, channel = outbox.load_reply(post), post.channel
        # In a direct chat, only an unsolicited message is labelled with its recipient.
        recipient = (post.asker if post.private else None) if post.asker else channel.direct_user
        is_direct = channel.kind == ChannelKind.DIRECT
        only_to = recipient.external_id if recipient else None
        return cls(reply, channel.external_id, post.thread, only_to, is_direct) if reply else None

    def to_json(self) -> dict[str, Any]:
        return {
            "text": self.reply.text,
            "only_to": self.only_to,
            "sources": list(dict.fromkeys(source.message for source in self.reply.sources)),
            "buttons": [
                button.model_dump(include={"id", "action", "target", "label"})
                for button in self.reply.buttons
            ],
            "channel": self.channel,
            "thread": self.thread,
        }

    def render_panel(self, button_numbers: Mapping[str, int]) -> RenderableType:
        """Render the reply. `button_numbers` maps each button id to the number that clicks it."""
        destination = (
            "direct message" if self.direct else f"#{self.channel}{', in thread' if self.thread else ''}"
        )
        title = " · ".join(
            ["tuskmate", destination, *([f"only {self.only_to} sees this"] if self.only_to else [])]
        )
        body = Group(*(_render_block(block, button_numbers) for block in self.reply.blocks))
        return Panel(
            body, title=build_plain_text(title), title_align="left", border_style="cyan", expand=False
        )


def build_plain_text(text: str, style: str = "") -> Text:
    return Text(_CONTROL_CHARACTERS.sub("", text), style=style)


def _render_block(block: Block, button_numbers: Mapping[str, int]) -> RenderableType:
    if block.buttons:
        return Text("  ").join(
            build_plain_text(f"[{button_numbers[button.id]}] {button.label}", _BUTTON_STYLES[button.style])
            for button in block.buttons
        )
    text = Text.assemble(*map(_render_span, block.spans), style=_BLOCK_STYLES.get(block.kind, ""))
    if block.kind == "bullet":
        return Text.assemble("• ", text)
    return Padding.indent(text, 2) if block.kind in ("quote", "code") else text


def _render_span(span: Span) -> Text:
    if span.ping:
        return build_plain_text(f"@{span.text.removeprefix('@')}", "bold yellow")
    return build_plain_text(span.text, "blue underline" if span.source else _SPAN_STYLES[span.style])
