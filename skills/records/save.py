"""/save: add a decision or a fact to the ledger."""

import re

from skills import cards
from skills.request import ArgumentMismatchError, CommandRequest
from tuskmate.core.errors import CommandError
from tuskmate.core.replies import Block, Reply, build_note, build_paragraph, build_reply
from tuskmate.inference.classifier import Label, classify_with_embedder
from tuskmate.jobs.payloads import CompareSavedRecord
from tuskmate.memory.records import saving
from tuskmate.memory.records.permissions import ChangeOptions
from tuskmate.storage.models.records import Kind
from tuskmate.text.normalization import ends_in_question_mark, normalize_text
from tuskmate.text.redaction import list_placeholders

PROBLEM_REPORT_THRESHOLD = 0.6
_KINDS_BY_PREFIX = {
    "decision": Kind.DECISION,
    "决定": Kind.DECISION,
    "决策": Kind.DECISION,
    "fact": Kind.FACT,
    "事实": Kind.FACT,
}


def save_record(request: CommandRequest) -> Reply:
    kind, text = _parse_kind_and_text(request.argument)
    source = request.target_message or request.message
    text = text or (request.target_message.text if request.target_message else "")
    if request.slash and not text:
        raise CommandError("save.usage", save=request.services.settings.save_command)
    if source is None or not text or not (request.slash or _is_save_request(request)):
        raise ArgumentMismatchError
    options = ChangeOptions(request.now, message=request.message)
    result = saving.save_record(
        request.session, request.principal, request.services, text, options, kind=kind, source=source
    )
    record = result.record
    if result.is_comparison_deferred:
        request.follow_up_jobs.append(
            lambda post_id: CompareSavedRecord(record_id=record.id, post_id=post_id)
        )
    string_key = "save.restated_and_confirmed" if result.is_duplicate_confirmed else "save.restated"
    notice = request.translate_string(string_key, key=record.key) if result.is_duplicate else ""
    return build_reply(
        build_paragraph(notice), *cards.render_card(request, record), _build_redaction_note(request, text)
    )


def compare_saved_record(request: CommandRequest, record_id: int) -> Reply | None:
    """Run the comparison that `save_record` deferred. Return the updated card, or None if it has no offer."""
    result = saving.compare_saved_record(request.session, request.principal, request.services, record_id)
    if result is None:
        return None
    notice = (
        request.translate_string("save.may_restate", key=result.duplicate.key) if result.duplicate else ""
    )
    return build_reply(
        build_paragraph(notice),
        *cards.render_card(request, result.record),
        _build_redaction_note(request, result.record.text),
        updates_card=True,
    )


def _build_redaction_note(request: CommandRequest, text: str) -> Block:
    """Return a note that names the placeholders in `text`, or an empty block if it has none."""
    placeholders = list_placeholders(text)
    return build_note(
        request.translate_string("save.masked", placeholders=" ".join(placeholders)) if placeholders else ""
    )


def _is_save_request(request: CommandRequest) -> bool:
    """Return False for a question ("save time by caching?") or a problem report ("save button is broken")."""
    (classification,) = classify_with_embedder(request.services.embedder, [request.argument])
    is_problem_report = (
        classification.label == Label.PROBLEM
        and classification.confidence > PROBLEM_REPORT_THRESHOLD
        and _parse_kind_and_text(request.argument)[1] == request.argument
    )
    return not (ends_in_question_mark(request.argument) or is_problem_report)


def _parse_kind_and_text(argument: str) -> tuple[Kind, str]:
    prefix, *remainder = re.split("[:：]", argument, maxsplit=1)
    if remainder and normalize_text(prefix) in _KINDS_BY_PREFIX:
        return _KINDS_BY_PREFIX[normalize_text(prefix)], remainder[0].strip()
    return Kind.DECISION, argument
