"""Handles "resolved: …" and the Resolve button, and notifies the reporters."""

from skills import cards
from skills.problems import problem_cards
from skills.request import ActionRequest, ChannelContext, CommandRequest
from tuskmate.core.replies import (
    Block,
    Reply,
    Span,
    build_bold,
    build_button_row,
    build_note,
    build_paragraph,
    build_reply,
    join_parts,
)
from tuskmate.memory.problems import resolution
from tuskmate.memory.problems.signals import ResolutionCommand
from tuskmate.memory.problems.views import ProblemView
from tuskmate.memory.records.ledger import MAX_TEXT_LENGTH
from tuskmate.storage.models.directory import Person
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.records import Record

MAX_CHOICES = 5


def resolve_by_message(
    request: CommandRequest, command: ResolutionCommand, context_problem: ProblemView | None
) -> Reply | None:
    assert request.message
    target = resolution.find_resolution_target(
        request.session, request.principal, request.message, command, context_problem
    )
    if isinstance(target, ProblemView):
        return resolve_problem(request, target.key, command.fix[:MAX_TEXT_LENGTH])
    return _render_choices(request, target[:MAX_CHOICES]) if target else None


def resolve_by_click(request: ActionRequest) -> Reply | None:
    return resolve_problem(request, request.target, request.argument)


def resolve_problem(request: CommandRequest, key: str, fix_text: str) -> Reply | None:
    result = resolution.resolve_problem(
        request.session,
        request.principal,
        key,
        fix_text,
        now=request.now,
        message=request.message,
        thread=request.thread,
    )
    for (channel, thread), reports in result.other_reports.items():
        context = ChannelContext.for_channel(
            request.services, request.session, channel, now=request.now, thread=thread
        )
        context.dependency_set.add_sources(request.channel)
        context.post_reply(
            build_reply(*_render_notification(context, key, result.fix, request.person, reports))
        )
    if not result.is_reply_required:
        return None
    hint = build_note(
        request.translate_string("problems.fix_kept" if result.fix else "problems.no_fix", key=key)
    )
    blocks = _render_notification(request, key, result.fix, request.person, result.local_reports)
    return build_reply(*blocks, hint)


def _render_notification(
    context: ChannelContext, key: str, fix: Record | None, resolver: Person, reports: list[Message]
) -> list[Block]:
    context.dependency_set.add_sources(*reports)
    reporters = dict.fromkeys(
        message.author for message in reports if message.author is not resolver and not context.is_direct
    )
    mentions = [Span(text=person.name, ping=person.external_id) for person in reporters if person]
    text = context.translate_string("problems.resolved", who=resolver.name)
    return [
        build_paragraph(*join_parts([build_bold(key), text, *mentions], " ")),
        *([cards.render_line(context, fix)] if fix else []),
    ]


def _render_choices(context: ChannelContext, views: list[ProblemView]) -> Reply:
    return build_reply(
        build_paragraph(context.translate_string("problems.which", key=views[0].key)),
        *(problem_cards.render_line(context, view) for view in views),
        build_button_row(*(problem_cards.build_resolve_button(context, view) for view in views)),
    )
