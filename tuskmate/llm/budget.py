"""Each project's daily and monthly budget of LLM tokens."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from sqlalchemy import func, select

from tuskmate.core.clock import get_utc_now
from tuskmate.core.settings import Settings
from tuskmate.storage.models.usage import LLMCall
from tuskmate.storage.session import Session
from tuskmate.text.dates.spans import get_calendar_span

WARNING_THRESHOLD = 0.8  # the fraction of a budget at which admins are notified


@dataclass(frozen=True)
class TokenBudget:
    period: Literal["day", "month"]
    since: datetime
    spent: int
    limit: int

    @property
    def spent_fraction(self) -> float:
        return self.spent / self.limit


def get_token_budgets(
    session: Session, settings: Settings, project_id: int
) -> tuple[TokenBudget, TokenBudget]:
    now = get_utc_now().astimezone(settings.zone)
    day_start, month_start = get_calendar_span("day", now).start, get_calendar_span("month", now).start
    return (
        TokenBudget("day", day_start, _sum_tokens(session, project_id, day_start), settings.daily_tokens),
        TokenBudget(
            "month", month_start, _sum_tokens(session, project_id, month_start), settings.monthly_tokens
        ),
    )


def get_spent_fraction(session: Session, settings: Settings, project_id: int) -> float:
    return max(budget.spent_fraction for budget in get_token_budgets(session, settings, project_id))


def get_remaining_tokens(session: Session, settings: Settings, project_id: int) -> int:
    return min(budget.limit - budget.spent for budget in get_token_budgets(session, settings, project_id))


def _sum_tokens(session: Session, project_id: int, since: datetime) -> int:
    statement = select(func.sum(LLMCall.prompt_tokens + LLMCall.completion_tokens))
    return session.scalar(statement.where(LLMCall.project_id == project_id, LLMCall.at >= since)) or 0
