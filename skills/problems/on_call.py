"""The `problems` and `on call` commands."""

from skills import cards
from skills.problems import problem_cards
from skills.request import ArgumentMismatchError, ChannelContext, CommandRequest
from tuskmate.core.replies import Reply, build_paragraph, build_reply
from tuskmate.memory import query_analysis
from tuskmate.memory.problems import responders
from tuskmate.memory.problems.views import list_open_problems
from tuskmate.storage.models.directory import Person
from tuskmate.text.normalization import normalize_text

MAX_LISTED_PROBLEMS = 15
_CLEAR_ARGUMENTS = ("off", "none", "nobody", "clear", "取消", "无", "没有人")
_QUERY_ARGUMENTS = ("who", "谁", "是谁", "谁在", "今天谁")
_SELF_ARGUMENTS = ("me", "我")


def show_problems(context: ChannelContext) -> Reply:
    views = list_open_problems(context.session, context.principal, context.now)
    if not views:
        return build_reply(build_paragraph(context.translate_string("problems.none_open")))
    context.dependency_set.add_sources(*{message.channel for view in views for message in view.messages})
    lines = [problem_cards.render_line(context, view) for view in views[:MAX_LISTED_PROBLEMS]]
    omitted_count_note = cards.render_omitted_count(
        context, "problems.left_out", len(views) - MAX_LISTED_PROBLEMS
    )
    return build_reply(
        *cards.render_section(context.translate_string("problems.open"), lines), *omitted_count_note
    )


def set_on_call(request: CommandRequest) -> Reply:
    """Show the on-call person, after setting it if the argument names one."""
    argument = normalize_text(request.argument).strip(" ?.。!")
    if argument and argument not in _QUERY_ARGUMENTS:
        responders.set_on_call(request.session, request.principal, _parse_person(request, argument))
    if person := responders.find_on_call(request.session, request.principal):
        return build_reply(build_paragraph(request.translate_string("problems.on_call", who=person.name)))
    if argument in _QUERY_ARGUMENTS:
        raise ArgumentMismatchError  # a search of the messages may answer the question
    return build_reply(build_paragraph(request.translate_string("problems.on_call_nobody")))


def _parse_person(request: CommandRequest, argument: str) -> Person | None:
    people = [person for person in request.list_mentioned_people() if not person.bot]
    if len(people) == 1 and not (request.message and query_analysis.is_plain_question(request.message.text)):
        return people[0]
    if argument not in (*_CLEAR_ARGUMENTS, *_SELF_ARGUMENTS):
        raise ArgumentMismatchError
    return request.person if argument in _SELF_ARGUMENTS else None
