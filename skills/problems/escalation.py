"""Renders the reply to a report by its level: a fix, a further check, root causes, then an escalation."""

from skills import cards, evidence_view
from skills.problems import problem_cards
from skills.request import ChannelContext, CommandRequest
from tuskmate.core.replies import (
    Block,
    InlineContent,
    Reply,
    Span,
    build_bold,
    build_button_row,
    build_note,
    build_paragraph,
    build_reply,
)
from tuskmate.memory.problems import advice, views
from tuskmate.memory.problems.advice import ChosenAdvice
from tuskmate.memory.problems.reports import ReportResponse
from tuskmate.memory.problems.responders import Escalation
from tuskmate.memory.problems.views import ProblemView
from tuskmate.storage.models.directory import Person
from tuskmate.storage.models.problems import Report
from tuskmate.text.normalization import truncate_text


def respond_to_report(request: CommandRequest, response: ReportResponse) -> Reply:
    """Render `response`, and store its advice as given."""
    answer, answer_blocks = response.advice.answer, []
    if answer:
        answer_blocks = evidence_view.render_answer(
            request, answer.llm, answer.retrieval, answer.generated_answer
        )
    advice_blocks = _render_advice(request, response.advice, answer_blocks)
    if response.escalation:
        blocks = [*announce_escalation(request, response.escalation), *advice_blocks]
    else:
        blocks = _render_level(request, response, advice_blocks)
    advice.record_advice(
        request.session,
        request.principal,
        response.report,
        response.advice,
        answer_blocks,
        request.dependency_set,
    )
    return build_reply(*blocks, build_button_row(problem_cards.build_resolve_button(request, response.view)))


def announce_escalation(request: CommandRequest, result: Escalation) -> list[Block]:
    """Render `result`, and send a direct message to a responder who is not in the channel."""
    view, responder, translate = result.view, result.responder, request.translate_string
    status = _render_status(request, view)
    if result.previous_assignee:
        text = translate("problems.already_with", who=result.previous_assignee.name)
        return [status, build_paragraph(text)]
    if responder is None:
        assignment = build_paragraph(
            translate("problems.nobody_direct" if request.is_direct else "problems.nobody")
        )
    elif responder.is_member:
        mention = Span(text=responder.person.name, ping=responder.person.external_id)
        assignment = build_paragraph(mention, " ", translate(f"problems.over_to_{responder.role}"))
    else:
        _notify_responder(request, responder.person, result.report)
        assignment = build_paragraph(translate("problems.sent_to", who=responder.person.name))
    if responder:
        request.dependency_set.add_sources(responder.source)
    timeline = problem_cards.render_timeline(request, view)
    if view.problem.how_to:
        return [status, assignment, *timeline]
    attempted_fixes = problem_cards.render_attempted_fixes(request, view)
    has_prior_advice = attempted_fixes or any(message.addressed for message in view.messages[:-1])
    log_request = build_paragraph(
        translate("problems.advice_failed" if has_prior_advice else "problems.send_logs")
    )
    return [status, log_request, assignment, *timeline, *attempted_fixes]


def _notify_responder(request: CommandRequest, person: Person, report: Report) -> None:
    """Post the problem to the direct chat of `person`, with that chat's access scope and language."""
    context = ChannelContext.for_direct_chat(request.services, request.session, person, now=request.now)
    view = views.get_report_problem(context.session, context.principal, report.id)
    context.post_reply(
        build_reply(
            _render_status(context, view),
            build_paragraph(context.translate_string("problems.for_you", channel=request.channel.name)),
            *problem_cards.render_timeline(context, view),
            *problem_cards.render_attempted_fixes(context, view),
        )
    )


def _render_status(context: ChannelContext, view: ProblemView) -> Block:
    settings = context.services.settings
    status = "how_to" if view.problem.how_to else view.get_priority(settings).name.lower()
    count_text = problem_cards.format_report_count(context, view)
    text = context.translate_string(
        f"problems.standing_{status}", tally=count_text, minutes=settings.incident_minutes
    )
    return build_paragraph(build_bold(view.key), " ", text)


def _render_level(
    context: ChannelContext, response: ReportResponse, advice_blocks: list[Block]
) -> list[Block]:
    view, translate = response.view, context.translate_string
    level, report_count = view.get_level(context.services.settings), len(view.reports)
    introduction = translate(
        f"problems.level_{level}", tally=problem_cards.format_report_count(context, view)
    )
    citation: list[InlineContent] = (
        [" ", cards.render_citation(context, view.descriptions[0])] if level > 1 else []
    )
    needs_generic_check = not response.advice.suggestion and (not advice_blocks or report_count == 3)
    return [
        build_paragraph(build_bold(view.key), " ", introduction, *citation),
        *advice_blocks,
        build_paragraph(translate(f"problems.check_{min(report_count, 4)}") if needs_generic_check else ""),
        build_note(translate("problems.what_next") if level == 1 else ""),
    ]


def _render_advice(
    context: ChannelContext, chosen_advice: ChosenAdvice, answer_blocks: list[Block]
) -> list[Block]:
    blocks = []
    if past_fix := chosen_advice.past_fix:
        context.dependency_set.add_sources(past_fix.report_message)
        description = truncate_text(past_fix.report_message.text, 60)
        title = context.translate_string("problems.worked_before", problem=description)
        blocks += [build_paragraph(title), problem_cards.render_fix(context, past_fix.fix)]
    blocks += answer_blocks
    if chosen_advice.suggestion:
        blocks += [
            build_paragraph(chosen_advice.suggestion),
            build_note(context.translate_string("problems.general")),
        ]
    return blocks
