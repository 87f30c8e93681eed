"""Buttons for suggested commands. They are appended to a reply, and never posted alone."""

from skills.request import CommandRequest
from tuskmate.core.replies import Block, Button, build_button_row
from tuskmate.memory.answering.suggestions import Suggestion, list_suggestions
from tuskmate.storage.models.messages import Message


def build_command_button(request: CommandRequest, suggestion: Suggestion) -> Button:
    return Button(
        label=request.translate_string(f"answer.button_{suggestion.command}"),
        action=suggestion.command,
        target=suggestion.target,
        detail={"command": suggestion.command, "message": suggestion.message.id, "start": suggestion.start},
    )


def render_suggestions(request: CommandRequest, message: Message) -> list[Block]:
    suggestions = list_suggestions(
        request.session, request.principal, request.services.settings, message, request.thread
    )
    buttons = [build_command_button(request, suggestion) for suggestion in suggestions]
    mute_button = Button(
        label=request.translate_string("answer.button_mute"), action="mute_suggestions", target="suggestions"
    )
    return [build_button_row(*buttons, mute_button)] if buttons else []
