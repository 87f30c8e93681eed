"""Usage statistics for admins, and token budget warnings."""

from dataclasses import fields
from datetime import datetime, timedelta

from skills import cards
from skills.request import ChannelContext, CommandRequest
from tuskmate.core.locales import Language, translate_string
from tuskmate.core.replies import Reply, build_bullet, build_paragraph, build_reply
from tuskmate.llm.budget import TokenBudget
from tuskmate.memory.operations import budget_warnings, stats
from tuskmate.services import Services
from tuskmate.storage.models.directory import Project
from tuskmate.storage.session import Session

DAYS = 30


def show_usage(request: CommandRequest) -> Reply:
    report = stats.get_usage_report(
        request.session,
        request.principal,
        request.services.settings,
        request.channel.project,
        since=request.now - timedelta(days=DAYS),
    )
    request.dependency_set.add_sources(*report.channels)
    bullets = map(build_bullet, format_usage_report(request.language, report))
    return build_reply(
        *cards.render_section(request.translate_string("usage.title", days=DAYS), bullets), private=True
    )


def format_usage_report(language: Language, report: stats.UsageReport) -> list[str]:
    lines = [
        translate_string(language, f"usage.{field.name}", value=getattr(report.stats, field.name))
        for field in fields(report.stats)
    ]
    lines += [_format_budget(language, report.project, budget) for budget in report.budgets]
    if report.tokens_by_skill:
        token_counts = ", ".join(f"{skill} {count:,}" for skill, count in report.tokens_by_skill.items())
        lines.append(translate_string(language, "usage.tokens_by_skill", value=token_counts))
    return lines


def send_budget_warnings(services: Services, session: Session, now: datetime) -> None:
    for warning in budget_warnings.claim_due_warnings(session, services.settings):
        for admin in warning.recipients:
            context = ChannelContext.for_direct_chat(services, session, admin, now=now)
            context.post_reply(
                build_reply(
                    build_paragraph(_format_budget(context.language, warning.project, warning.budget)),
                    build_paragraph(context.translate_string(f"usage.budget_{warning.level}")),
                )
            )


def _format_budget(language: Language, project: Project, budget: TokenBudget) -> str:
    return translate_string(
        language,
        f"usage.tokens_{budget.period}",
        project=project.name,
        spent=budget.spent,
        limit=budget.limit,
    )
