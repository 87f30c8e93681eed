"""`tuskmate listen`."""

import click

from cli import dependencies, lifecycle
from cli.listeners import record_startup, start_listeners
from workers.app import start_publisher


@click.command("listen")
def run_listeners() -> None:
    """Take events from Slack and Feishu, and queue them for the workers."""
    services, stop_event = lifecycle.open_server_services(), lifecycle.install_stop_handlers()
    record_startup(services)
    with start_publisher(dependencies.build_bot(services)), start_listeners(services):
        lifecycle.finish_startup()
        stop_event.wait()
    lifecycle.finish_shutdown()
