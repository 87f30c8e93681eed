"""Task lists, and the commands and buttons that complete, reassign and reschedule a task."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import date, datetime, time
from functools import partial

from skills import cards
from skills.matcher import Action, Skill
from skills.records import actions
from skills.request import ActionRequest, ArgumentMismatchError, ChannelContext, CommandRequest
from tuskmate.core.errors import CommandError
from tuskmate.core.replies import (
    Block,
    Button,
    Reply,
    build_button_row,
    build_note,
    build_paragraph,
    build_reply,
)
from tuskmate.memory.extraction.extracted_record import ExtractedRecord
from tuskmate.memory.extraction.people import MemberList
from tuskmate.memory.records import tasks
from tuskmate.memory.records.permissions import ChangeOptions
from tuskmate.storage.models.directory import Person
from tuskmate.storage.models.records import Kind, Record, Status
from tuskmate.text.dates import find_ambiguous_date, find_due_date
from tuskmate.text.normalization import normalize_text
from tuskmate.text.record_keys import KEY_PATTERN, find_keys

MAX_LISTED_TASKS = 10
MAX_ASSIGNEE_CANDIDATES = 5
_SELF_REFERENCE = re.compile(r"(?:to |给)?(?:me|myself|我|我自己)\W*")
_DELAY = re.compile(
    r"(?:by (\w+ (?:days?|weeks?))|(?:延期|推迟)?([\d一两二三四五六七八九十]+个?(?:天|周|星期)))$"
)


class _AmbiguousAssigneeError(Exception):
    def __init__(self, task: Record, candidates: Sequence[Person]) -> None:
        self.task, self.candidates = task, candidates


def show_all_tasks(request: CommandRequest) -> Reply:
    open_tasks = tasks.list_tasks(request.session, request.principal, detail_limit=MAX_LISTED_TASKS)
    return _build_list_reply(request, "all", render_task_list(request, open_tasks))


def show_own_tasks(request: CommandRequest) -> Reply:
    own_tasks = tasks.list_tasks(
        request.session, request.principal, assignee=request.person, detail_limit=MAX_LISTED_TASKS
    )
    return _build_list_reply(request, "mine", render_task_list(request, own_tasks))


def render_task_list(
    context: ChannelContext, records: Sequence[Record], *, limit: int = MAX_LISTED_TASKS
) -> list[Block]:
    blocks = [
        block
        for task in records[:limit]
        for block in (cards.render_line(context, task), _render_list_buttons(context, task))
    ]
    if omitted_tasks := records[limit:]:
        context.dependency_set.add_sources(*{task.channel for task in omitted_tasks})
        blocks.append(build_note(context.translate_string("tasks.more", count=len(omitted_tasks))))
    return blocks


def render_card_with_questions(
    context: ChannelContext, record: Record, extracted_record: ExtractedRecord
) -> list[Block]:
    return [*cards.render_card(context, record), *render_questions(context, record, extracted_record)]


def render_questions(
    context: ChannelContext, record: Record, extracted_record: ExtractedRecord
) -> list[Block]:
    """Render a note about an ambiguous due date, and a prompt to choose between several assignees."""
    blocks = []
    if (
        record.kind == Kind.TASK
        and not record.due
        and (ambiguous_date := find_ambiguous_date(extracted_record.quotes[0].text))
    ):
        blocks.append(
            build_note(context.translate_string("tasks.unclear_date", date=ambiguous_date, key=record.key))
        )
    if len(extracted_record.assignees) > 1:
        blocks += _render_assignee_prompt(context, record, extracted_record.assignees)
    return blocks


complete_task = actions.build_record_action(tasks.complete_task)


def reassign_task(request: CommandRequest, key: str, options: ChangeOptions) -> Record:
    task = tasks.get_changeable_task(request.session, request.principal, key, options)
    text = normalize_text(request.argument)
    mentions = request.message.mentions if request.message else []
    references = MemberList.from_channel(request.session, task.channel).find_references(text, mentions)
    people = (
        [request.person] if _SELF_REFERENCE.fullmatch(text) else references[-1].people if references else []
    )
    if not people:
        raise CommandError("tasks.how_to_reassign", key=key)
    if len(people) > 1:
        raise _AmbiguousAssigneeError(task, people)
    return tasks.reassign_task(request.session, request.principal, key, options, assignee=people[0])


def reschedule_task(request: CommandRequest, key: str, options: ChangeOptions) -> Record:
    task = tasks.get_changeable_task(request.session, request.principal, key, options)
    due_date = _parse_delay(request, task) or find_due_date(request.argument, request.now)
    if due_date is None and (ambiguous_date := find_ambiguous_date(request.argument)):
        raise CommandError("tasks.unclear_date", date=ambiguous_date, key=key)
    if due_date is None:
        raise CommandError("tasks.how_to_reschedule", key=key)
    return tasks.reschedule_task(request.session, request.principal, key, options, due=due_date)


def build_click_handler(action: actions.RecordAction) -> Action:
    def handle_click(click: ActionRequest) -> Reply | None:
        try:
            return actions.build_click_handler(action)(click)
        except _AmbiguousAssigneeError as error:
            return build_reply(*_render_assignee_prompt(click, error.task, error.candidates))

    return handle_click


def build_command_handler(action: actions.RecordAction) -> Skill:
    def handle_command(request: CommandRequest) -> Reply:
        key = _resolve_task_key(request)
        argument = KEY_PATTERN.sub("", normalize_text(request.argument)).strip(" ,:.!。")
        if action is complete_task and argument:
            raise ArgumentMismatchError
        try:
            task = action(
                replace(request, argument=argument), key, ChangeOptions(request.now, message=request.message)
            )
        except _AmbiguousAssigneeError as error:
            return build_reply(*_render_assignee_prompt(request, error.task, error.candidates))
        return build_reply(*cards.render_card(request, task))

    return handle_command


def choose_assignee(click: ActionRequest) -> Reply | None:
    use_case = partial(tasks.choose_assignee, assignee_id=click.detail["person"])
    return actions.build_click_handler(actions.build_record_action(use_case))(click)


def _resolve_task_key(request: CommandRequest) -> str:
    """Return the key in the argument, or else that of the only open task with a source in this thread."""
    if keys := find_keys(request.argument, hyphen_optional=True):
        if len(keys) > 1 or not keys[0].startswith("T"):
            raise ArgumentMismatchError
        return request.get_record(keys[0]).key
    thread = request.message and request.message.thread
    thread_tasks = tasks.list_tasks(request.session, request.principal, thread=thread or "", detail_limit=0)
    if len(thread_tasks) != 1:
        raise ArgumentMismatchError
    return thread_tasks[0].key


def _parse_delay(request: CommandRequest, task: Record) -> date | None:
    """Return the due date for a delay such as "by two days", counted from `task.due` if it is set."""
    if not (delay := _DELAY.match(normalize_text(request.argument))):
        return None
    start = datetime.combine(task.due or request.now.date(), time(), request.now.tzinfo)
    return find_due_date(f"in {delay[1]}" if delay[1] else f"{delay[2]}后", start)


def _render_assignee_prompt(context: ChannelContext, record: Record, people: Sequence[Person]) -> list[Block]:
    people, names = people[:MAX_ASSIGNEE_CANDIDATES], [person.name for person in people]
    labels = [
        f"{option}. {person.name}" + (f" ({person.external_id})" if names.count(person.name) > 1 else "")
        for option, person in enumerate(people, 1)
    ]
    detail = cards.build_button(context, "reassign", record).detail
    buttons = (
        Button(
            label=label,
            action="assign",
            target=record.key,
            detail={**detail, "option": option, "person": person.id},
        )
        for option, (label, person) in enumerate(zip(labels, people, strict=True), 1)
    )
    return [
        build_paragraph(
            context.translate_string("tasks.which_one", key=record.key, people="  ".join(labels))
        ),
        build_button_row(*buttons),
    ]


def _build_list_reply(request: CommandRequest, list_name: str, blocks: list[Block]) -> Reply:
    section = cards.render_section(request.translate_string(f"tasks.title_{list_name}"), blocks)
    return build_reply(*section or [build_paragraph(request.translate_string(f"tasks.none_{list_name}"))])


def _render_list_buttons(context: ChannelContext, task: Record) -> Block:
    """Render the buttons of a listed `task`. A click posts a new reply, and keeps the list."""
    action_names = (
        ("confirm", "dismiss") if task.status == Status.PROPOSED else ("done", "reassign", "reschedule")
    )
    return build_button_row(
        *(
            button.model_copy(update={"detail": {**button.detail, actions.KEEP_LIST_KEY: 1}})
            for button in cards.list_buttons(context, task, action_names)
        )
    )
