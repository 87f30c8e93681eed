"""`tuskmate stats`."""

from dataclasses import asdict
from datetime import timedelta

import click

from cli import dependencies
from skills import usage
from tuskmate.core.clock import get_utc_now
from tuskmate.memory import access
from tuskmate.memory.operations import stats
from tuskmate.memory.projects import listing


@click.command("stats")
@click.option("--project", "project_name", metavar="TEXT", help="Count only this project.")
@click.option("--days", default=usage.DAYS, show_default=True, type=click.IntRange(1, 36500))
@click.option("--json", "as_json", is_flag=True, help="One JSON line a project.")
def print_stats(project_name: str | None, days: int, as_json: bool) -> None:
    """Show usage, tokens against the budget, and how well answers and proposals land."""
    services, since = dependencies.open_services(), get_utc_now() - timedelta(days=days)
    language = services.settings.language
    with services.database.begin_transaction() as session:
        named_project = dependencies.get_named_project(session, project_name)
        projects = (
            [named_project]
            if named_project
            else listing.list_projects_with_channels(session, access.build_operator_principal(session))
        )
        for project in projects:
            principal = access.build_operator_principal(session, project)
            report = stats.get_usage_report(session, principal, services.settings, project, since=since)
            if as_json:
                token_usage = {"tokens": report.tokens_by_skill, "budgets": list(map(asdict, report.budgets))}
                dependencies.print_json({"project": project.name, **asdict(report.stats), **token_usage})
            else:
                click.echo("\n  ".join([project.name, *usage.format_usage_report(language, report)]))
    if not projects:
        click.echo("Nothing yet.", err=True)
