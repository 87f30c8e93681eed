"""Extracts text from Slack's markup, blocks and attachments."""

import re
from collections.abc import Iterable
from typing import Any
from xml.sax.saxutils import escape, unescape

from bot.platform import Json
from tuskmate.core.events import UserInfo
from tuskmate.text.normalization import strip_invalid_characters

_TAG = re.compile(r"<([^<>|]+)(?:\|([^<>]*))?>")
_MENTION = re.compile(r"<@(\w+)(?:\|([^<>]*))?>")
_EXPORT_TOKEN = re.compile(r"(?:[?&](?:amp;)?t=)?xoxe-[\w-]+")
_PREVIEW_KEYS = ("from_url", "original_url", "is_msg_unfurl", "is_app_unfurl")


def to_plain_text(markup: str) -> str:
    """Convert `markup` to plain text, with each mention as "@" followed by the user id."""
    text = unescape(_TAG.sub(_convert_tag, _EXPORT_TOKEN.sub("", markup)))
    return strip_invalid_characters(text).replace("\r\n", "\n").strip()


def parse_mentions(markup: str) -> tuple[UserInfo, ...]:
    names_by_id = dict(_MENTION.findall(markup))
    return tuple(
        UserInfo(id=user_id, name=to_plain_text(name) or None) for user_id, name in names_by_id.items()
    )


def remove_mention(markup: str, user_id: str) -> str:
    return re.sub(rf"<@{re.escape(user_id)}(?:\|[^<>]*)?>[:,：，]?[ \xa0]*", "", markup)


def extract_authored_markup(message: Json) -> str:
    """Return the markup that the author wrote. In an app's message, `text` may be only a fallback."""
    text, blocks = message.get("text") or "", message.get("blocks") or []
    repeats_text = text and all(block.get("type") == "rich_text" for block in blocks)
    block_markup = text if repeats_text and not message.get("bot_id") else _flatten_node(blocks, "\n")
    attachment_markups = [
        _flatten_attachment(attachment)
        for attachment in message.get("attachments") or []
        if not _is_forward_or_preview(attachment)
    ]
    return _join_lines([text if text not in block_markup else "", block_markup, *attachment_markups])


def extract_forwarded_markup(message: Json) -> str:
    """Return the markup of forwarded messages as quoted lines, prefixed with the author's name."""
    forwards = (attachment for attachment in message.get("attachments") or [] if attachment.get("is_share"))
    quotes = (
        ": ".join(filter(None, [attachment.get("author_name"), _flatten_attachment(attachment)]))
        for attachment in forwards
    )
    return _join_lines(f"&gt; {line}" for quote in quotes for line in quote.splitlines())


def _convert_tag(tag: re.Match[str]) -> str:
    target, label = tag.groups()
    if target.startswith("@"):
        return target
    if target.startswith("#"):
        return f"#{label}" if label else target
    if target.startswith("!"):
        return label or f"@{target[1:]}"
    if ":" not in target:
        return tag[0]
    if not label or target.endswith((f"//{label}", f":{label}")) or label == target:
        return label or target
    return f"{label} ({target})"


def _is_forward_or_preview(attachment: Json) -> bool:
    return any(attachment.get(key) for key in ("is_share", *_PREVIEW_KEYS))


def _flatten_attachment(attachment: Json) -> str:
    fields = (
        _flatten_node([field.get("title"), field.get("value")], ": ")
        for field in attachment.get("fields") or []
    )
    parts = [attachment.get(key) for key in ("pretext", "title", "text", "blocks")]
    return _flatten_node([*parts, *fields], "\n") or attachment.get("fallback") or ""


def _flatten_node(node: Any, separator: str = "") -> str:
    """Convert `node`, a block list or any nested element, to markup."""
    match node:
        case str():
            return node
        case list():
            return separator.join(filter(None, (_flatten_node(child, separator) for child in node)))
        case {"type": "text" | "plain_text" | "raw_text" | "markdown", "text": str(text)}:
            return escape(text)
        case {"type": "link", "url": str(url)}:
            return f"<{escape(url)}|{escape(node.get('text') or '')}>"
        case {"type": "user", "user_id": user_id}:
            return f"<@{user_id}>"
        case {"type": "channel", "channel_id": channel}:
            return f"<#{channel}>"
        case {"type": "broadcast", "range": name} | {"type": "usergroup", "usergroup_id": name}:
            return f"<!{name}>"
        case {"type": "emoji", "name": name}:
            return f":{name}:"
        case {"type": "rich_text_section", "elements": elements}:
            return _flatten_node(elements)
        case {"type": "rich_text_quote", "elements": elements}:
            return _join_lines(f"&gt; {line}" for line in _flatten_node(elements).splitlines())
        case {"type": "rich_text_preformatted", "elements": elements}:
            return f"```\n{_flatten_node(elements)}\n```"
        case {"type": "rich_text_list", "elements": items}:
            return _join_lines(f"• {_flatten_node(item)}" for item in items)
        case {"type": "table", "rows": rows}:
            return _join_lines(_flatten_node(row, " | ") for row in rows)
        case {"type": node_type} if node_type != "actions":
            return _flatten_node([node.get(key) for key in ("text", "fields", "elements", "fallback")], "\n")
    return ""


def _join_lines(lines: Iterable[str]) -> str:
    return "\n".join(filter(None, lines))
