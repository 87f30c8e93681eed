"""`tuskmate reindex`."""

import click

from cli import dependencies
from cli.indexing import wait_for_index
from tuskmate.jobs.payloads import RebuildIndex


@click.command("reindex")
def rebuild_index() -> None:
    """Rebuild the vectors. Keyword search serves meanwhile, and a running bot carries on."""
    wait_for_index(dependencies.open_services(), first_task=RebuildIndex)
    click.echo("Reindexed.")
