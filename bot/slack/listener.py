"""Receives Slack's requests through Bolt, and acknowledges each only after it is committed."""

import logging
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from socket import SHUT_RDWR
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from slack_bolt import Ack, App
from slack_bolt.adapter.socket_mode import SocketModeHandler
from slack_bolt.adapter.wsgi import SlackRequestHandler
from slack_bolt.authorization import AuthorizeResult
from slack_sdk.socket_mode import SocketModeClient
from slack_sdk.socket_mode.builtin.connection import Connection

from bot.platform import (
    MALFORMED_PAYLOAD_ERRORS,
    MAX_REQUEST_BYTES,
    CheckResult,
    EventHandler,
    Json,
    PermanentPlatformError,
)
from bot.slack import interactions, manifest, parser
from bot.slack.api import Api
from tuskmate.core.errors import OperatorError
from tuskmate.core.events import ConnectedEvent, Event
from tuskmate.core.logging import format_error_location, log
from tuskmate.core.settings import Settings
from tuskmate.jobs.job_queue import RetryLaterError

_MATCH_ALL = re.compile(".*")
_ACK_TIMEOUT_SECONDS = 3


def create_webhook(settings: Settings, handle_event: EventHandler) -> WSGIApplication:
    """Return a WSGI application that serves signed requests at any mount path."""
    handler = SlackRequestHandler(_create_app(settings, handle_event), path="/")
    handle_event(ConnectedEvent(platform=parser.PLATFORM))

    def handle_request(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if int(environ.get("CONTENT_LENGTH") or 0) > MAX_REQUEST_BYTES:
            start_response("413 Content Too Large", [])
            return []
        try:
            return handler(environ | {"PATH_INFO": "/"}, start_response)
        except MALFORMED_PAYLOAD_ERRORS:
            start_response("400 Bad Request", [])  # Bolt reads the body before it checks the signature
            return []

    return handle_request


@contextmanager
def open_socket(settings: Settings, handle_event: EventHandler, *, ping_seconds: float = 5) -> Iterator[None]:
    """Receive events in Socket Mode. Reconnect after four unanswered pings."""
    app, api = _create_app(settings, handle_event), Api(settings)
    with _convert_to_operator_error(settings, manifest.build_app_token_failure):
        url = api.call_method("apps.connections.open", app_token=settings.slack_app_token)["url"]
    client = SocketModeHandler(
        app,
        settings.slack_app_token,
        web_client=api.web,
        ping_interval=ping_seconds,
        receive_buffer_size=2**16,
    ).client

    previous_connection: Connection | None = None
    connected_time = 0.0

    def handle_hello(_client: object, message: Json, _raw: str | None) -> None:
        nonlocal previous_connection, connected_time
        if message.get("type") != "hello":
            return
        disconnected_at = None
        if previous_connection:
            disconnected_at = datetime.fromtimestamp(
                previous_connection.last_ping_pong_time or connected_time, UTC
            )
        connection = client.current_session
        handle_event(ConnectedEvent(platform=parser.PLATFORM, disconnected_at=disconnected_at))
        previous_connection, connected_time = connection, time.time()

    client.message_listeners.append(handle_hello)
    client.wss_uri = url
    try:
        client.connect()
        yield
    finally:
        _close_socket(client)


def _create_app(settings: Settings, handle_event: EventHandler) -> App:
    api = Api(settings, timeout=_ACK_TIMEOUT_SECONDS)
    with _convert_to_operator_error(settings, manifest.build_bot_token_failure):
        identity = Api(settings).identity
    bolt_log = logging.getLogger("slack_bolt")
    bolt_log.setLevel(logging.ERROR)  # its warnings contain request bodies
    app = App(
        name="slack_bolt",  # Bolt sets the level of the logger that has this name
        logger=bolt_log,
        client=api.web,
        signing_secret=settings.slack_signing_secret or "",
        authorize=lambda: AuthorizeResult(enterprise_id=identity.enterprise, team_id=identity.team),
        process_before_response=True,  # Bolt's default acks first, so a failed commit loses the event
        ignoring_self_events_enabled=False,  # the parser filters them, in history too
    )

    def build_listener(parse_body: Callable[[Json], Event | None]) -> Callable[..., Any]:
        def handle_body(ack: Ack, body: Json) -> None:
            if event := parse_body(body):
                handle_event(event)
            ack()

        return handle_body

    def handle_click(body: Json) -> Event | None:
        if view := interactions.build_dialog(body):
            api.call_method("views.open", trigger_id=body["trigger_id"], view=view)
            return None
        return interactions.parse_click(body)

    app.event(_MATCH_ALL)(build_listener(partial(_parse_event, identity=identity)))
    for name, slash_command in interactions.get_command_names(settings).items():
        app.command(slash_command)(build_listener(partial(interactions.parse_command, name=name)))
        app.message_shortcut(name)(build_listener(partial(interactions.parse_shortcut, identity=identity)))
    app.block_action(_MATCH_ALL)(build_listener(handle_click))
    app.view_submission(interactions.DIALOG_ID)(build_listener(interactions.parse_submission))
    app.error(_log_failure)
    return app


def _parse_event(envelope: Json, identity: parser.Identity) -> Event | None:
    """Return None for a malformed event, so it is acknowledged: Slack disables apps that fail too often."""
    try:
        return parser.parse_event(envelope, identity)
    except MALFORMED_PAYLOAD_ERRORS as error:
        log.warning("skipped a malformed Slack event", error=format_error_location(error))
        return None


def _log_failure(error: Exception) -> None:
    log.error("slack request not acknowledged", error=format_error_location(error))


@contextmanager
def _convert_to_operator_error(
    settings: Settings, build_failure: Callable[[PermanentPlatformError], CheckResult]
) -> Iterator[None]:
    try:
        yield
    except (PermanentPlatformError, RetryLaterError) as error:
        check_result = (
            build_failure(error)
            if isinstance(error, PermanentPlatformError)
            else manifest.build_unreachable_result(settings)
        )
        raise OperatorError(f"{check_result.subject}: {check_result.result}. {check_result.fix}") from None


def _close_socket(client: SocketModeClient) -> None:
    """Unblock the SDK's two threads before closing `client`, which otherwise takes four seconds."""
    client.closed, client.auto_reconnect_enabled = True, False
    client.current_session_state.terminated = True
    client.enqueue_message("")
    if client.current_session and (connection := client.current_session.sock):
        with suppress(OSError):
            connection.shutdown(SHUT_RDWR)
    client.close()
