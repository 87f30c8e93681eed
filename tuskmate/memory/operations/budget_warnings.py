"""Which token budgets require a warning, and who receives it."""

from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import select

from tuskmate.core.settings import Settings
from tuskmate.llm.budget import WARNING_THRESHOLD, TokenBudget, get_token_budgets
from tuskmate.memory import access
from tuskmate.storage import expiring_keys
from tuskmate.storage.models.directory import Channel, Person, Project
from tuskmate.storage.session import Session

WARNING_TTL = timedelta(days=32)  # longer than any budget period


@dataclass(frozen=True)
class BudgetWarning:
    project: Project
    budget: TokenBudget
    level: str  # "low" from WARNING_THRESHOLD, "spent" from the limit
    recipients: set[Person]


def claim_due_warnings(session: Session, settings: Settings) -> list[BudgetWarning]:
    """Return each warning once per budget period and level. Post them in the same transaction."""
    warnings = []
    for project in session.scalars(select(Project)).all():
        for budget in get_token_budgets(session, settings, project.id):
            level = "spent" if budget.spent_fraction >= 1 else "low"
            key = f"budget:{project.id}:{budget.period}:{budget.since.date()}:{level}"
            if budget.spent_fraction >= WARNING_THRESHOLD and expiring_keys.claim_key(
                session, key, WARNING_TTL
            ):
                warnings.append(BudgetWarning(project, budget, level, _list_recipients(session, project)))
    return warnings


def _list_recipients(session: Session, project: Project) -> set[Person]:
    """Return the admins of `project`, or those of its channels if it has none."""
    if project_admins := access.list_project_admins(session, project):
        return set(project_admins)
    channels = session.scalars(select(Channel).filter_by(project_id=project.id, direct_user_id=None)).all()
    return {admin for channel in channels for admin in access.list_channel_admins(session, channel)}
