"""Validates Block Kit as Slack does, and renders it as text."""

import json

from slack_sdk.errors import SlackObjectFormationError
from slack_sdk.models.blocks import Block
from slack_sdk.models.views import View


class RejectedError(Exception):
    """The message is Slack's error code."""


def iterate_nodes(node):
    """Yield every dict in `node`, depth first."""
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from iterate_nodes(child)


def find_nodes(blocks, node_type):
    return [node for node in iterate_nodes(blocks) if node.get("type") == node_type]


def check_message(message):
    if not message.get("text"):
        raise RejectedError("no_text")
    if len(message["text"].encode()) > 4000:
        raise RejectedError("msg_too_long")
    blocks = message.get("blocks") or []
    if len(json.dumps(blocks, ensure_ascii=False).encode()) > 13_000:
        raise RejectedError("msg_blocks_too_long")
    check_blocks(blocks, max_blocks=50)


def check_view(view):
    check_blocks(view["blocks"], max_blocks=100)
    try:
        View(**view).to_dict()
    except SlackObjectFormationError:
        raise RejectedError("invalid_arguments") from None


def check_blocks(blocks, *, max_blocks):
    try:
        is_valid = len(blocks) <= max_blocks and all(Block.parse(block).to_dict() for block in blocks)
    except SlackObjectFormationError, AttributeError, TypeError:
        is_valid = False
    block_ids = [block["block_id"] for block in blocks if "block_id" in block]
    has_empty_node = any(
        node.get("text") == "" or node.get("elements") == [] for node in iterate_nodes(blocks)
    )
    if not is_valid or has_empty_node or len(block_ids) != len(set(block_ids)):
        raise RejectedError("invalid_blocks")


def render_text(blocks, names=None):
    """Return the text of `blocks`, excluding buttons. `names` maps user ids to display names."""

    def render_node(node):
        match node["type"]:
            case "text" | "link" | "plain_text":
                return node["text"]
            case "user":
                return "@" + (names or {}).get(node["user_id"], node["user_id"])
            case "section":
                return render_node(node["text"])
            case "rich_text_list":
                return "\n".join(f"• {render_node(item)}" for item in node["elements"])
        return ("> " if node["type"] == "rich_text_quote" else "") + "".join(
            map(render_node, node["elements"])
        )

    return "\n".join(render_node(block) for block in blocks if block["type"] != "actions")
