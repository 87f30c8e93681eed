"""Handles problem reports, both addressed to the bot and observed."""

from dataclasses import replace

from skills.problems import escalation, problem_cards, resolution
from skills.request import ActionRequest, CommandRequest
from tuskmate.core.errors import CommandError
from tuskmate.core.replies import Button, Reply, build_bold, build_button_row, build_paragraph, build_reply
from tuskmate.inference.classifier import Classification, classify_with_embedder
from tuskmate.memory.dependencies import DependencySet
from tuskmate.memory.problems import detection, reports, signals
from tuskmate.memory.problems.resolution import is_resolved_by_reporter


def handle_report(request: CommandRequest, classification: Classification) -> Reply | None:
    """Return None if the message is neither a report nor a resolution, or requires no reply."""
    session, principal, services = request.session, request.principal, request.services
    message = request.message
    assert message
    if not detection.is_tracking_enabled(principal):
        return None
    context_problem = detection.find_context_problem(session, principal, message)
    if command := signals.parse_resolution(message.text):
        return resolution.resolve_by_message(request, command, context_problem)
    if context_problem and is_resolved_by_reporter(principal, context_problem, message, classification):
        return resolution.resolve_problem(request, context_problem.key, "")
    pending_report = detection.identify_report(
        session, principal, services, message, classification, context_problem, request.dependency_set
    )
    if pending_report is None:
        return None
    result = reports.count_report(
        session,
        principal,
        services,
        pending_report,
        request.dependency_set,
        now=request.now,
        language=request.language,
    )
    if isinstance(result, reports.UnconfirmedMatch):
        return _render_match_question(request, result)
    return escalation.respond_to_report(request, result) if result else None


def count_how_to_question(request: CommandRequest) -> None:
    """Call this after the remote calls for the answer, and before the answer is posted."""
    assert request.message
    if result := reports.count_how_to_question(
        request.session, request.principal, request.services, request.message
    ):
        request = replace(request, dependency_set=DependencySet())  # without the sources of the answer
        request.post_reply(build_reply(*escalation.announce_escalation(request, result)))


def observe_message(request: CommandRequest) -> Reply | None:
    message = request.message
    assert message
    if message.addressed or message.edited_at or request.person.bot or not message.live:
        return None
    (classification,) = classify_with_embedder(request.services.embedder, [message.text])
    try:
        return handle_report(request, classification)
    except CommandError:  # the sender did not address the bot, so a refusal gets no reply
        return None


def confirm_match(request: ActionRequest) -> Reply:
    """Handle the "Same problem" and "New problem" buttons."""
    response = reports.confirm_match(
        request.session,
        request.principal,
        request.services,
        request.detail["report"],
        request.dependency_set,
        is_same=bool(request.detail["same"]),
        now=request.now,
        language=request.language,
    )
    return escalation.respond_to_report(request, response).model_copy(update={"updates_card": True})


def _render_match_question(request: CommandRequest, match: reports.UnconfirmedMatch) -> Reply:
    buttons = [
        Button(
            label=request.translate_string(f"problems.button_{action}"),
            action=action,
            target=match.candidate.key,
            detail={"report": match.report.id, "same": int(action == "same_problem"), "option": number},
        )
        for number, action in enumerate(["same_problem", "new_problem"], 1)
    ]
    return build_reply(
        build_paragraph(build_bold(request.translate_string("problems.same_or_new"))),
        problem_cards.render_line(request, match.candidate),
        build_button_row(*buttons),
    )
