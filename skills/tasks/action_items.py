"""The `todo` and `action items` commands."""

from skills import cards
from skills.request import ArgumentMismatchError, CommandRequest
from skills.tasks import tasks
from tuskmate.core.replies import Reply, build_note, build_paragraph, build_reply
from tuskmate.memory.extraction import action_items
from tuskmate.memory.extraction.action_items import MAX_TASKS, ActionItems
from tuskmate.memory.records.permissions import ChangeOptions
from tuskmate.text.normalization import ends_in_question_mark


def create_task(request: CommandRequest) -> Reply:
    """Create one task from a single-line argument. Any other argument is handled as `action items`."""
    text, message = request.argument, request.message
    if not text or "\n" in text:
        return extract_action_items(request)
    if message is None or (text.endswith(("?", "？", "吗", "哪些", "什么")) and not request.slash):
        raise ArgumentMismatchError
    parsed_task = action_items.parse_task(request.session, request.principal, request.services, text, message)
    options = ChangeOptions(request.now, message=message)
    task = action_items.create_task(
        request.session,
        request.principal,
        text,
        options,
        assignees=parsed_task.assignees,
        due=parsed_task.due,
    )
    is_hidden = request.is_direct and parsed_task.assignees and request.person not in parsed_task.assignees
    warning = build_note(request.translate_string("tasks.stays_here") if is_hidden else "")
    return build_reply(*tasks.render_card_with_questions(request, task, parsed_task), warning)


def extract_action_items(request: CommandRequest) -> Reply:
    """Extract tasks from the argument, or else from the thread. With neither, list the open tasks."""
    session, principal, services = request.session, request.principal, request.services
    notes, message = request.argument, request.message
    if message is None or not (notes or message.thread):
        return tasks.show_all_tasks(request)
    if message.thread and not notes:
        options = ChangeOptions(request.now, message=message)
        thread_result = action_items.extract_from_thread(
            session, principal, services, message.thread, options, request.dependency_set
        )
        return _render_action_items(request, thread_result)
    is_ambiguous = "\n" not in notes and not request.slash  # such as "action items from yesterday"
    if is_ambiguous and ends_in_question_mark(notes):
        raise ArgumentMismatchError
    result = action_items.extract_from_notes(
        session, principal, services, notes, now=request.now, message=message, requires_assignee=is_ambiguous
    )
    if result is None:
        raise ArgumentMismatchError
    return _render_action_items(request, result)


def _render_action_items(request: CommandRequest, result: ActionItems) -> Reply:
    """Post the list, then each task's questions separately, so that an ordinal answer is unambiguous."""
    translate = request.translate_string
    questions = [
        tasks.render_questions(request, task, extracted_task)
        for task, extracted_task in result.tasks.items()
        if extracted_task
    ]
    task_list = tasks.render_task_list(request, list(result.tasks), limit=MAX_TASKS)
    blocks = cards.render_section(translate("tasks.title_found"), task_list) or [
        build_paragraph(translate("tasks.none_found"))
    ]
    if result.extracted_count > MAX_TASKS:
        blocks.append(
            build_note(translate("tasks.only_first", count=MAX_TASKS, found=result.extracted_count))
        )
    if result.truncated_to:
        blocks.append(build_note(translate("tasks.only_latest", count=result.truncated_to)))
    *earlier_posts, last_post = [
        [*blocks, cards.render_llm_note(request, result.llm)],
        *filter(None, questions),
    ]
    for post_blocks in earlier_posts:
        request.post_reply(build_reply(*post_blocks))
    return build_reply(*last_post)
