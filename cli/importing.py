"""`tuskmate import`."""

import shlex
from pathlib import Path

import click

from bot.slack import importer
from bot.slack.archive import open_archive
from bot.slack.export import Export, ImportStats
from cli import dependencies
from cli.indexing import create_progress, wait_for_index
from tuskmate.core.errors import OperatorError
from tuskmate.core.events import ChannelKind
from tuskmate.services import Services


@click.command("import")
@click.argument("path", type=click.Path(exists=True, path_type=Path))
@click.option("--project", help="Link the export's channels to this project, creating it if need be.")
@click.option("--json", "as_json", is_flag=True, help="Print the counts as one JSON line.")
def import_export(path: Path, project: str | None, as_json: bool) -> None:
    """Read a Slack export, zip or folder.

    Private channels stay private, and nobody gets a reply. Run it again to resume: nothing is added twice.
    """
    services, stats = dependencies.open_services(), ImportStats()
    project = (project or "").strip() or None
    try:
        _store_export(services, path, stats, project)
        _report_stats(stats)
        wait_for_index(services)
    except KeyboardInterrupt:
        raise OperatorError("Interrupted. What is stored is kept: run the same command to finish.") from None
    if as_json:
        counts = {"imported": stats.imported, "skipped": stats.skipped.total()}
        dependencies.print_json(
            counts
            | {"reasons": +stats.skipped, "damaged": stats.invalid_files, "closed": stats.closed_channels}
        )
    else:
        click.echo(f"Imported {stats.imported:,} messages and skipped {stats.skipped.total():,}.")
        click.echo(f"Ask about them with: tuskmate chat --project {shlex.quote(project or 'slack')}")


def _store_export(services: Services, path: Path, stats: ImportStats, project: str | None) -> None:
    with open_archive(path) as entries, create_progress() as progress:
        export = Export(entries, stats, stored_users=importer.load_stored_users(services))
        progress_task = progress.add_task(
            "Storing",
            total=sum(day_file.size for directory in export.directories for day_file in directory.day_files),
        )
        importer.import_export(
            services,
            export,
            stats,
            project=project,
            on_read=lambda size: progress.advance(progress_task, size),
        )
    if stats.closed_channels:
        click.echo(
            f"No longer public in this export, so closed: {', '.join(stats.closed_channels)}", err=True
        )
    if unlisted_channels := [
        directory.channel.name or ""
        for directory in export.directories
        if directory.channel.kind == ChannelKind.UNKNOWN
    ]:
        click.echo(
            f"Not in the export's channel lists, so kept closed: {', '.join(unlisted_channels)}", err=True
        )


def _report_stats(stats: ImportStats) -> None:
    for file_name, reason in stats.invalid_files.items():
        click.echo(f"Damaged, and left out: {file_name} is {reason}", err=True)
    for reason, count in (+stats.skipped).most_common():
        click.echo(f"Skipped {count:,}: {reason}", err=True)
    if stats.invalid_files and not (stats.imported or stats.skipped.total()):
        raise OperatorError("Nothing in this export could be read.")
    click.echo(f"Stored {stats.imported:,} new messages. Keyword search works from here on.", err=True)
