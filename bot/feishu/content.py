"""Parses a Feishu message body into plain text, mentioned users and files."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from bot.platform import Json
from tuskmate.core.events import File, UserInfo

EVERYONE_KEY = "@_all"
EVERYONE_MENTION = "@所有人"

# The default file name for each attachment message type or rich-text tag.
DEFAULT_ATTACHMENT_NAMES = {
    "file": "file",
    "folder": "folder",
    "image": "image",
    "img": "image",
    "audio": "audio",
    "media": "video",
    "merge_forward": "forwarded messages",
}


@dataclass
class ContentParser:
    """Parses one message body, and accumulates its mentions and files."""

    message_id: str
    own_ids: Collection[str]
    placeholders: Mapping[str, UserInfo]
    files: list[File] = field(default_factory=list)
    mentioned_users: dict[str, UserInfo] = field(default_factory=dict)
    mentions_bot: bool = False

    def parse_body(self, content_type: str, content_json: str) -> str:
        # The body of a `merge_forward` message is a fixed string, not JSON.
        body = {} if content_type == "merge_forward" else json.loads(content_json)
        if content_type == "text":
            return self._resolve_mentions(body["text"]).strip()
        if content_type in ("post", "interactive"):
            return self._parse_document(body).strip()
        return self._add_attachment(content_type, body)

    def _parse_document(self, body: Json) -> str:
        for key in ("content", "content_v2", "elements"):
            if rows := body.get(key):
                lines = ("".join(map(self._parse_element, row)) for row in rows if isinstance(row, list))
                return "\n".join([body.get("title") or "", *lines])
        translations = (
            self._parse_document(translation)
            for translation in body.values()
            if isinstance(translation, dict)
        )
        return next(filter(None, translations), body.get("title") or "")

    def _parse_element(self, element: Json) -> str:
        text: str = element.get("text") or ""
        match element.get("tag"):
            case "at":
                return self._add_mention(element["user_id"], name=element.get("user_name"))
            case "a" if element.get("href", text) != text:
                return f"{text} ({element['href']})"
            case "code_block":
                return f"```\n{text.rstrip()}\n```"
            case "emotion":
                return f":{element.get('emoji_type')}:"
            case "md":
                return self._resolve_mentions(text)
            case "text" if "lineThrough" in (element.get("style") or []):
                return f"~~{text}~~"  # strikethrough negates the text, so preserve it
        return text or self._add_attachment(element.get("tag", ""), element)

    def _resolve_mentions(self, text: str) -> str:
        # Longest first, or @_user_1 would match a prefix of @_user_10.
        keys = sorted(self.placeholders, key=len, reverse=True)
        pattern = "|".join([*map(re.escape, keys), f"{EVERYONE_KEY}(?![A-Za-z_])"])
        return re.sub(pattern, lambda match: self._add_mention(match[0]), text)

    def _add_mention(self, key: str, *, name: str | None = None) -> str:
        if key in (EVERYONE_KEY, "all"):
            return EVERYONE_MENTION
        user = self.placeholders.get(key) or UserInfo(id=key, name=name or None)
        if user.id in self.own_ids:
            self.mentions_bot = True
            return ""
        if not user.id or user.id.startswith("@"):
            return f"@{user.name or ''}"
        self.mentioned_users[user.id] = user
        return f"@{user.id}"

    def _add_attachment(self, content_type: str, body: Json) -> str:
        if content_type in DEFAULT_ATTACHMENT_NAMES:
            key = body.get("file_key") if content_type == "file" else None
            handle = f"{self.message_id}/resources/{key}" if key else ""
            self.files.append(
                File(name=body.get("file_name") or DEFAULT_ATTACHMENT_NAMES[content_type], handle=handle)
            )
        return ""
