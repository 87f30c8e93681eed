"""Queries on problems. A `ProblemView` has only the reports and resolutions in one access scope."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from enum import IntEnum
from operator import attrgetter
from typing import Any, Literal

from sqlalchemy import ColumnElement, Select, func, select
from sqlalchemy.orm import contains_eager, joinedload

from tuskmate.core.clock import get_utc_now
from tuskmate.core.errors import CommandError, NotFoundError
from tuskmate.core.settings import Settings
from tuskmate.memory.access import AccessScope, Principal
from tuskmate.memory.problems import signals
from tuskmate.storage.models.directory import Person
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.problems import Problem, Report, Resolution
from tuskmate.storage.session import Session

MAX_RECENT_PROBLEMS = 200  # a report is compared with this many
ESCALATION_LEVEL = 4  # the last response level
_IS_LISTED = ~Problem.how_to | Report.assignee_id.is_not(None)  # a how-to question only once escalated


class Priority(IntEnum):
    ORDINARY = 0
    INCIDENT = 1
    TOP = 2


@dataclass(frozen=True)
class ProblemView:
    problem: Problem
    reports: list[Report]  # ordered by `sent_at`, and never empty
    resolutions: list[Resolution]

    @property
    def key(self) -> str:
        return self.problem.key

    @property
    def messages(self) -> list[Message]:
        return [report.message for report in self.reports]

    @property
    def descriptions(self) -> list[Message]:
        """The messages that describe the failure, without follow-ups."""
        return [report.message for report in self.reports if not report.follows_up] or self.messages

    @property
    def reporter_count(self) -> int:
        return _count_authors(self.messages)

    @property
    def assignee(self) -> Person | None:
        return next((report.assignee for report in self.reports if report.assignee_id), None)

    @property
    def announced(self) -> Priority:
        return Priority(max(report.announced for report in self.reports))

    @property
    def is_unannounced(self) -> bool:
        """True if the bot has posted nothing about this problem."""
        return not (self.announced or any(message.addressed for message in self.messages))

    @property
    def resolution(self) -> Resolution | None:
        """The latest resolution, unless a later report reopened the problem. Not for a preview."""
        last_id = max(report.id for report in self.reports)
        return next((row for row in reversed(self.resolutions) if row.last_report_id >= last_id), None)

    def preview_reports(self, *reports: Report) -> ProblemView:
        """Return this view as it will be once `reports` belong to it. Nothing is written."""
        new_reports = [report for report in reports if report.message not in self.messages]
        return replace(self, reports=sorted([*self.reports, *new_reports], key=attrgetter("message.sent_at")))

    def get_status(self, now: datetime) -> Literal["open", "resolved", "lapsed"]:
        if self.resolution:
            return "resolved"
        return "open" if any(report.expires_at > now for report in self.reports) else "lapsed"

    def is_reported_by(self, person: Person) -> bool:
        return any(
            message.author and message.author.identity_key == person.identity_key for message in self.messages
        )

    def get_priority(self, settings: Settings) -> Priority:
        """Return the priority for the highest number of reporters within `settings.incident_minutes`."""
        messages, window = self.messages, timedelta(minutes=settings.incident_minutes)
        timestamps = [message.sent_at for message in messages]
        reporter_count = max(
            _count_authors(messages[index : bisect_right(timestamps, start + window)])
            for index, start in enumerate(timestamps)
        )
        if self.problem.how_to or reporter_count < settings.incident_people:
            return Priority.ORDINARY
        return Priority.TOP if reporter_count >= settings.top_priority_people else Priority.INCIDENT

    def get_level(self, settings: Settings) -> int:
        """Return the response level, from 1 to `ESCALATION_LEVEL`."""
        if self.problem.how_to:
            threshold = settings.escalate_how_to_after
        elif any(signals.is_urgent(message.text) for message in self.messages):
            threshold = min(settings.escalate_urgent_after, settings.escalate_after)
        else:
            threshold = settings.escalate_after
        if len(self.reports) >= threshold or self.get_priority(settings) or self.assignee:
            return ESCALATION_LEVEL
        return min(len(self.reports), ESCALATION_LEVEL - 1)


def list_problems(
    session: Session, scope: AccessScope, *conditions: ColumnElement[bool], limit: int | None = None
) -> list[ProblemView]:
    """Return the problems with a report in `scope` that meets `conditions`, most recently reported first."""
    matching_ids = (
        _restrict_to_scope(select(Report.problem_id), scope).where(*conditions).group_by(Report.problem_id)
    )
    problem_ids = matching_ids.order_by(func.max(Report.id).desc()).limit(limit).correlate(None)
    statement = _restrict_to_scope(select(Report), scope).where(Report.problem_id.in_(problem_ids))
    statement = statement.options(
        contains_eager(Report.problem),
        contains_eager(Report.message).options(joinedload(Message.author), joinedload(Message.channel)),
        joinedload(Report.assignee),
    )
    reports, resolutions = defaultdict(list), defaultdict(list)
    for report in session.scalars(statement.order_by(Message.sent_at, Report.id)):
        reports[report.problem].append(report)
    if not reports:
        return []
    visible_resolutions = select(Resolution).where(
        Resolution.problem_id.in_([problem.id for problem in reports]), _build_resolution_filter(scope)
    )
    for resolution in session.scalars(visible_resolutions.order_by(Resolution.id)):
        resolutions[resolution.problem_id].append(resolution)
    views = [ProblemView(problem, reports[problem], resolutions[problem.id]) for problem in reports]
    return sorted(views, key=lambda view: (view.messages[-1].sent_at, view.reports[-1].id), reverse=True)


def find_problem(
    session: Session, scope: AccessScope, *conditions: ColumnElement[bool]
) -> ProblemView | None:
    """Return None for both a missing problem and one outside `scope`."""
    return next(iter(list_problems(session, scope, *conditions, limit=1)), None)


def get_problem(session: Session, principal: Principal, key: str) -> ProblemView:
    if view := find_problem(session, principal.scope, Problem.key == key):
        return view
    raise NotFoundError(key)


def get_report_problem(session: Session, principal: Principal, report_id: int) -> ProblemView:
    """Raise `CommandError` if report `report_id` is missing, erased or outside the principal's scope."""
    if view := find_problem(session, principal.scope, Report.id == report_id):
        return view
    raise CommandError("common.changed_meanwhile")


def list_all_reports(session: Session, problem: Problem) -> list[Report]:
    """Skip the access check, to notify each reporter in their own channel. Never show or count the result."""
    statement = select(Report).join(Report.message).where(Report.problem_id == problem.id, ~Message.erased)
    return list(session.scalars(statement.options(contains_eager(Report.message)).order_by(Report.id)))


def list_unresolved_problems(
    session: Session, scope: AccessScope, now: datetime, *conditions: ColumnElement[bool]
) -> list[ProblemView]:
    views = list_problems(session, scope, Report.expires_at > now, *conditions, limit=MAX_RECENT_PROBLEMS)
    return [view for view in views if view.resolution is None]


def list_fixed_problems(session: Session, scope: AccessScope) -> list[ProblemView]:
    """Return the problems that were resolved with a fix, including those reopened since."""
    fixed_ids = select(Resolution.problem_id).where(
        Resolution.fix_id.is_not(None), _build_resolution_filter(scope)
    )
    return list_problems(session, scope, Problem.id.in_(fixed_ids), limit=MAX_RECENT_PROBLEMS)


def list_open_problems(session: Session, principal: Principal, now: datetime) -> list[ProblemView]:
    """Return the unresolved, unexpired problems, by descending report count."""
    views = list_unresolved_problems(session, principal.scope, now, _IS_LISTED)
    return sorted(views, key=lambda view: -len(view.reports))


def list_problem_rows(
    session: Session, principal: Principal, *, include_closed: bool
) -> list[dict[str, Any]]:
    """Return the rows of `tuskmate list`."""
    now = _get_message_clock_time(session, principal.scope)
    views = list_problems(session, principal.scope, _IS_LISTED)
    return [
        {
            "key": view.key,
            "kind": "problem",
            "status": view.get_status(now),
            "text": view.descriptions[0].text,
            "channel": view.descriptions[0].channel.name,
            "sources": [message.external_id for message in view.messages],
            "reports": len(view.reports),
        }
        for view in sorted(views, key=attrgetter("problem.id"))
        if include_closed or view.get_status(now) == "open"
    ]


def count_resolved_problems(session: Session, scope: AccessScope, since: datetime) -> int:
    statement = select(func.count(Resolution.problem_id.distinct())).where(Resolution.at >= since)
    return session.scalars(statement.where(_build_resolution_filter(scope))).one()


def count_escalated_problems(session: Session, scope: AccessScope, since: datetime) -> int:
    statement = select(func.count(Report.problem_id.distinct())).select_from(Report)
    statement = statement.where(Report.assignee_id.is_not(None), Message.sent_at >= since)
    return session.scalars(_restrict_to_scope(statement, scope)).one()


def _restrict_to_scope[Row](statement: Select[Row], scope: AccessScope) -> Select[Row]:
    joined_statement = statement.join(Report.message).join(Report.problem)
    return joined_statement.where(Message.channel_id.in_(scope.channel_ids), ~Message.erased)


def _build_resolution_filter(scope: AccessScope) -> ColumnElement[bool]:
    return Resolution.channel_id.in_(scope.channel_ids)


def _get_message_clock_time(session: Session, scope: AccessScope) -> datetime:
    """Return the current time on the clock of `sent_at`, which differs from UTC now only in a replay."""
    last_report = session.scalar(
        _restrict_to_scope(select(Report), scope).order_by(Report.id.desc()).limit(1)
    )
    return get_utc_now() - (
        last_report.received_at - last_report.message.sent_at if last_report else timedelta()
    )


def _count_authors(messages: Iterable[Message]) -> int:
    return len({message.author.identity_key for message in messages if message.author})
