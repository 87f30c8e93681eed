"""`tuskmate worker`."""

from functools import partial

import click

from cli import dependencies, lifecycle, local_models
from tuskmate.core.logging import log
from workers import app
from workers.executor import SHUTDOWN_TIMEOUT_SECONDS


@click.command("worker")
def run_worker() -> None:
    """Run a Celery worker. Start more to share the load."""
    services = lifecycle.open_server_services()
    log.info(dependencies.describe_llm(services))
    local_models.prepare_in_background(services)
    app.run_worker(
        dependencies.build_bot(services),
        on_ready=lifecycle.finish_startup,
        on_shutdown=partial(lifecycle.schedule_exit, SHUTDOWN_TIMEOUT_SECONDS),
    )
    lifecycle.finish_shutdown()
