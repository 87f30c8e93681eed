"""Stores problems and reports. A writer holds `locking.lock_problems`."""

from datetime import timedelta

from sqlalchemy import func, select

from tuskmate.core.settings import Settings
from tuskmate.memory.access import AccessScope
from tuskmate.memory.problems import signals
from tuskmate.memory.search import set_searchable
from tuskmate.storage import sequences
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.problems import Problem, Report
from tuskmate.storage.session import Session


def get_last_report_id(session: Session, scope: AccessScope | None = None) -> int:
    """Return the highest report id in `scope`, or overall. Only one project's ids commit in order."""
    conditions = [Message.channel_id.in_(scope.channel_ids)] if scope else []
    return session.scalar(select(func.max(Report.id)).join(Report.message).where(*conditions)) or 0


def find_report(session: Session, message: Message) -> Report | None:
    return session.scalar(select(Report).filter_by(message_id=message.id))


def create_problem(session: Session, *, how_to: bool = False) -> Problem:
    problem = Problem(key=sequences.allocate_key(session, Problem, "Q" if how_to else "P"), how_to=how_to)
    session.add(problem)
    return problem


def add_report(
    session: Session, settings: Settings, problem: Problem, message: Message, *, follows_up: bool = False
) -> Report:
    """Idempotent: an existing report of `message` is moved to `problem`."""
    expires_at = message.sent_at + timedelta(hours=settings.problem_idle_hours)
    report = find_report(session, message) or Report(message=message, expires_at=expires_at)
    report.problem, report.follows_up = problem, follows_up
    session.add(report)
    if not signals.is_question(message.text):  # a statement is useful as a search result
        set_searchable(session, message, True)
    session.flush()
    return report
