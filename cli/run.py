"""`tuskmate run`."""

import click

from cli import dependencies, lifecycle, local_models
from cli.listeners import record_startup, start_listeners
from tuskmate.core.logging import log
from workers.in_process import start_in_process_worker, start_scheduler


@click.command("run")
def run_bot() -> None:
    """Run the whole bot, for each configured platform, until Ctrl-C."""
    services, stop_event = dependencies.open_services(), lifecycle.install_stop_handlers()
    record_startup(services)
    with (
        start_in_process_worker(dependencies.build_bot(services), is_bot=True) as worker,
        start_scheduler(services),
        start_listeners(services),
    ):
        log.info(dependencies.describe_llm(services))
        local_models.prepare_in_background(services)
        if not worker.data_lock.try_acquire():
            log.warning("another tuskmate command holds the data lock; replies wait until it is released")
        lifecycle.finish_startup()
        stop_event.wait()
    lifecycle.finish_shutdown()
