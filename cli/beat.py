"""`tuskmate beat`."""

import click

from cli import lifecycle
from workers import app


@click.command("beat")
def run_beat() -> None:
    """Run the schedule of nightly summaries, reminders and upkeep."""
    app.run_beat(lifecycle.open_server_services(), on_ready=lifecycle.finish_startup)
    lifecycle.finish_shutdown()
