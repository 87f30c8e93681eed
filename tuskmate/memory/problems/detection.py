"""Decides whether a message reports a problem, and which one. Nothing here writes.

Matching and advice may call the LLM, so both precede the first write: `identify_report` returns a preview of
the counted problem, for which advice is chosen before the report is stored.
"""

from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from sqlalchemy import select

from tuskmate.inference.classifier import Classification, Label, classify_with_embedder
from tuskmate.memory import messages
from tuskmate.memory.access import AccessScope, Principal
from tuskmate.memory.dependencies import DependencySet
from tuskmate.memory.problems import counting, matching, signals, views
from tuskmate.memory.problems.dictionary import extract_features
from tuskmate.memory.problems.matching import Match
from tuskmate.memory.problems.views import Priority, ProblemView
from tuskmate.services import Services
from tuskmate.storage.models.messages import Message, Stage
from tuskmate.storage.models.problems import Problem, Report
from tuskmate.storage.session import Session

MISSED_REPORT_WINDOW = timedelta(hours=1)
MAX_MISSED_REPORT_CANDIDATES = 5


@dataclass(frozen=True)
class PendingReport:
    message: Message
    preview: ProblemView | None  # the problem after counting; None if the reporter must confirm `match`
    match: Match | None = None
    follows_up: bool = False
    missed_report: Message | None = None  # an earlier, uncounted report, which is counted first
    last_report_id: int = 0  # `match` considered the reports up to this id


def is_tracking_enabled(principal: Principal) -> bool:
    return not (principal.get_person().opted_out or principal.get_audience().paused)


def is_possible_report(services: Services, message: Message, classification: Classification) -> bool:
    """Return False if the text alone rules out a report or a resolution, so that most chat needs no job."""
    text = message.text
    follows_up = message.thread and (
        classification.label == Label.PROBLEM
        or signals.is_still_failing(text, classification)
        or signals.is_likely_resolved(text, classification)
    )
    if follows_up or signals.parse_resolution(text):
        return True
    features = extract_features(services.settings, text)
    return signals.is_report(text, classification, features, is_observed=True, has_similar_problem=True)


def find_context_problem(session: Session, principal: Principal, message: Message) -> ProblemView | None:
    """Return the problem of the thread of `message`.

    Outside a thread, return the channel's latest announced problem, preferring one that the sender reported.
    """
    conditions = (Message.channel_id == message.channel_id, ~Problem.how_to)
    if message.thread:
        thread_filter = messages.build_thread_filter(message.thread)
        return views.find_problem(session, principal.scope, *conditions, thread_filter)
    if not message.addressed:
        return None
    unresolved_views = views.list_unresolved_problems(session, principal.scope, message.sent_at, *conditions)
    announced_views = [view for view in unresolved_views if not view.is_unannounced]
    return min(
        announced_views, key=lambda view: not view.is_reported_by(principal.get_person()), default=None
    )


def identify_report(
    session: Session,
    principal: Principal,
    services: Services,
    message: Message,
    classification: Classification,
    context_problem: ProblemView | None,
    dependency_set: DependencySet,
) -> PendingReport | None:
    """Return None if `message` is not a report. Add the sources of the LLM prompt to `dependency_set`."""
    if follow_up := _identify_follow_up(session, services, message, classification, context_problem):
        return follow_up
    text, features = message.text, extract_features(services.settings, message.text)
    is_report = partial(signals.is_report, text, classification, features, is_observed=not message.addressed)
    if not is_report(has_similar_problem=True) or (
        signals.is_unspecific(features) and signals.is_still_failing(text, classification)
    ):
        return None
    if report := counting.find_report(session, message):
        if report.problem.how_to:
            return None
        view = views.get_report_problem(session, principal, report.id)
        return PendingReport(message, view, Match(view, 1, is_certain=True), follows_up=report.follows_up)
    last_report_id = counting.get_last_report_id(session, principal.scope)
    candidates = list_candidates(session, principal.scope, services, message)
    if not is_report(has_similar_problem=any(candidate.is_probable for candidate in candidates)):
        return None
    match = expected_match = select_match_with_llm(services, message, candidates, dependency_set)
    missed_report = (
        None if match or not message.addressed else _find_missed_report(session, services, message)
    )
    if missed_report:
        candidates = matching.find_candidates(services, text, [_preview_new_problem(missed_report)])
        expected_match = matching.select_best_match(text, candidates)
    preview: ProblemView | None = _preview_new_problem(message)
    if expected_match and expected_match.is_certain:
        preview = expected_match.view.preview_reports(_build_unsaved_report(message))
    elif expected_match and message.addressed:
        preview = None
    return PendingReport(message, preview, match, missed_report=missed_report, last_report_id=last_report_id)


def list_candidates(
    session: Session,
    scope: AccessScope,
    services: Services,
    message: Message,
    *,
    how_to: bool = False,
    after_report_id: int = 0,
) -> list[Match]:
    conditions = (Problem.how_to == how_to, Report.id > after_report_id)
    unresolved_views = views.list_unresolved_problems(session, scope, message.sent_at, *conditions)
    return matching.find_candidates(services, message.text, unresolved_views)


def select_match_with_llm(
    services: Services, message: Message, candidates: list[Match], dependency_set: DependencySet
) -> Match | None:
    llm = services.get_llm(message.channel.project_id, "problems", background=not message.addressed)
    dependency_set.add_sources(
        *{report.channel for match in candidates for report in match.view.descriptions}
    )
    return matching.select_best_match(message.text, candidates, llm)


def _identify_follow_up(
    session: Session,
    services: Services,
    message: Message,
    classification: Classification,
    view: ProblemView | None,
) -> PendingReport | None:
    """Identify a report such as "still broken", unless it names another environment or component."""
    features = extract_features(services.settings, message.text)
    is_implicit_follow_up = (
        view
        and message.thread
        and features.symptoms
        and signals.is_unspecific(features)
        and classification.label == Label.PROBLEM
    )
    if not (is_implicit_follow_up or signals.is_still_failing(message.text, classification)):
        return None
    description = view.descriptions[0] if view else _find_thread_question(session, message)
    if description is None:
        return None
    problem_features = extract_features(services.settings, description.text)
    failure_features = extract_features(services.settings, signals.extract_failure_text(message.text))
    if (
        (message.thread is None and features.components)
        or features.has_different_environment(problem_features)
        or failure_features.has_different_component(problem_features)
    ):
        return None
    report = _build_unsaved_report(message, follows_up=True)
    preview = (view or _preview_new_problem(description)).preview_reports(report)
    if view:
        return PendingReport(message, preview, Match(view, 1, is_certain=True), follows_up=True)
    return PendingReport(message, preview, follows_up=True, missed_report=description)


def _find_thread_question(session: Session, message: Message) -> Message | None:
    """Return the first request in the thread of `message`, which was answered as an ordinary question."""
    if not (message.thread and message.addressed):
        return None
    conditions = (
        messages.build_thread_filter(message.thread),
        Message.addressed & Message.live,
        Message.id < message.id,
    )
    return next(iter(messages.list_messages(session, message.channel, *conditions)), None)


def _find_missed_report(session: Session, services: Services, message: Message) -> Message | None:
    """Return a recent, uncounted request that qualifies as a report given its similarity to `message`."""
    candidates = messages.list_messages(
        session,
        message.channel,
        Message.addressed & Message.live,
        Message.id.not_in(select(Report.message_id)),
        Message.stage != Stage.AWAITING_ROUTING,  # its own job will count it
        Message.id < message.id,
        Message.sent_at > message.sent_at - MISSED_REPORT_WINDOW,
        last=MAX_MISSED_REPORT_CANDIDATES,
    )
    similarities = matching.compare_texts(
        services, message.text, [candidate.text for candidate in candidates]
    )
    for candidate in candidates:
        text = candidate.text
        is_similar = text in similarities and similarities[text].score >= matching.MIN_CONFIRMATION_SCORE
        if is_similar and not (
            signals.is_question(text)
            or text.startswith(("/", "／"))
            or candidate.author is None
            or candidate.author.opted_out
        ):
            (classification,) = classify_with_embedder(services.embedder, [text])
            features = extract_features(services.settings, text)
            if signals.is_report(text, classification, features, is_observed=False, has_similar_problem=True):
                return candidate
    return None


def _preview_new_problem(message: Message) -> ProblemView:
    return ProblemView(Problem(how_to=False), [_build_unsaved_report(message)], [])


def _build_unsaved_report(message: Message, *, follows_up: bool = False) -> Report:
    return Report(message=message, follows_up=follows_up, announced=Priority.ORDINARY)
