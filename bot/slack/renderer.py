"""Renders replies as Block Kit. Text goes only in literal elements, never in mrkdwn."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from xml.sax.saxutils import escape

from bot import splitting
from bot.platform import Json
from bot.slack.parser import OWN_BLOCK_ID_PREFIX, PLATFORM, TIMESTAMP_PATTERN
from tuskmate.core.locales import Language, translate_string
from tuskmate.core.replies import Block, Button, Reply, Source, Span, build_note
from tuskmate.text.normalization import truncate_text

DIALOG_ACTION_PREFIX = "ask:"  # prefix of the action id of a button that opens a dialog

_MAX_MESSAGE_BYTES, _MAX_MESSAGE_BLOCKS = 12_000, 50
_MAX_VIEW_BYTES, _MAX_VIEW_BLOCKS = 100_000, 100
_MAX_BLOCK_BYTES, _MAX_ROW_BUTTONS = 2_900, 25
_MAX_TEXT_BYTES = 4_000  # above this, Slack splits a post in two and rejects an update
_MAX_LABEL_LENGTH, _MAX_CONFIRM_LENGTH, _MAX_VALUE_LENGTH = 75, 30, 2_000
_SLACK_ID = re.compile(r"[A-Z][\w-]+", re.ASCII)
_CONTAINER_TYPES = {"quote": "rich_text_quote", "code": "rich_text_preformatted"}


def build_plain_text(text: str) -> Json:
    return {"type": "plain_text", "text": text, "emoji": False}


def build_part_id(uuid: str, index: int) -> str:
    """Return the id of a part's first block, which identifies the posted part in history."""
    return f"{OWN_BLOCK_ID_PREFIX}:{uuid}:{index}"


@dataclass(frozen=True)
class Renderer:
    workspace_url: str
    language: Language
    rich: bool = True  # if False, use only section blocks, without styles, links or mentions

    def render_messages(self, reply: Reply, uuid: str) -> list[Json]:
        """Return `text` and `blocks` for each part. Notifications and screen readers use `text`."""
        messages = []
        for index, part in enumerate(
            self._split_reply(reply, limit=_MAX_MESSAGE_BYTES, max_blocks=_MAX_MESSAGE_BLOCKS)
        ):
            blocks = self._render_blocks(part)
            blocks[0]["block_id"] = build_part_id(uuid, index)
            messages.append(
                {"text": _render_fallback_text(part) or escape(part[0].buttons[0].label), "blocks": blocks}
            )
        return messages

    def render_home(self, reply: Reply) -> Json:
        first_part, *overflow_parts = self._split_reply(
            reply, limit=_MAX_VIEW_BYTES, max_blocks=_MAX_VIEW_BLOCKS - 1
        ) or [[]]
        overflow_notes = (
            [build_note(translate_string(self.language, "slack.home_is_full"))] if overflow_parts else []
        )
        return {"type": "home", "blocks": self._render_blocks([*first_part, *overflow_notes])}

    def _split_reply(self, reply: Reply, *, limit: int, max_blocks: int) -> list[list[Block]]:
        chunks = [chunk for block in reply.blocks for chunk in _split_oversized_block(block)]
        return splitting.split_blocks(chunks, size=self._measure_block, limit=limit, max_blocks=max_blocks)

    def _measure_block(self, block: Block) -> int:
        """Return the larger of the block size and the scaled text size, regardless of `rich`."""
        blocks_json = json.dumps(replace(self, rich=True)._render_blocks([block]), ensure_ascii=False)
        fallback_text = f"{_render_fallback_text([block])}\n"
        return max(
            len(blocks_json.encode()), len(fallback_text.encode()) * _MAX_MESSAGE_BYTES // _MAX_TEXT_BYTES
        )

    def _render_blocks(self, blocks: Sequence[Block]) -> list[Json]:
        rendered_blocks = []
        for is_bullet_list, block_group in groupby(
            blocks, key=lambda block: self.rich and block.kind == "bullet"
        ):
            if is_bullet_list:
                items = [self._render_section(block) for block in block_group]
                rendered_blocks.append(
                    _wrap_rich_text({"type": "rich_text_list", "style": "bullet", "elements": items})
                )
            else:
                rendered_blocks.extend(map(self._render_block, block_group))
        return rendered_blocks

    def _render_block(self, block: Block) -> Json:
        if block.buttons:
            return {"type": "actions", "elements": [self._render_button(button) for button in block.buttons]}
        if not self.rich:
            return {"type": "section", "text": build_plain_text(Reply(blocks=(block,)).text)}
        # A context block cannot contain a link or a mention without mrkdwn.
        if block.kind == "note" and not any(span.source or span.ping for span in block.spans):
            return {"type": "context", "elements": [build_plain_text(block.text)]}
        return _wrap_rich_text(self._render_section(block))

    def _render_section(self, block: Block) -> Json:
        elements = [self._render_span(span, bold=block.kind == "heading") for span in block.spans]
        return {"type": _CONTAINER_TYPES.get(block.kind, "rich_text_section"), "elements": elements}

    def _render_span(self, span: Span, *, bold: bool) -> Json:
        if span.ping and _SLACK_ID.fullmatch(span.ping):
            return {"type": "user", "user_id": span.ping}
        element: Json = {"type": "text", "text": span.text}
        if span.source and (url := self._build_permalink(span.source)):
            element |= {"type": "link", "url": url}
        if bold or span.style != "plain":
            element["style"] = {"bold" if bold else span.style: True}
        return element

    def _build_permalink(self, source: Source) -> str | None:
        if source.platform != PLATFORM or not _SLACK_ID.fullmatch(source.channel):
            return None
        channel_url = f"{self.workspace_url.rstrip('/')}/archives/{source.channel}"
        if not TIMESTAMP_PATTERN.fullmatch(source.message):  # a slash command has no message to link to
            return channel_url
        in_thread = source.thread and TIMESTAMP_PATTERN.fullmatch(source.thread)
        query = f"?thread_ts={source.thread}&cid={source.channel}" if in_thread else ""
        return f"{channel_url}/p{source.message.replace('.', '')}{query}"

    def _render_button(self, button: Button) -> Json:
        label = build_plain_text(truncate_text(button.label, _MAX_LABEL_LENGTH))
        element: Json = {"type": "button", "text": label, "action_id": button.id}
        if button.style != "plain":
            element["style"] = button.style
        if button.style == "danger" and button.asks is None:
            element["confirm"] = self._render_confirmation(button)
        if button.asks is not None:
            element["action_id"] = f"{DIALOG_ACTION_PREFIX}{self.language}:{button.id}"
        # Omit a longer initial value: the user might save a truncated one without noticing.
        if button.asks and len(button.asks) <= _MAX_VALUE_LENGTH:
            element["value"] = button.asks
        return element

    def _render_confirmation(self, button: Button) -> Json:
        label = build_plain_text(truncate_text(button.label, _MAX_CONFIRM_LENGTH))
        return {
            "title": label,
            "text": build_plain_text(translate_string(self.language, "slack.are_you_sure")),
            "confirm": label,
            "deny": build_plain_text(translate_string(self.language, "slack.dialog_close")),
            "style": "danger",
        }


def _render_fallback_text(blocks: Sequence[Block]) -> str:
    return escape(Reply(blocks=tuple(blocks)).text)


def _split_oversized_block(block: Block) -> Iterator[Block]:
    if block.buttons:
        return splitting.split_block(block, size=lambda row: len(row.buttons), limit=_MAX_ROW_BUTTONS)
    return splitting.split_block(block, size=lambda chunk: len(chunk.text.encode()), limit=_MAX_BLOCK_BYTES)


def _wrap_rich_text(element: Json) -> Json:
    return {"type": "rich_text", "elements": [element]}
