"""Parses slash commands, message shortcuts and button clicks, and builds the text input dialog."""

import hashlib
import json

from bot.platform import Json
from bot.slack import markup, parser
from bot.slack.parser import PLATFORM, Identity
from bot.slack.renderer import DIALOG_ACTION_PREFIX, build_plain_text
from tuskmate.core.events import ActionEvent, ChannelInfo, CommandEvent, MessageEvent, UserInfo
from tuskmate.core.locales import Language, translate_string
from tuskmate.core.settings import Settings
from tuskmate.text.normalization import strip_invalid_characters, truncate_text

DIALOG_ID = "answer"  # shared by the dialog, its block and its input element
_MAX_TITLE_LENGTH = 24


def get_command_names(settings: Settings) -> dict[str, str]:
    """Return the configured slash command for each built-in command name."""
    return {"save": f"/{settings.save_command}", "summarize": f"/{settings.summarize_command}"}


def compute_request_id(body: Json) -> str:
    """Hash `body`, since a command has no message id. Only a redelivery has the same hash."""
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()[:32]


def parse_command(body: Json, name: str) -> CommandEvent:
    # A command can come from any conversation, even another pair's DM, so the channel kind is unknown.
    return CommandEvent(
        platform=PLATFORM,
        channel=ChannelInfo(id=body["channel_id"]),
        id=compute_request_id(body),
        author=UserInfo(id=body["user_id"]),
        text=f"/{name} {markup.to_plain_text(body.get('text', ''))}".strip(),
        mentions=markup.parse_mentions(body.get("text", "")),
        reply_url=body.get("response_url"),
    )


def parse_shortcut(body: Json, identity: Identity) -> CommandEvent:
    channel, message = ChannelInfo(id=body["channel"]["id"]), body["message"]
    target_event = parser.parse_message(message, channel, identity)
    return CommandEvent(
        platform=PLATFORM,
        channel=channel,
        id=compute_request_id(body),
        author=UserInfo(id=body["user"]["id"]),
        text=f"/{body['callback_id']}",
        thread=message.get("thread_ts") or message["ts"],
        target_message=target_event if isinstance(target_event, MessageEvent) else None,
        reply_url=body.get("response_url"),
    )


def parse_click(body: Json) -> ActionEvent:
    """Set `reply_url` only for an ephemeral card: a private reply would overwrite a public one."""
    container = body.get("container") or {}
    is_ephemeral = container.get("is_ephemeral")
    return ActionEvent(
        platform=PLATFORM,
        channel=container.get("channel_id") or (body.get("channel") or {}).get("id"),
        person=UserInfo(id=body["user"]["id"]),
        button=body["actions"][0]["action_id"].rpartition(":")[2],
        post=None if is_ephemeral else container.get("message_ts") or (body.get("message") or {}).get("ts"),
        reply_url=body.get("response_url") if is_ephemeral else None,
    )


def build_dialog(body: Json) -> Json | None:
    """Return the modal for a text input button, or None. `private_metadata` stores the click."""
    button = body["actions"][0]
    if not button["action_id"].startswith(DIALOG_ACTION_PREFIX):
        return None
    language: Language = "zh" if button["action_id"].startswith(f"{DIALOG_ACTION_PREFIX}zh:") else "en"
    input_element = {
        "type": "plain_text_input",
        "action_id": DIALOG_ID,
        "multiline": True,
        "focus_on_load": True,
    }
    initial_value = {"initial_value": button["value"]} if button.get("value") else {}
    label = build_plain_text(translate_string(language, "slack.dialog_label"))
    return {
        "type": "modal",
        "callback_id": DIALOG_ID,
        "title": build_plain_text(truncate_text((button.get("text") or label)["text"], _MAX_TITLE_LENGTH)),
        "submit": build_plain_text(translate_string(language, "slack.dialog_submit")),
        "close": build_plain_text(translate_string(language, "slack.dialog_close")),
        "private_metadata": parse_click(body).model_dump_json(exclude={"at", "person"}),
        "blocks": [
            {"type": "input", "block_id": DIALOG_ID, "label": label, "element": input_element | initial_value}
        ],
    }


def parse_submission(body: Json) -> ActionEvent:
    view = body["view"]
    text = view["state"]["values"][DIALOG_ID][DIALOG_ID]["value"] or ""
    submitted_fields = {
        "person": UserInfo(id=body["user"]["id"]),
        "text": strip_invalid_characters(text).strip(),
    }
    return ActionEvent.model_validate(json.loads(view["private_metadata"]) | submitted_fields)
