"""Starts each configured platform's listener, by socket or behind the HTTP server."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from wsgiref.types import WSGIApplication

from api.server import serve_http
from bot.receiver import Receiver
from bot.sync import reconnect
from cli import dependencies
from tuskmate.core.errors import OperatorError
from tuskmate.core.logging import log
from tuskmate.core.settings import Settings
from tuskmate.services import Services

# Each start uses API calls from Feishu's monthly quota.
MIN_RESTART_DELAY_SECONDS, MAX_RESTART_DELAY_SECONDS = 5, 300


def record_startup(services: Services) -> None:
    """Call before any job runs, so that jobs see the downtime."""
    with services.database.begin_transaction() as session:
        reconnect.record_startup(session)


@contextmanager
def start_listeners(services: Services) -> Iterator[None]:
    settings, receiver = services.settings, Receiver(services)
    if not (settings.slack_bot_token or settings.feishu_app_id):
        raise OperatorError("No platform is set up. Run `tuskmate init`, or try `tuskmate demo` first.")
    routes: dict[str, WSGIApplication] = {}
    with ExitStack() as stack:
        if settings.slack_bot_token:
            from bot.slack import listener as slack

            if settings.slack_app_token:
                stack.enter_context(slack.open_socket(settings, receiver))
            elif settings.slack_signing_secret:
                routes["/slack/events"] = slack.create_webhook(settings, receiver)
            else:
                raise OperatorError(
                    "Slack needs SLACK_APP_TOKEN (Socket Mode) or SLACK_SIGNING_SECRET (HTTP) too."
                )
        if settings.feishu_app_id:
            from bot.feishu import listener as feishu
            from bot.feishu.manifest import check_at_start

            check_at_start(settings)
            if settings.feishu_encrypt_key:
                routes["/feishu/events"] = feishu.create_webhook(settings, receiver)
            else:
                stack.enter_context(_start_feishu_socket(settings))
        stack.enter_context(serve_http(services, routes))
        yield


@contextmanager
def _start_feishu_socket(settings: Settings) -> Iterator[None]:
    """Run lark-oapi's socket client in a child process, since it blocks forever and cannot be stopped."""
    stop_event = threading.Event()

    def supervise_child() -> None:
        delay_seconds = 0
        while True:
            child = multiprocessing.get_context("spawn").Process(
                target=_run_feishu_socket, args=(settings,), daemon=True
            )
            child.start()
            start_time = time.monotonic()
            while child.is_alive() and not stop_event.wait(1):
                pass
            child.kill()
            child.join()
            was_stable = time.monotonic() - start_time > MAX_RESTART_DELAY_SECONDS
            backoff_seconds = 0 if was_stable else min(3 * delay_seconds, MAX_RESTART_DELAY_SECONDS)
            delay_seconds = max(backoff_seconds, MIN_RESTART_DELAY_SECONDS)
            if stop_event.wait(delay_seconds):
                return
            log.warning("restarting the Feishu listener")

    supervisor = threading.Thread(target=supervise_child, daemon=True)
    supervisor.start()
    try:
        yield
    finally:
        stop_event.set()
        supervisor.join()


def _run_feishu_socket(settings: Settings) -> None:
    from bot.feishu import listener as feishu

    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent process handles SIGINT
    threading.Thread(target=exit_with_parent, daemon=True).start()
    try:
        feishu.run_socket(settings, Receiver(dependencies.open_services(settings)))
    except OperatorError as error:
        log.error(str(error))
