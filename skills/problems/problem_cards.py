"""Renders a problem, and adds its reports to `context.dependency_set`: even a count depends on them."""

from skills import cards
from skills.request import ChannelContext
from tuskmate.core.replies import Block, Button, InlineContent, build_bold, build_bullet, join_parts
from tuskmate.memory.problems import attempts
from tuskmate.memory.problems.views import ProblemView
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.records import Record
from tuskmate.text.normalization import truncate_text

MAX_TIMELINE_REPORTS = 8


def render_line(context: ChannelContext, view: ProblemView) -> Block:
    """Render `view` as a list item."""
    first_message, assignee = view.descriptions[0], view.assignee
    priority = view.get_priority(context.services.settings)
    details: list[InlineContent] = [
        truncate_text(first_message.text, cards.LINE_WIDTH),
        format_report_count(context, view),
        context.translate_string(f"problems.priority_{priority.name.lower()}") if priority else "",
        context.translate_string("problems.with", who=assignee.name) if assignee else "",
        cards.render_citation(context, first_message),
    ]
    return build_bullet(build_bold(view.key), " ", *join_parts(details))


def format_report_count(context: ChannelContext, view: ProblemView) -> str:
    context.dependency_set.add_sources(*view.messages)
    count = len(view.reports)
    string_name = "one_report" if count == 1 else "reports_by_one" if view.reporter_count == 1 else "reports"
    return context.translate_string(f"problems.{string_name}", count=count, people=view.reporter_count)


def render_timeline(context: ChannelContext, view: ProblemView) -> list[Block]:
    """Render the first report and the most recent ones."""
    first_message, *later_messages = view.messages
    lines = [
        build_bullet(
            f"{message.sent_at.astimezone(context.now.tzinfo):%H:%M} ",
            truncate_text(message.text, cards.LINE_WIDTH),
            " — ",
            cards.render_citation(context, message),
        )
        for message in (first_message, *later_messages[1 - MAX_TIMELINE_REPORTS :])
    ]
    lines[1:1] = cards.render_omitted_count(
        context, "problems.left_out", len(view.reports) - MAX_TIMELINE_REPORTS
    )
    return cards.render_section(context.translate_string("problems.timeline"), lines)


def render_fix(context: ChannelContext, fix: Record | Message) -> Block:
    return cards.render_line(context, fix) if isinstance(fix, Record) else cards.render_quote(context, fix)


def render_attempted_fixes(context: ChannelContext, view: ProblemView) -> list[Block]:
    attempted_fixes = attempts.list_attempted_fixes(context.session, context.principal, view)
    lines = [render_fix(context, item) for item in attempted_fixes.items]
    for suggestion in attempted_fixes.suggestions:
        context.dependency_set.inherit_from(context.session, suggestion)
        lines.append(build_bullet(truncate_text(suggestion.body or "", cards.QUOTE_WIDTH)))
    return cards.render_section(context.translate_string("problems.tried"), lines)


def build_resolve_button(context: ChannelContext, view: ProblemView) -> Button:
    label = context.translate_string("problems.button_resolve", key=view.key)
    return Button(label=label, action="resolve", target=view.key, asks="")
