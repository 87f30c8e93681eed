"""Renders replies as JSON 2.0 cards or text messages. Text is escaped: only a span can link or mention."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from urllib.parse import quote

from bot.feishu.parser import PLATFORM
from bot.platform import Json
from bot.splitting import split_blocks
from tuskmate.core.locales import Language, translate_string
from tuskmate.core.replies import Block, Button, Reply, Span
from tuskmate.text.normalization import truncate_text

# Cards are limited to 30 KB and 200 elements. A minimum size per element enforces both limits.
MAX_CARD_BYTES = 24_000
MAX_CARD_ELEMENTS = 180
MAX_INPUT_CHARACTERS = 1000

_MARKUP = re.compile(
    r"""[&<>*~`\[\]\\|$]
    | (?<![^\W_])_ | _(?![^\W_])   # emphasis, but not inside an identifier
    | (?<!\S)[-+=\#](?!\w)         # lists, rules and headings
    | (?<!\D)[.)](?!\S)            # numbered lists
    | :(?=\w+:)(?!\d+:)            # emoji, but not a time of day
    | !$                           # would make an image of a link that follows
    """,
    re.VERBOSE,
)
_INDENT = re.compile(r"^(?: *\t| {2})[ \t]*")
_MENTION_TAG = re.compile(r"<(?=\s*at\b)", re.IGNORECASE)
_TEXT_MARKUP = re.compile(r"<(?=\s*/?(?:at|[bius])\b)|\](?=\()", re.IGNORECASE)
_OPEN_ID = re.compile(r"ou_[\w-]+")
_BUTTON_TYPES = {"plain": "default", "primary": "primary", "danger": "danger"}


@dataclass(frozen=True)
class Renderer:
    domain: str
    language: Language

    def split_reply(self, reply: Reply) -> list[list[Block]]:
        """Return the blocks of `reply`, grouped by card."""
        return split_blocks(
            reply.blocks, size=self._measure_block, limit=MAX_CARD_BYTES, max_blocks=MAX_CARD_ELEMENTS
        )

    def render_card(self, blocks: Sequence[Block]) -> Json:
        preview = _neutralize_markup(truncate_text(Reply(blocks=tuple(blocks)).text, 60), _MENTION_TAG)
        elements = [element for block in blocks for element in self._render_elements(block)]
        return {
            "schema": "2.0",
            "config": {"update_multi": True, "summary": {"content": preview}},
            "body": {"vertical_spacing": "4px", "elements": elements},
        }

    def _measure_block(self, block: Block) -> int:
        elements = encode_json(self._render_elements(block))
        request_bytes = len(encode_json(elements).encode())  # a card is a JSON string nested in JSON
        return max(
            request_bytes, elements.count('"tag":') * MAX_CARD_BYTES // MAX_CARD_ELEMENTS, len(block.text)
        )

    def _render_elements(self, block: Block) -> list[Json]:
        if block.buttons:
            return _render_buttons(block.buttons, self.language)
        size_fields = {"text_size": "notation"} if block.kind == "note" else {}
        return [{"tag": "markdown", "content": self._render_markdown(block), **size_fields}]

    def _render_markdown(self, block: Block) -> str:
        if block.kind == "code":
            fence = _build_fence(block.text, min_length=3)
            return f"{fence}\n{_neutralize_markup(block.text, _MENTION_TAG)}\n{fence}"
        style_override = {"style": "bold"} if block.kind == "heading" else {}
        spans = _merge_spans([span.model_copy(update=style_override) for span in block.spans])
        text = "".join(map(self._render_span, spans)).strip(" ")
        if block.kind == "quote":
            return "\n".join(f"> {line}" for line in text.split("\n"))
        return f"• {text}" if block.kind == "bullet" else text

    def _render_span(self, span: Span) -> str:
        if _has_valid_ping(span):
            return f"<at id={span.ping}></at>"
        return "\n".join(self._render_line(line, span) for line in re.split(r"\r\n?|\n", span.text))

    def _render_line(self, line: str, span: Span) -> str:
        text = line.strip()
        source = span.source if span.source and span.source.platform == PLATFORM else None
        if not text or (span.style == "plain" and not source):
            return _escape_line(line)
        markdown = _render_inline_code(text) if span.style == "code" else _escape_line(text)
        if span.style == "bold":
            markdown = f"**{markdown}**"
        if source:
            markdown = f"[{markdown}]({self._build_chat_link(source.channel)})"
        # `**` next to punctuation, common in Chinese, is a delimiter only with a space on its outer side.
        is_bold = markdown.startswith("**")
        needs_leading_space = line[0].isspace() or (is_bold and not markdown[2].isalnum())
        needs_trailing_space = line[-1].isspace() or (is_bold and not markdown[-3].isalnum())
        return " " * needs_leading_space + markdown + " " * needs_trailing_space

    def _build_chat_link(self, chat_id: str) -> str:
        host = "larksuite.com" if "larksuite" in self.domain.lower() else "feishu.cn"
        return f"https://applink.{host}/client/chat/open?openChatId={quote(chat_id, safe='')}"


def render_text_message(blocks: Sequence[Block], language: Language) -> Json:
    """Render `blocks` as a text message, the fallback for a rejected card."""
    text_blocks = [
        block.model_copy(update={"spans": tuple(map(_render_text_span, _remove_styles(block)))})
        for block in blocks
    ]
    reply = Reply(blocks=tuple(text_blocks))
    buttons_notice = f"\n{translate_string(language, 'feishu.no_buttons')}" if reply.buttons else ""
    return {"text": (reply.text + buttons_notice).strip()}


def remove_pings(blocks: Sequence[Block]) -> list[Block]:
    def clear_span_pings(block: Block) -> tuple[Span, ...]:
        return tuple(span.model_copy(update={"ping": None}) for span in block.spans)

    return [block.model_copy(update={"spans": clear_span_pings(block)}) for block in blocks]


def build_toast(toast_type: str, string_key: str) -> Json:
    """Return a toast in both languages. The user's client selects one."""
    key = f"feishu.{string_key}"
    english, chinese = translate_string("en", key), translate_string("zh", key)
    return {"toast": {"type": toast_type, "content": english, "i18n": {"en_us": english, "zh_cn": chinese}}}


def encode_json(content: object) -> str:
    return json.dumps(content, ensure_ascii=False, separators=(",", ":"))


def _render_buttons(buttons: Sequence[Button], language: Language) -> list[Json]:
    columns = [
        {"tag": "column", "width": "auto", "elements": [_render_callback_button(button, language)]}
        for button in buttons
        if button.asks is None
    ]
    row: list[Json] = [{"tag": "column_set", "flex_mode": "flow", "columns": columns}] if columns else []
    return row + [_render_form(button) for button in buttons if button.asks is not None]


def _render_form(button: Button) -> Json:
    """Render `button` as a collapsed panel with a text input, since cards have no dialogs."""
    input_element = {
        "tag": "input",
        "name": f"text_{button.id}",
        "input_type": "multiline_text",
        "rows": 3,
        "width": "fill",
        "required": True,
        # Omit a longer default value: the user might save a truncated one without noticing.
        "default_value": button.asks if len(button.asks or "") <= MAX_INPUT_CHARACTERS else "",
    }
    submit_button = _render_button(button, name=f"submit_{button.id}", form_action_type="submit")
    header = {"title": _render_label(f"{button.label} …")}
    panel = {
        "tag": "collapsible_panel",
        "expanded": False,
        "header": header,
        "elements": [input_element, submit_button],
    }
    return {"tag": "form", "name": f"form_{button.id}", "elements": [panel]}


def _render_button(button: Button, **extra_fields: object) -> Json:
    return {
        "tag": "button",
        "text": _render_label(button.label),
        "type": _BUTTON_TYPES[button.style],
        **extra_fields,
    }


def _render_callback_button(button: Button, language: Language) -> Json:
    element = _render_button(button, behaviors=[{"type": "callback", "value": {"button": button.id}}])
    if button.style == "danger":
        element["confirm"] = {
            "title": _render_label(button.label),
            "text": _render_label(translate_string(language, "feishu.sure")),
        }
    return element


def _render_label(text: str) -> Json:
    return {"tag": "plain_text", "content": truncate_text(text, 100)}


def _merge_spans(spans: Sequence[Span]) -> list[Span]:
    """Merge adjacent `spans` with equal formatting, so that no markup forms or cancels at a boundary."""
    groups = (list(group) for _, group in groupby(spans, lambda span: (span.style, span.source, span.ping)))
    return [group[0].model_copy(update={"text": "".join(span.text for span in group)}) for group in groups]


def _remove_styles(block: Block) -> list[Span]:
    return _merge_spans(
        [Span(text=span.text, ping=span.ping if _has_valid_ping(span) else None) for span in block.spans]
    )


def _render_text_span(span: Span) -> Span:
    text = _neutralize_markup(span.text, _TEXT_MARKUP)
    return Span(text=f'<at user_id="{span.ping}">{text}</at>' if span.ping else text)


def _has_valid_ping(span: Span) -> bool:
    return bool(span.ping and _OPEN_ID.fullmatch(span.ping))


def _escape_line(line: str) -> str:
    line = _MARKUP.sub(lambda match: f"&#{ord(match[0])};", line)
    return _INDENT.sub(lambda match: "&nbsp;" * len(match[0]), line)


def _render_inline_code(text: str) -> str:
    fence = _build_fence(text, min_length=1)
    padding = " " * ("`" in text)
    return f"{fence}{padding}{_neutralize_markup(text, _MENTION_TAG)}{padding}{fence}"


def _build_fence(text: str, *, min_length: int) -> str:
    return "`" * max([min_length, *(len(backticks) + 1 for backticks in re.findall("`+", text))])


def _neutralize_markup(text: str, markup: re.Pattern[str]) -> str:
    """Insert a zero-width space after each match of `markup`, for contexts that have no escaping."""
    return markup.sub("\\g<0>\u200b", text)
