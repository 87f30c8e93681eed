"""Renders a message as the Feishu client does, and validates cards against the documented limits."""

import re
from dataclasses import dataclass, field

from markdown_it import MarkdownIt

MARKDOWN = MarkdownIt("commonmark").enable(["strikethrough", "table"])
FIELDS_BY_TAG = {
    "markdown": {"content", "text_size"},
    "column_set": {"flex_mode", "columns"},
    "column": {"width", "elements"},
    "form": {"name", "elements"},
    "collapsible_panel": {"expanded", "header", "elements"},
    "input": {"name", "input_type", "rows", "width", "required", "default_value"},
    "button": {"text", "type", "behaviors", "name", "form_action_type", "confirm"},
}
LAYOUT_TOKEN_TYPES = {"paragraph_open", "paragraph_close", "inline", "text", "softbreak", "hardbreak"}


class InvalidCardError(Exception):
    pass


@dataclass
class CardButton:
    label: str
    value: dict | None
    name: str | None
    input: dict | None  # the input element of its form
    confirm: str | None = None  # the text of the confirmation dialog


@dataclass
class RenderedMessage:
    text: str = ""
    mentioned_ids: list = field(default_factory=list)
    links: list = field(default_factory=list)
    buttons: list = field(default_factory=list)
    markup: set = field(default_factory=set)  # the Markdown tags that were rendered


def render_text(text):
    mention = re.compile(r'<at user_id="([^"]*)">(.*?)</at>')
    return RenderedMessage(
        text=mention.sub(r"@\2", text),
        mentioned_ids=[user_id for user_id, _ in mention.findall(text)],
        links=re.findall(r"\[[^\]]*\]\(([^)]*)\)", text),
    )


def render_card(card):
    require_valid(card.get("schema") == "2.0" and "elements" not in card, "not a JSON 2.0 card")
    require_valid(card.get("config", {}).get("update_multi", True), "a 2.0 card is always shared")
    elements = list(_iterate_elements(card))
    require_valid(len(elements) <= 200, "ErrCode: 11310; element exceeds the limit")
    names = [element["name"] for element in elements if "name" in element]
    require_valid(len(names) == len(set(names)), "names must be unique")
    rendered_message = RenderedMessage()
    for element in card["body"]["elements"]:
        _render_element(element, rendered_message, parents=())
    rendered_message.text = rendered_message.text.strip("\n")
    return rendered_message


def require_valid(condition, reason):
    if not condition:
        raise InvalidCardError(reason)


def _iterate_elements(node):
    if isinstance(node, dict) and "tag" in node:
        yield node
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _iterate_elements(child)


def _render_element(element, rendered, *, parents):
    tag = element["tag"]
    require_valid(tag in FIELDS_BY_TAG, f"ErrCode: 200861; unsupported tag {tag}")
    require_valid(set(element) - {"tag"} <= FIELDS_BY_TAG[tag], f"ErrCode: 200621; unknown property of {tag}")
    require_valid(
        (tag == "column") == (bool(parents) and parents[-1]["tag"] == "column_set"), "misplaced column"
    )
    form = next((parent for parent in parents if parent["tag"] == "form"), None)
    if tag == "form":
        require_valid(not parents, "a form goes at the root")
        require_valid(
            any(
                child_element.get("form_action_type") == "submit"
                for child_element in _iterate_elements(element)
            ),
            "no submit button",
        )
    elif tag == "input":
        require_valid(len(element.get("default_value", "")) <= 1000, "default value too long")
    elif tag == "button":
        rendered.buttons.append(_parse_button(element, form))
    elif tag == "markdown":
        for token in MARKDOWN.parse(element["content"]):
            _render_token(token, rendered)
    for child in element.get("elements") or element.get("columns") or ():
        _render_element(child, rendered, parents=(*parents, element))


def _parse_button(element, form):
    require_valid(
        element["text"]["tag"] == "plain_text" and len(element["text"]["content"]) <= 100, "bad label"
    )
    require_valid(element["type"] in ("default", "primary", "danger"), "bad button type")
    if form:
        require_valid(element.get("name"), "a form's button needs a name")
        input_element = next(
            child_element for child_element in _iterate_elements(form) if child_element["tag"] == "input"
        )
        return CardButton(element["text"]["content"], None, element["name"], input_element)
    (behavior,) = element["behaviors"]
    require_valid(behavior["type"] == "callback" and isinstance(behavior["value"], dict), "bad behaviour")
    confirm = element["confirm"]["text"]["content"] if "confirm" in element else None
    return CardButton(element["text"]["content"], behavior["value"], None, None, confirm)


def _render_token(token, rendered):
    if token.type.startswith("html") and "at" in token.content:
        mentioned_ids = re.findall(r"<at id=([^>]+)>", token.content)
        rendered.mentioned_ids += mentioned_ids
        rendered.text += "".join(f"@{user_id}" for user_id in mentioned_ids)
        return
    if token.type not in LAYOUT_TOKEN_TYPES and token.nesting >= 0:
        rendered.markup.add(token.tag or token.type)
    if token.type == "link_open":
        rendered.links.append(token.attrs["href"])
    if token.type in ("text", "code_inline", "fence"):
        rendered.text += token.content
    if token.type in ("softbreak", "hardbreak", "paragraph_close"):
        rendered.text += "\n"
    for child in token.children or ():
        _render_token(child, rendered)
