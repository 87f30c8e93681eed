"""Commands to suggest with a reply. Each is suggested once per thread."""

import re
from dataclasses import dataclass

from sqlalchemy import select

from tuskmate.core.settings import Settings
from tuskmate.memory import messages
from tuskmate.memory.access import Principal
from tuskmate.memory.answering import conversations
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.outbox import PostedButton
from tuskmate.storage.session import Session

MAX_SUGGESTIONS = 2
LONG_THREAD_THRESHOLD = 20  # messages that are not addressed to the bot
_DIFF = re.compile(r"^(?:diff --git |@@ -\d)|/pull/\d", re.MULTILINE)


@dataclass(frozen=True)
class Suggestion:
    """Run `command` with `message.text[start:]` as its argument."""

    command: str
    message: Message
    target: str  # the external id of the message or thread that `command` applies to
    start: int = 0


def list_suggestions(
    session: Session, principal: Principal, settings: Settings, message: Message, thread: str | None
) -> list[Suggestion]:
    """Return the commands that apply to `message` or `thread`, or [] if suggestions are disabled."""
    channel = principal.get_audience()
    if not (settings.suggestions and principal.get_person().preferences.get("suggestions", True)):
        return []
    root = messages.find_message(session, channel, message.root)
    source = message if contains_code(message) or root is None else root
    candidates = [Suggestion(command, source, source.external_id) for command in _list_code_commands(source)]
    if root and thread:
        count = conversations.count_messages(session, channel, thread, ~Message.addressed, ~Message.erased)
        if count >= LONG_THREAD_THRESHOLD:
            candidates.append(Suggestion("summarize", message, message.root, start=len(message.text)))
    if not candidates:
        return []
    statement = (
        select(PostedButton.action, PostedButton.target)
        .join(PostedButton.post)
        .filter_by(channel_id=channel.id, thread=thread)
        .where(PostedButton.target.in_([candidate.target for candidate in candidates]))
    )
    posted_buttons = {(action, target) for action, target in session.execute(statement)}
    return [
        candidate for candidate in candidates if (candidate.command, candidate.target) not in posted_buttons
    ][:MAX_SUGGESTIONS]


def contains_code(message: Message) -> bool:
    return bool(_list_code_commands(message))


def _list_code_commands(message: Message) -> list[str]:
    if _DIFF.search(message.text) or any(
        file["name"].lower().endswith((".diff", ".patch")) for file in message.files
    ):
        return ["review", "explain"] if "\n" in message.text else ["review"]
    return ["explain"] if "```" in message.text else []
