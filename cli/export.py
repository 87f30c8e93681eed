"""`tuskmate export`."""

from pathlib import Path

import click

from cli import dependencies
from tuskmate.core.errors import OperatorError
from tuskmate.memory.operations import adr
from tuskmate.memory.records import queries
from tuskmate.storage import backup
from tuskmate.storage.models.records import Kind, Status


@click.command("export")
@click.argument(
    "output_directory",
    metavar="[FOLDER]",
    type=click.Path(file_okay=False, path_type=Path),
    default="tuskmate-export",
)
@click.option("--project", help="Write only this project's decisions, and no JSON Lines.")
def export_data(output_directory: Path, project: str | None) -> None:
    """Write confirmed decisions as ADR Markdown files with a graph, and every table as JSON Lines.

    It holds private channels too, so read it before you share it.
    """
    if output_directory.exists() and any(output_directory.iterdir()):
        # Overwriting an earlier export would keep the files of decisions that were deleted since.
        raise OperatorError(f"{output_directory} is not empty. FOLDER must be empty or absent.")
    services = dependencies.open_services()
    with services.database.begin_transaction() as session:
        scope = dependencies.build_principal(session, project).scope
        statuses = set(Status) - {Status.PROPOSED, Status.DISMISSED, Status.DELETED}
        decisions = queries.list_records(session, scope, kinds=[Kind.DECISION], statuses=statuses)[::-1]
        (output_directory / "decisions").mkdir(parents=True)
        for name, text in adr.render_documents(decisions, services.settings.zone):
            (output_directory / "decisions" / name).write_text(text, encoding="utf-8")
    if not project:
        (output_directory / "data").mkdir()
        with backup.open_snapshot(services.database) as connection:
            for table in backup.list_backup_tables():
                with (output_directory / "data" / f"{table.name}.jsonl").open("wb") as output:
                    backup.dump_table(connection, table, output)
    click.echo(
        f"Wrote {len(decisions):,} decisions{'' if project else ' and every table'} to {output_directory}."
    )
