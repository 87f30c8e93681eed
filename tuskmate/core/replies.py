"""Structured replies. They contain no markup, so text cannot become a mention or a link."""

import secrets
from collections.abc import Iterable
from typing import Literal

from pydantic import Field

from tuskmate.core.events import FrozenModel


class Source(FrozenModel):
    """The external ids of a message. Only `platform` can build a link to it."""

    platform: str
    channel: str
    message: str
    thread: str | None = None


class Span(FrozenModel):
    text: str
    style: Literal["plain", "bold", "code"] = "plain"
    source: Source | None = None  # makes the text a link
    ping: str | None = None  # the external id of a user to mention; `text` is their name
    record_id: int | None = None  # the record that `text` is the key of
    message_id: int | None = None  # the message that `source` links to


class Button(FrozenModel):
    label: str
    action: str
    target: str
    id: str = Field(default_factory=lambda: secrets.token_hex(8))  # the only value in a click's payload
    style: Literal["plain", "primary", "danger"] = "plain"
    asks: str | None = None  # if set, the initial value of a text input shown before the action
    detail: dict[str, int | str] = Field(default_factory=dict)  # ids and versions, never user text


class Block(FrozenModel):
    kind: Literal["paragraph", "heading", "bullet", "quote", "code", "note", "buttons"]
    spans: tuple[Span, ...] = ()
    buttons: tuple[Button, ...] = ()

    @property
    def text(self) -> str:
        return "".join(span.text for span in self.spans)


class Reply(FrozenModel):
    blocks: tuple[Block, ...]
    private: bool = False  # visible only to the requester
    updates_card: bool = False  # replaces the card that was clicked
    found_nothing: bool = False  # the records and messages that it lists are only the nearest matches

    @property
    def text(self) -> str:
        prefixes = {"bullet": "• ", "quote": "> "}
        return "\n".join(prefixes.get(block.kind, "") + block.text for block in self.blocks if block.spans)

    @property
    def buttons(self) -> list[Button]:
        return [button for block in self.blocks for button in block.buttons]

    @property
    def sources(self) -> list[Source]:
        spans = (span for block in self.blocks for span in block.spans)
        return list(dict.fromkeys(span.source for span in spans if span.source))


InlineContent = str | Span


def build_reply(
    *blocks: Block, private: bool = False, updates_card: bool = False, found_nothing: bool = False
) -> Reply:
    non_empty_blocks = tuple(block for block in blocks if block.spans or block.buttons)
    return Reply(
        blocks=non_empty_blocks, private=private, updates_card=updates_card, found_nothing=found_nothing
    )


def build_private_reply(text: str) -> Reply:
    """Return a one-paragraph reply that only the requester sees."""
    return build_reply(build_paragraph(text), private=True)


def build_bold(text: str) -> Span:
    return Span(text=text, style="bold")


def build_paragraph(*parts: InlineContent) -> Block:
    return Block(kind="paragraph", spans=_build_spans(parts))


def build_heading(*parts: InlineContent) -> Block:
    return Block(kind="heading", spans=_build_spans(parts))


def build_bullet(*parts: InlineContent) -> Block:
    return Block(kind="bullet", spans=_build_spans(parts))


def build_quote(*parts: InlineContent) -> Block:
    return Block(kind="quote", spans=_build_spans(parts))


def build_note(*parts: InlineContent) -> Block:
    """Return a block of secondary text, which is rendered in a small font."""
    return Block(kind="note", spans=_build_spans(parts))


def build_code_block(text: str) -> Block:
    return Block(kind="code", spans=_build_spans([text]))


def build_button_row(*buttons: Button) -> Block:
    return Block(kind="buttons", buttons=buttons)


def join_parts(parts: Iterable[InlineContent], separator: str = " · ") -> list[InlineContent]:
    """Return the non-empty `parts`, with `separator` between them."""
    return [item for part in parts if part for item in (separator, part)][1:]


def _build_spans(parts: Iterable[InlineContent]) -> tuple[Span, ...]:
    return tuple(Span(text=part) if isinstance(part, str) else part for part in parts if part)
