"""Use cases that add tasks on request: a single one, or all those in a thread or in meeting notes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from itertools import accumulate

from tuskmate.core.errors import CommandError, PermissionDeniedError
from tuskmate.llm.budgeted_llm import BudgetedLLM
from tuskmate.memory import locking, messages
from tuskmate.memory.access import Principal
from tuskmate.memory.dependencies import DependencySet
from tuskmate.memory.extraction import storage
from tuskmate.memory.extraction.extracted_record import MAX_CHARACTERS, ExtractedRecord, strip_quoted_text
from tuskmate.memory.extraction.llm_extractor import LLMExtractor, MessageBatch
from tuskmate.memory.extraction.people import MemberList
from tuskmate.memory.extraction.rule_extractor import MAX_LINES, RuleExtractor
from tuskmate.memory.records import entities, ledger, tasks
from tuskmate.memory.records.conflicts import Comparison
from tuskmate.memory.records.permissions import ChangeOptions
from tuskmate.memory.search import set_searchable
from tuskmate.services import Services
from tuskmate.storage.models.directory import Channel, Person
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.records import CURRENT_STATUSES, Kind, Record, Status
from tuskmate.storage.session import Session
from tuskmate.text.normalization import truncate_text

MAX_INPUT_CHARACTERS = 20_000
MAX_THREAD_MESSAGES = 100
MAX_TASKS = 20


@dataclass(frozen=True)
class ActionItems:
    tasks: dict[Record, ExtractedRecord | None]  # None for a task that was stored earlier
    extracted_count: int  # only the first `MAX_TASKS` are stored
    llm: BudgetedLLM  # its `failure` says why rules were used
    truncated_to: int | None = None  # the number of messages used, if the thread has more


def parse_task(
    session: Session, principal: Principal, services: Services, text: str, message: Message
) -> ExtractedRecord:
    """Return the assignees and due date that `text`, a part of `message`, states. Write nothing."""
    members = MemberList.from_channel(session, _require_channel(principal, message))
    return RuleExtractor(services, members).build_record(Kind.TASK, message, text)


def create_task(
    session: Session,
    principal: Principal,
    text: str,
    options: ChangeOptions,
    *,
    assignees: Sequence[Person] = (),
    due: date | None = None,
) -> Record:
    """Add a task to the audience's channel, with `options.message` as its source.

    Without `assignees` it is the principal's own. Several are the candidates for an ambiguous name, and leave
    it unassigned. It is only proposed, unless the principal is its assignee or an admin.
    """
    message = options.message
    channel, person = _require_channel(principal, message), principal.get_person()
    if not text.strip():
        raise CommandError("tasks.empty")
    if len(text) > MAX_CHARACTERS:
        raise CommandError("tasks.too_long", limit=MAX_CHARACTERS)
    assignee_ids = [assignee.id for assignee in assignees]
    tasks.require_assignable(session, principal, channel, assignee_ids, [message] if message else [])
    assignee = None if len(assignees) > 1 else next(iter(assignees), person)
    task = Record(
        kind=Kind.TASK,
        status=Status.PROPOSED,
        text=truncate_text(text, MAX_CHARACTERS),
        assignee_id=assignee and assignee.id,
        due=due,
        confidence=1.0,
        extracted=False,
        channel_id=channel.id,
        author_id=person.id,
        sent_at=message.sent_at if message else options.at,
    )
    ledger.add_record(session, task, options.build_context(principal), source=message, quote=text)
    entities.link_entities(session, task, entities.extract_from_fields(task))
    if assignee and tasks.may_confirm(session, person, task, assignee=assignee):
        # A separate context, so that an undo reverts only the confirmation.
        ledger.confirm_record(session, task, options.build_context(principal))
    if message:
        set_searchable(session, message, True)
    return task


def extract_from_notes(
    session: Session,
    principal: Principal,
    services: Services,
    notes: str,
    *,
    now: datetime,
    message: Message,
    requires_assignee: bool = False,
) -> ActionItems | None:
    """Propose the tasks in `notes`, a part of `message`.

    With `requires_assignee`, write nothing and return None unless at least one task has an assignee.
    """
    channel = _require_channel(principal, message)
    if len(notes) > MAX_INPUT_CHARACTERS or sum(map(bool, notes.splitlines())) > MAX_LINES:
        raise CommandError("tasks.notes_too_long", characters=MAX_INPUT_CHARACTERS, lines=MAX_LINES)
    llm = services.get_llm(channel.project_id, "action_items")
    members = MemberList.from_channel(session, channel)
    extractor = LLMExtractor(llm, members, MessageBatch([message], [message]), notes)
    extracted_tasks = extractor.extract_records(tasks_only=True)
    if extracted_tasks is None:
        extracted_tasks = RuleExtractor(services, members).extract_tasks(message, notes, is_pasted=True)
    if requires_assignee and not any(task.assignees for task in extracted_tasks):
        return None
    result = _store_tasks(session, principal, extracted_tasks, llm, ChangeOptions(now, message=message))
    set_searchable(session, message, True)
    return result


def extract_from_thread(
    session: Session,
    principal: Principal,
    services: Services,
    thread: str,
    options: ChangeOptions,
    dependency_set: DependencySet,
) -> ActionItems:
    """Propose the tasks in the newest messages of `thread`, and add those messages to `dependency_set`."""
    channel = _require_channel(principal, options.message)
    thread_messages = messages.list_messages(
        session,
        channel,
        messages.build_thread_filter(thread),
        ~Message.addressed,
        last=MAX_THREAD_MESSAGES + 1,
    )
    lengths = accumulate(len(source.text) for source in reversed(thread_messages))
    message_count = min(MAX_THREAD_MESSAGES, sum(length <= MAX_INPUT_CHARACTERS for length in lengths) or 1)
    sources = [
        source for source in thread_messages[-message_count:] if source.author and not source.author.bot
    ]
    dependency_set.add_sources(*sources)
    llm = services.get_llm(channel.project_id, "action_items")
    members = MemberList.from_channel(session, channel)
    extractor = LLMExtractor(llm, members, MessageBatch(sources, sources))
    extracted_tasks = extractor.extract_records(tasks_only=True) if sources else []
    if extracted_tasks is None:
        rule_extractor = RuleExtractor(services, members)
        extracted_tasks = [
            task
            for source in sources
            for task in rule_extractor.extract_tasks(source, strip_quoted_text(source.text), is_pasted=False)
        ]
    result = _store_tasks(session, principal, extracted_tasks, llm, options)
    return replace(result, truncated_to=message_count if message_count < len(thread_messages) else None)


def _store_tasks(
    session: Session,
    principal: Principal,
    extracted_tasks: Sequence[ExtractedRecord],
    llm: BudgetedLLM,
    options: ChangeOptions,
) -> ActionItems:
    """Store the new tasks. Of those stored earlier, return only the open and done ones in scope."""
    locking.lock_ledger(session, principal.audience)
    if any(quote.message.erased for task in extracted_tasks for quote in task.quotes):  # during extraction
        raise CommandError("common.changed_meanwhile")
    unique_tasks = storage.deduplicate_records(extracted_tasks)
    stored_tasks = [(task, storage.find_stored_record(session, task)) for task in unique_tasks[:MAX_TASKS]]
    results: dict[Record, ExtractedRecord | None] = {}
    for extracted_task, record in stored_tasks:
        if record is None:
            task = storage.store_record(
                session, extracted_task, Comparison(), options.build_context(principal)
            )
            results[task] = extracted_task
        elif record.channel_id in principal.scope and record.status in (*CURRENT_STATUSES, Status.DONE):
            results.setdefault(record)
    return ActionItems(results, len(unique_tasks), llm)


def _require_channel(principal: Principal, message: Message | None) -> Channel:
    """Return the audience of `principal`. Raise if `message` belongs to another channel."""
    channel = principal.get_audience()
    if message and message.channel_id != channel.id:
        raise PermissionDeniedError
    return channel
