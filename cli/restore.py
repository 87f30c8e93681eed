"""`tuskmate restore`."""

from pathlib import Path

import click

from cli import dependencies
from cli.indexing import wait_for_index
from tuskmate.memory.operations.restore import is_interrupted_restore, record_restore_complete, restore_backup


@click.command("restore")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def restore_database(file: Path) -> None:
    """Read FILE into an empty database, embedded or PostgreSQL, and rebuild the index.

    If it is interrupted, run it again with the same FILE.
    """
    services = dependencies.open_services()
    with services.database.begin_transaction() as session:
        is_resuming = is_interrupted_restore(session, file)
    if is_resuming:
        click.echo(f"An interrupted restore already loaded {file}. Resuming its indexing.", err=True)
    else:
        restore_backup(services.database, file)
        click.echo("Restored. Keyword search works from here on; the vectors follow.", err=True)
    if wait_for_index(services):
        with services.database.begin_transaction() as session:
            record_restore_complete(session)
    click.echo(f"Restored {file}.")
