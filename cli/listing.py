"""`tuskmate list`."""

from typing import Any

import click
from rich.console import Console
from rich.table import Table

from bot.terminal.renderer import build_plain_text
from cli import dependencies
from tuskmate.memory import problems
from tuskmate.memory.records import queries
from tuskmate.storage.models.records import CURRENT_STATUSES, Kind, Record, Status
from tuskmate.text.normalization import truncate_text

COLUMNS = ("key", "status", "channel", "text", "reported_by", "assignee", "due", "reports")


@click.command("list")
@click.option("--kind", type=click.Choice([*map(str, Kind), "problem"], case_sensitive=False))
@click.option("--project", help="List only this project's.")
@click.option(
    "--all", "include_retired", is_flag=True, help="Add what is done, replaced, dismissed or deleted."
)
@click.option("--json", "as_json", is_flag=True, help="One JSON line each.")
def list_records(kind: str | None, project: str | None, include_retired: bool, as_json: bool) -> None:
    """List proposed and active records, and open problems."""
    with dependencies.open_services().database.begin_transaction() as session:
        principal = dependencies.build_principal(session, project)
        records = queries.list_records(
            session,
            principal.scope,
            kinds=[record_kind for record_kind in Kind if kind in (None, record_kind)],
            statuses=list(Status) if include_retired else CURRENT_STATUSES,
        )
        rows = [_build_row(record) for record in sorted(records, key=lambda record: record.id)]
        if kind in (None, "problem"):
            rows += problems.list_problem_rows(session, principal, include_closed=include_retired)
    if as_json:
        for row in rows:
            dependencies.print_json(row)
    else:
        _print_table(rows)


def _build_row(record: Record) -> dict[str, Any]:
    row: dict[str, Any] = {
        "key": record.key,
        "kind": record.kind,
        "status": record.status,
        "text": record.text,
        "channel": record.channel.name,
        "sources": [source.message.external_id for source in record.sources],
    }
    if record.kind in (Kind.TASK, Kind.OWNER):
        row["assignee"] = record.assignee and record.assignee.name
    if record.is_unconfirmed_report:
        row["reported_by"] = record.author and record.author.name
    if record.kind == Kind.TASK:
        row["due"] = record.due
    if record.kind in (Kind.DECISION, Kind.OWNER, Kind.FACT):
        row["superseded_by"] = record.superseded_by and record.superseded_by.key
    return row


def _print_table(rows: list[dict[str, Any]]) -> None:
    columns = [column for column in COLUMNS if any(row.get(column) for row in rows)]
    table = Table(*columns, box=None)
    for row in rows:
        table.add_row(
            *(build_plain_text(truncate_text(str(row.get(column) or ""), 200)) for column in columns)
        )
    Console().print(table if rows else "Nothing yet.")
