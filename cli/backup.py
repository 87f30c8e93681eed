"""`tuskmate backup`."""

import tempfile
from pathlib import Path

import click

from cli import dependencies
from tuskmate.core.errors import OperatorError
from tuskmate.storage import backup as backups


@click.command("backup")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def write_backup(file: Path) -> None:
    """Write everything to FILE, as it is at one moment. The bot may keep running."""
    if not file.parent.is_dir():
        raise OperatorError(f"The directory of FILE does not exist: {file.parent}.")
    if file.exists() and file.stat().st_size and not backups.is_backup(file):
        raise OperatorError(f"{file} exists and is not a backup, so it was not overwritten.")
    database = dependencies.open_services().database
    # An existing backup at `file` is replaced only by a complete one.
    with tempfile.TemporaryDirectory(dir=file.parent) as temporary_directory:
        with (temporary_file := Path(temporary_directory, file.name)).open("wb") as output:
            backups.write_backup(database, output)
        temporary_file.replace(file)
    click.echo(f"Wrote {file} ({file.stat().st_size:,} bytes).")
