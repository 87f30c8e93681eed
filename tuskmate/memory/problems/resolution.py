"""Use cases that resolve a problem, store its fix, and determine which reporters to notify."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime

from tuskmate.core.errors import CommandError
from tuskmate.inference.classifier import Classification
from tuskmate.memory import access, locking
from tuskmate.memory.access import AccessScope, Principal
from tuskmate.memory.problems import counting, signals, views
from tuskmate.memory.problems.signals import ResolutionCommand
from tuskmate.memory.problems.views import ProblemView
from tuskmate.memory.records import ledger
from tuskmate.memory.records.ledger import ChangeContext
from tuskmate.memory.search import set_searchable
from tuskmate.storage.models.directory import Channel
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.problems import Resolution
from tuskmate.storage.models.records import Kind, Record, Status
from tuskmate.storage.session import Session

MAX_LINKED_REPORTS = 3
MAX_NOTIFIED_THREADS = 20

type ReportsByThread = dict[tuple[Channel, str | None], list[Message]]


@dataclass(frozen=True)
class ResolutionResult:
    fix: Record | None
    local_reports: list[Message]  # in the thread of the request
    other_reports: ReportsByThread  # their authors are notified in each thread
    is_reply_required: bool


def is_resolved_by_reporter(
    principal: Principal, view: ProblemView, message: Message, classification: Classification
) -> bool:
    """Return True if `message` is the only reporter's statement, in the thread, that the failure ended."""
    is_only_reporter = view.reporter_count == 1 and view.is_reported_by(principal.get_person())
    return (
        bool(message.thread)
        and is_only_reporter
        and not (view.resolution or view.is_unannounced)
        and signals.is_likely_resolved(message.text, classification)
    )


def find_resolution_target(
    session: Session,
    principal: Principal,
    message: Message,
    command: ResolutionCommand,
    context_problem: ProblemView | None,
) -> ProblemView | list[ProblemView]:
    """Return the problem that `command` resolves, or else the list, possibly empty, to choose from.

    The target is the problem with `command.key`, the thread's problem, or the channel's only open problem.
    """
    thread_problem = context_problem if message.thread else None
    if command.key:
        view = views.get_problem(session, principal, command.key)
        return view if message.addressed or thread_problem or not view.is_unannounced else []
    if thread_problem:
        return thread_problem
    if not (message.addressed or (command.is_explicit and message.thread is None)):
        return []
    person = principal.get_person()
    open_problems = views.list_open_problems(session, principal, message.sent_at)
    candidates = [
        view
        for view in open_problems
        if any(report.channel_id == message.channel_id for report in view.messages)
        and (
            message.addressed
            or (not view.is_unannounced and (view.is_reported_by(person) or view.assignee is person))
        )
    ]
    if len(candidates) == 1:
        return candidates[0]
    return (candidates or open_problems) if message.addressed else []


def resolve_problem(
    session: Session,
    principal: Principal,
    key: str,
    fix_text: str,
    *,
    now: datetime,
    message: Message | None = None,
    thread: str | None = None,
) -> ResolutionResult:
    """Resolve problem `key`, or add `fix_text` to it if it was resolved without a fix.

    `message` is the request, if it was a chat message, and `thread` is where the result is shown.
    """
    channel = principal.get_audience()
    locking.lock_ledger(session, channel)
    locking.lock_problems(session, principal.scope.channel_ids)
    view = views.get_problem(session, principal, key)
    if len(fix_text) > ledger.MAX_TEXT_LENGTH:
        raise CommandError("save.too_long", limit=ledger.MAX_TEXT_LENGTH)
    previous_resolution = view.resolution
    if previous_resolution and (previous_resolution.fix or not fix_text):
        raise CommandError("problems.already_resolved", key=key)
    if not any(access.covers_audience(session, channel, report.channel) for report in view.messages):
        raise CommandError("problems.resolve_there", key=key)
    fix = _store_fix(session, principal, view, fix_text, now, message) if fix_text else None
    resolution = Resolution(problem_id=view.problem.id, channel_id=channel.id, at=now, fix=fix)
    resolution.last_report_id = counting.get_last_report_id(session)
    session.add(resolution)
    reports_by_thread = (
        {} if previous_resolution else _group_reports_by_thread(session, principal.scope, view)
    )
    local_reports = reports_by_thread.pop((channel, thread), [])
    other_reports = {
        (report_channel, report_thread): reports_by_thread[report_channel, report_thread]
        for report_channel, report_thread in list(reports_by_thread)[-MAX_NOTIFIED_THREADS:]
        if not report_channel.paused and channel.id in access.build_scope(session, report_channel)
    }
    is_reply_required = bool(fix) or not view.is_unannounced or message is None or message.addressed
    return ResolutionResult(fix, local_reports, other_reports, is_reply_required)


def _store_fix(
    session: Session,
    principal: Principal,
    view: ProblemView,
    text: str,
    now: datetime,
    message: Message | None,
) -> Record | None:
    """Store `text` as a fact, which is unconfirmed unless `principal` has admin rights."""
    person, channel = principal.get_person(), principal.get_audience()
    if person.opted_out or channel.paused or (message and message.erased):
        return None
    is_admin = access.has_admin_rights(session, principal, channel)
    record = Record(
        kind=Kind.FACT,
        text=text,
        status=Status.ACTIVE if is_admin else Status.PROPOSED,
        confirmed_by_id=person.id if is_admin else None,
        reported_fix=True,
        channel_id=channel.id,
        author_id=person.id,
        sent_at=now,
        extracted=True,  # so that deleting the record does not erase the reports
    )
    if message:
        set_searchable(session, message, True)
    ledger.add_record(session, record, ChangeContext(person, now, "", message), source=message, quote=text)
    for description in view.descriptions[:MAX_LINKED_REPORTS]:  # a search for the problem then finds the fix
        ledger.add_source(record, description, "")
    return record


def _group_reports_by_thread(session: Session, scope: AccessScope, view: ProblemView) -> ReportsByThread:
    """Include every channel, but no report that was counted without a reply or an announcement."""
    reports_by_thread = defaultdict(list)
    for report in views.list_all_reports(session, view.problem):
        message = report.message
        if message.addressed or (view.announced and message.channel_id in scope):
            thread = message.thread if message.channel.direct_user_id else message.root
            reports_by_thread[message.channel, thread].append(message)
    return reports_by_thread
