"""Decides whether a message without a mention is addressed to the bot."""

import re
from collections.abc import Iterator

from sqlalchemy import ColumnElement, exists, or_, select

from skills import registry
from skills.matcher import CommandMatch, MutatingCommand
from skills.search import preferences
from tuskmate.core.settings import Settings
from tuskmate.inference.classifier import Label, classify_with_embedder
from tuskmate.memory import messages, outbox, query_analysis
from tuskmate.services import Services
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.outbox import Post, PostedButton
from tuskmate.storage.models.usage import Interaction
from tuskmate.storage.session import Session
from tuskmate.text.normalization import ends_in_question_mark, normalize_text
from tuskmate.text.record_keys import find_keys

_FOLLOW_UP_LABELS = (Label.QUESTION, Label.PROBLEM, Label.STILL_FAILING, Label.RESOLVED)
_GROUP_ADDRESS_PATTERN = re.compile(
    r"\b(?:any|every|some)(?:one|body)\b|\b(?:folks|guys|y'all)\b|大家|各位|你们|有人", re.IGNORECASE
)


def match_commands(settings: Settings, text: str) -> Iterator[CommandMatch]:
    return registry.build_matcher(
        save=settings.save_command, summarize=settings.summarize_command
    ).find_matches(text)


def is_slash_command(settings: Settings, text: str) -> bool:
    """Return True if `text` is a slash command. Feishu and the terminal deliver those as messages."""
    matches = match_commands(settings, text) if text.startswith(("/", "／")) else ()
    return any(match.slash and not _is_url_path(match) for match in matches)


def may_follow_up(session: Session, message: Message) -> bool:
    """Return True if the author has used the bot in this thread. It runs before the acknowledgement."""
    if message.thread is None:
        return False
    author_filters = (Message.channel_id == message.channel_id, Message.author_id == message.author_id)
    has_request = exists().where(
        *author_filters, messages.build_thread_filter(message.thread), Message.addressed
    )
    has_reply = exists().where(
        *_build_post_filters(message, message.thread), Post.asker_id == message.author_id
    )
    return bool(session.scalar(select(has_reply if message.mentions else or_(has_request, has_reply))))


def find_chosen_option(session: Session, message: Message, thread: str | None) -> PostedButton | None:
    """Return the button that `message` selects by label or ordinal, from the last post in `thread`."""
    is_visible = or_(~Post.private, Post.asker_id == message.author_id)
    last_post = session.scalar(
        select(Post)
        .where(*_build_post_filters(message, thread), is_visible)
        .order_by(Post.id.desc())
        .limit(1)
    )
    reply = last_post and last_post.asker_id == message.author_id and outbox.load_reply(last_post)
    options = (
        {button.detail["option"]: button for button in reply.buttons if "option" in button.detail}
        if reply
        else {}
    )
    text = _normalize_label(message.text[: query_analysis.PREFIX_LENGTH])
    matching_buttons = [button for button in options.values() if text == _normalize_label(button.label)]
    ordinal = (
        query_analysis.parse_ordinal(message.text) if query_analysis.is_only_ordinal(message.text) else None
    )
    ordinal_button = options.get(len(options) if ordinal == query_analysis.LAST_ORDINAL else ordinal or 0)
    chosen_button = matching_buttons[0] if len(matching_buttons) == 1 else ordinal_button
    return session.get(PostedButton, chosen_button.id) if chosen_button else None


def is_follow_up(session: Session, services: Services, message: Message) -> bool:
    """Return True if `message` continues its author's last request, and nobody else has posted since."""
    thread_filters = (Interaction.channel_id == message.channel_id, Interaction.thread == message.thread)
    last_interaction = session.scalar(
        select(Interaction).where(*thread_filters).order_by(Interaction.id.desc()).limit(1)
    )
    if (
        message.mentions
        or last_interaction is None
        or last_interaction.person_id != message.author_id
        or last_interaction.skill == "save"
    ):
        return False
    range_filters = (
        Message.thread == message.thread,
        Message.id > last_interaction.message_id,
        Message.id < message.id,
    )
    if any(
        other_message.author_id != message.author_id or other_message.mentions
        for other_message in messages.list_messages(session, message.channel, *range_filters)
    ):
        return False
    return _is_follow_up_text(services, message.text)


def _is_url_path(match: CommandMatch) -> bool:
    """Return True for a text such as "/delete returns 500 on staging"."""
    is_prose = len(match.argument.split()) > 2 and not find_keys(match.argument)
    return is_prose and isinstance(match.command, MutatingCommand)


def _is_follow_up_text(services: Services, text: str) -> bool:
    if _GROUP_ADDRESS_PATTERN.search(text):
        return False
    is_summary_request = any(
        match.command.name == "summarize" and not match.argument
        for match in match_commands(services.settings, text)
    )
    if (
        is_summary_request
        or ends_in_question_mark(text)
        or query_analysis.is_only_ordinal(text)
        or preferences.parse_preferences(text)
    ):
        return True
    (classification,) = classify_with_embedder(services.embedder, [text])
    return classification.label in _FOLLOW_UP_LABELS or (
        query_analysis.is_question(text) and query_analysis.is_context_dependent(text)
    )


def _build_post_filters(message: Message, thread: str | None) -> list[ColumnElement[bool]]:
    return [Post.channel_id == message.channel_id, Post.thread == thread, ~Post.home]


def _normalize_label(text: str) -> str:
    return normalize_text(text).strip(" @.!。")
