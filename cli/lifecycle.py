"""Start-up and shutdown of the long-running commands."""

import gc
import os
import signal
import threading

from cli import dependencies
from tuskmate.core.errors import OperatorError
from tuskmate.core.logging import log
from tuskmate.services import Services

EXIT_TIMEOUT_SECONDS = 2


def open_server_services() -> Services:
    services = dependencies.open_services()
    settings, required_fields = services.settings, ("database_url", "redis_url", "chroma_url")
    if missing_variables := [
        settings.get_variable_name(name) for name in required_fields if not getattr(settings, name)
    ]:
        raise OperatorError(
            f"Set {', '.join(missing_variables)} to run on servers, or use `tuskmate run`, which needs none."
        )
    return services


def install_stop_handlers() -> threading.Event:
    """Return an event that SIGINT and SIGTERM set."""
    stop_event = threading.Event()
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop_signal, lambda *_: stop_event.set())
    return stop_event


def finish_startup() -> None:
    gc.freeze()  # otherwise each full collection traverses every imported object, while events wait
    log.info("ready")


def finish_shutdown() -> None:
    log.info("stopped")
    schedule_exit()


def schedule_exit(grace_seconds: float = 0) -> None:
    """Force the exit, since Python would wait for a thread that is blocked. Its job stays in SQL."""
    timer = threading.Timer(grace_seconds + EXIT_TIMEOUT_SECONDS, os._exit, [0])
    timer.daemon = True
    timer.start()
