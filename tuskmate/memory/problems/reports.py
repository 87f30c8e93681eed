"""Use cases that count a report and respond to it: with advice at levels 1 to 3, then with an escalation.

Call each before the transaction's first write. It makes its remote calls first and then takes the problems
lock, so concurrent reports are counted serially.
"""

from dataclasses import dataclass, replace
from datetime import datetime

from tuskmate.core.errors import CommandError, PermissionDeniedError
from tuskmate.core.locales import Language
from tuskmate.core.settings import Settings
from tuskmate.memory import access, locking
from tuskmate.memory.access import AccessScope, Principal
from tuskmate.memory.dependencies import DependencySet
from tuskmate.memory.problems import attempts, counting, detection, matching, signals, views
from tuskmate.memory.problems.advice import AdviceFinder, ChosenAdvice
from tuskmate.memory.problems.detection import PendingReport
from tuskmate.memory.problems.responders import Escalation, escalate_problem
from tuskmate.memory.problems.views import ESCALATION_LEVEL, ProblemView
from tuskmate.services import Services
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.problems import Problem, Report
from tuskmate.storage.session import Session


@dataclass(frozen=True)
class ReportResponse:
    report: Report
    view: ProblemView
    advice: ChosenAdvice  # once it is rendered, store it with `advice.record_advice`
    escalation: Escalation | None = None


@dataclass(frozen=True)
class UnconfirmedMatch:
    """`report` may duplicate `candidate`. It is a separate problem until `confirm_match`."""

    report: Report
    candidate: ProblemView


def count_report(
    session: Session,
    principal: Principal,
    services: Services,
    pending: PendingReport,
    dependency_set: DependencySet,
    *,
    now: datetime,
    language: Language,
) -> ReportResponse | UnconfirmedMatch | None:
    """Store `pending`. Return None if it requires no reply."""
    advice = None
    if pending.preview and _is_reply_required(pending.preview, pending.message, services.settings):
        finder = AdviceFinder(session, principal, services, pending.preview, now)
        advice = finder.choose_advice(language, dependency_set)
    report = _store_report(session, principal.scope, services, pending, dependency_set)
    if candidate := _find_candidate_problem(session, principal.scope, report):
        return UnconfirmedMatch(report, candidate)
    view = views.get_report_problem(session, principal, report.id)
    if not _is_reply_required(view, pending.message, services.settings):
        return None
    return _build_response(session, principal, services, view, report, advice, now)


def confirm_match(
    session: Session,
    principal: Principal,
    services: Services,
    report_id: int,
    dependency_set: DependencySet,
    *,
    is_same: bool,
    now: datetime,
    language: Language,
) -> ReportResponse:
    """Merge the problem of report `report_id` into its candidate if `is_same`; else discard the candidate."""
    _, view, target = _validate_confirmation(session, principal, report_id, is_same=is_same)
    preview = target.preview_reports(*view.reports) if target else view
    advice = AdviceFinder(session, principal, services, preview, now).choose_advice(language, dependency_set)

    locking.lock_problems(session, principal.scope.channel_ids)
    report, view, target = _validate_confirmation(session, principal, report_id, is_same=is_same)
    report.candidate_problem_id = None
    if target:
        for merged_report in view.reports:
            merged_report.problem = target.problem
        view = views.get_report_problem(session, principal, report_id)
    return _build_response(session, principal, services, view, report, advice, now)


def count_how_to_question(
    session: Session, principal: Principal, services: Services, message: Message
) -> Escalation | None:
    """Count `message` if it is a how-to question. Return the escalation if that assigned a responder.

    Only certain matches count, and those depend on terms alone, so this use case makes no remote call.
    """
    if (
        not (detection.is_tracking_enabled(principal) and signals.is_how_to_question(message.text))
        or signals.parse_resolution(message.text)
        or counting.find_report(session, message)
    ):
        return None
    settings, scope = services.settings, principal.scope
    locking.lock_problems(session, scope.channel_ids)
    candidates = detection.list_candidates(
        session, scope, services.disable_remote_embedding(), message, how_to=True
    )
    matched_problem = next((match.view.problem for match in candidates if match.is_certain), None)
    problem = matched_problem or counting.create_problem(session, how_to=True)
    report = counting.add_report(session, settings, problem, message)
    view = views.find_problem(session, scope, Report.id == report.id)
    if view is None or view.assignee or len(view.reports) < settings.escalate_how_to_after:
        return None
    escalation = escalate_problem(session, principal, settings, view, report)
    return escalation if escalation.responder else None


def _is_reply_required(view: ProblemView, message: Message, settings: Settings) -> bool:
    is_in_conversation = any(
        other_message.addressed and other_message.root == message.thread for other_message in view.messages
    )
    has_priority_risen = view.get_priority(settings) > view.announced
    return message.addressed or has_priority_risen or (is_in_conversation and not view.assignee)


def _store_report(
    session: Session,
    scope: AccessScope,
    services: Services,
    pending: PendingReport,
    dependency_set: DependencySet,
) -> Report:
    """Take the lock and store `pending`.

    Unless its match is certain, the report is also compared with those counted since it was identified:
    first by the LLM, and again by rules under the lock.
    """
    message, match, settings = pending.message, pending.match, services.settings
    last_id = counting.get_last_report_id(session, scope)
    if not (pending.follows_up or (match and match.is_certain)) and last_id != pending.last_report_id:
        candidates = detection.list_candidates(
            session, scope, services, message, after_report_id=pending.last_report_id
        )
        match = detection.select_match_with_llm(services, message, candidates, dependency_set) or match

    locking.lock_problems(session, scope.channel_ids)
    if missed_message := pending.missed_report:  # the bot's answer to it was advice
        report = counting.add_report(session, settings, counting.create_problem(session), missed_message)
        attempts.record_items(session, report, attempts.list_answer_items(session, scope, missed_message))
        if pending.follows_up:
            return counting.add_report(session, settings, report.problem, message, follows_up=True)
    if not (match and match.is_certain) and counting.get_last_report_id(session, scope) != last_id:
        offline_services = services.disable_remote_embedding()
        candidates = detection.list_candidates(
            session, scope, offline_services, message, after_report_id=last_id
        )
        match = matching.select_best_match(message.text, candidates) or match

    # Read the matched problem through a report, because it may have been merged into another since.
    if match and match.is_certain:
        problem = match.view.reports[0].problem
        return counting.add_report(session, settings, problem, message, follows_up=pending.follows_up)
    report = counting.add_report(session, settings, counting.create_problem(session), message)
    if match and message.addressed:
        report.candidate_problem_id = match.view.reports[0].problem.id
    return report


def _build_response(
    session: Session,
    principal: Principal,
    services: Services,
    view: ProblemView,
    report: Report,
    advice: ChosenAdvice | None,
    now: datetime,
) -> ReportResponse:
    """Escalate `view` if it has the last level. The lock is held, so make no remote call.

    `advice` was chosen for a preview, which concurrent reports may have outdated. It is None if the preview
    required no advice.
    """
    finder = AdviceFinder(session, principal, services.disable_remote_embedding(), view, now)
    if view.assignee:
        advice = ChosenAdvice()
    elif advice is None:
        advice = ChosenAdvice(finder.find_past_fix())
    elif advice.past_fix and finder.attempted.contains_item(advice.past_fix.fix):
        advice = replace(advice, past_fix=None)
    if view.get_level(services.settings) < ESCALATION_LEVEL:
        return ReportResponse(report, view, advice)
    escalation = escalate_problem(session, principal, services.settings, view, report)
    return ReportResponse(report, view, ChosenAdvice(advice.past_fix), escalation)


def _find_candidate_problem(session: Session, scope: AccessScope, report: Report) -> ProblemView | None:
    if report.candidate_problem_id is None:
        return None
    return views.find_problem(session, scope, Problem.id == report.candidate_problem_id)


def _validate_confirmation(
    session: Session, principal: Principal, report_id: int, *, is_same: bool
) -> tuple[Report, ProblemView, ProblemView | None]:
    """Return the report, its problem, and the problem to merge that into, if any."""
    view = views.get_report_problem(session, principal, report_id)
    report = session.get_one(Report, report_id)
    is_reporter = report.message.author is principal.get_person()
    if not (is_reporter or access.has_admin_rights(session, principal, report.message.channel)):
        raise PermissionDeniedError("problems.reporter_only")
    if report.candidate_problem_id is None or view.resolution:
        raise CommandError("answer.already_done")
    candidate = _find_candidate_problem(session, principal.scope, report) if is_same else None
    return report, view, candidate if candidate and not candidate.resolution else None
