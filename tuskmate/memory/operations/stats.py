"""Usage, token and quality statistics within an access scope."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import ColumnElement, func, select

from tuskmate.core.errors import PermissionDeniedError
from tuskmate.core.settings import Settings
from tuskmate.llm.budget import TokenBudget, get_token_budgets
from tuskmate.memory import access
from tuskmate.memory.access import AccessScope, Principal
from tuskmate.memory.problems import views
from tuskmate.storage.models.directory import Channel, Project
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.records import Kind, Record, RecordVersion, Status
from tuskmate.storage.models.usage import Interaction, LLMCall
from tuskmate.storage.session import Session
from tuskmate.text.tokenization import extract_terms


@dataclass(frozen=True)
class Ratio:
    part: int
    whole: int

    def __str__(self) -> str:
        return f"{self.part / self.whole:.0%} ({self.part}/{self.whole})" if self.whole else "–"


@dataclass(frozen=True)
class Stats:
    """The field names are JSON fields of `tuskmate stats`, and locale keys."""

    requests: int
    helpful: Ratio  # of the rated answers
    answers_with_sources: Ratio
    questions_asked_again: Ratio
    proposals_confirmed: Ratio
    turns_per_conversation: float
    problems_resolved: int
    problems_escalated: int


@dataclass(frozen=True)
class UsageReport:
    project: Project
    channels: Sequence[Channel]  # the channels that `stats` covers
    stats: Stats
    # Both are empty unless the principal may see project-wide data.
    budgets: Sequence[TokenBudget]
    tokens_by_skill: dict[str, int]


@dataclass(frozen=True)
class UsageTotals:
    requests_by_skill: dict[str, int]
    tokens_by_skill: dict[str, int]


def get_usage_report(
    session: Session, principal: Principal, settings: Settings, project: Project, *, since: datetime
) -> UsageReport:
    """Return the statistics of `principal.scope` and the token usage of `project`. Requires admin rights."""
    if not principal.is_operator:
        access.require_admin_rights(session, principal, principal.get_audience())
    can_see_tokens = (
        principal.is_operator
        or (principal.scope.level == "project" and principal.get_audience().project_id == project.id)
        or access.is_project_admin(session, principal.get_person(), project)
    )
    call_filters = (LLMCall.project_id == project.id, LLMCall.at >= since)
    return UsageReport(
        project=project,
        channels=session.scalars(select(Channel).where(Channel.id.in_(principal.scope.channel_ids))).all(),
        stats=_compute_stats(session, principal.scope, since),
        budgets=get_token_budgets(session, settings, project.id) if can_see_tokens else (),
        tokens_by_skill=_count_tokens_by_skill(session, *call_filters) if can_see_tokens else {},
    )


def get_usage_totals(session: Session, principal: Principal) -> UsageTotals:
    """Return the all-time counts of the whole installation. Requires the operator."""
    if not principal.is_operator:
        raise PermissionDeniedError
    request_counts = select(Interaction.skill, func.count()).group_by(Interaction.skill)
    return UsageTotals(dict(session.execute(request_counts).all()), _count_tokens_by_skill(session))


def _compute_stats(session: Session, scope: AccessScope, since: datetime) -> Stats:
    filters = (Interaction.channel_id.in_(scope.channel_ids), Interaction.at >= since)
    turns = session.execute(select(Interaction, Message.text).join(Message).where(*filters)).all()
    ratings = [turn.rating for turn, _ in turns if turn.rating]
    answers = [(turn, text) for turn, text in turns if turn.skill == "answer"]
    question_counts = Counter(
        (turn.person_id, frozenset(terms)) for turn, text in answers if (terms := extract_terms(text))
    )
    # A direct chat has no threads, so each of its days counts as a conversation.
    conversations = {(turn.channel_id, turn.thread or turn.at.date()) for turn, _ in turns}
    return Stats(
        requests=len(turns),
        helpful=Ratio(ratings.count(1), len(ratings)),
        answers_with_sources=Ratio(sum(turn.sourced for turn, _ in answers), len(answers)),
        questions_asked_again=Ratio(question_counts.total() - len(question_counts), len(answers)),
        proposals_confirmed=_compute_confirmation_ratio(session, scope, since),
        turns_per_conversation=round(len(turns) / max(len(conversations), 1), 1),
        problems_resolved=views.count_resolved_problems(session, scope, since),
        problems_escalated=views.count_escalated_problems(session, scope, since),
    )


def _count_tokens_by_skill(session: Session, *conditions: ColumnElement[bool]) -> dict[str, int]:
    token_count = func.sum(LLMCall.prompt_tokens + LLMCall.completion_tokens)
    statement = select(LLMCall.skill, token_count).where(*conditions).group_by(LLMCall.skill)
    return dict(session.execute(statement.order_by(token_count.desc())).all())


def _compute_confirmation_ratio(session: Session, scope: AccessScope, since: datetime) -> Ratio:
    statement = (
        select(func.count(Record.confirmed_by_id), func.count())
        .join(Record.versions)
        .where(
            RecordVersion.number == 1, RecordVersion.status == Status.PROPOSED, Record.kind != Kind.SUMMARY
        )
        .where(Record.channel_id.in_(scope.channel_ids), Record.created_at >= since)
    )
    return Ratio(*session.execute(statement).one())
