"""Routing of a message that matches no command: a preference, thanks, problem, statement or question."""

import re
from contextlib import suppress
from typing import NamedTuple

from skills.problems import reporting
from skills.records import record_history
from skills.request import ArgumentMismatchError, CommandRequest
from skills.search import answer, preferences, suggestions
from tuskmate.core.replies import Reply, build_button_row, build_paragraph, build_reply
from tuskmate.inference.classifier import Classification, Label, classify_with_embedder
from tuskmate.inference.classifier.labels import RECORD_LABELS
from tuskmate.memory import query_analysis
from tuskmate.memory.answering import conversations, state_updates
from tuskmate.memory.answering.suggestions import Suggestion, contains_code
from tuskmate.storage.models.messages import Message
from tuskmate.text.normalization import ends_in_question_mark
from tuskmate.text.record_keys import find_keys
from tuskmate.text.tokenization import extract_terms

MIN_CONFIDENCE = 0.6
_REMEMBER = re.compile(r"(?:please |请)?(?:remember(?: that\b|\s*[:：,])|记住)[\s:：,，]*", re.IGNORECASE)
_THANKS = re.compile(r"thank|thx|\bty\b|cheers|谢|辛苦", re.IGNORECASE)


class SkillResult(NamedTuple):
    skill: str
    reply: Reply | None


def handle_conversation(request: CommandRequest) -> SkillResult:
    text, message = request.argument, request.message
    assert message
    with suppress(ArgumentMismatchError):
        if find_keys(text[: query_analysis.PREFIX_LENGTH]):
            return SkillResult("show", record_history.show_record(request))
    if changes := preferences.parse_preferences(text):
        return SkillResult("preference", preferences.apply_preferences(request, changes))
    remember_prefix = _REMEMBER.match(text)
    start = remember_prefix.end() if remember_prefix else 0
    (classification,) = classify_with_embedder(request.services.embedder, [text[start:]])
    # Checked before thanks, since "fixed, thanks" resolves a problem.
    if not remember_prefix and (report_reply := reporting.handle_report(request, classification)):
        return SkillResult("problem", report_reply)
    if _is_thanks(text, classification):
        thanks_reply = build_reply(build_paragraph(request.translate_string("answer.welcome")))
        return SkillResult("thanks", thanks_reply if _THANKS.search(text) else None)
    if not ends_in_question_mark(text) and (remember_prefix or _is_statement(message, text, classification)):
        skill, reply = "statement", _acknowledge_statement(request, message, classification, start)
    else:
        skill, reply = "answer", answer.answer_question(request)
    if not remember_prefix:
        reporting.count_how_to_question(request)
    state_updates.request_update_if_due(
        request.session, request.principal, request.services, message, request.thread
    )
    blocks = (*reply.blocks, *suggestions.render_suggestions(request, message))
    return SkillResult(skill, build_reply(*blocks, found_nothing=reply.found_nothing))


def _is_thanks(text: str, classification: Classification) -> bool:
    """Require `MIN_CONFIDENCE`, since a single search term can be classified as thanks."""
    return (
        classification.label == Label.THANKS
        and classification.confidence > MIN_CONFIDENCE
        and not query_analysis.is_question(text)
    )


def _is_statement(message: Message, text: str, classification: Classification) -> bool:
    if contains_code(message) or (
        classification.label in RECORD_LABELS
        and classification.confidence > MIN_CONFIDENCE
        and len(extract_terms(text[:200])) > 2
    ):
        return not query_analysis.is_question(text)
    return query_analysis.is_statement(text) and classification.label != Label.QUESTION


def _acknowledge_statement(
    request: CommandRequest, message: Message, classification: Classification, start: int
) -> Reply:
    if not conversations.save_stated_fact(request.session, request.principal, message):
        return build_reply(build_paragraph(request.translate_string("answer.not_kept")))
    if classification.proposal != Label.DECISION:
        return build_reply(build_paragraph(request.translate_string("answer.noted")))
    save_button = suggestions.build_command_button(
        request, Suggestion("save", message, message.external_id, start)
    )
    return build_reply(
        build_paragraph(request.translate_string("answer.noted_decision")), build_button_row(save_button)
    )
