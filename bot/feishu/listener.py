"""Receives Feishu events by webhook or WebSocket, and acknowledges each only after it is committed."""

import hashlib
import hmac
import json
import threading
from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from http import HTTPStatus
from typing import NoReturn
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from cachetools import TTLCache

from bot.feishu import parser
from bot.feishu.api import Api
from bot.feishu.renderer import build_toast
from bot.platform import MALFORMED_PAYLOAD_ERRORS, MAX_REQUEST_BYTES, EventHandler, Json
from tuskmate.core.clock import get_utc_now
from tuskmate.core.events import ConnectedEvent, Event, HomeOpenedEvent
from tuskmate.core.logging import format_error_location, log
from tuskmate.core.settings import Settings
from tuskmate.jobs.job_queue import RetryLaterError

# Feishu retries events (not clicks) after 15 s, 5 min, 1 h and 6 h, possibly with the original signature.
EVENT_TTL = timedelta(hours=8)
CLICK_TTL = timedelta(minutes=5)
HOME_INTERVAL = timedelta(days=1)


def create_webhook(settings: Settings, handle_event: EventHandler) -> WSGIApplication:
    """Return a WSGI application that serves encrypted, signed requests at any mount path."""
    application = _Webhook(settings, _Listener(Api(settings), handle_event))
    handle_event(ConnectedEvent(platform=parser.PLATFORM))
    return application


def run_socket(settings: Settings, handle_event: EventHandler) -> NoReturn:
    """Run the WebSocket client forever. The SDK cannot be stopped, so this needs a dedicated process."""
    from bot.feishu.connection import Connection

    api = Api(settings)
    Connection(
        settings,
        domain=api.config.domain,
        on_payload=_Listener(api, handle_event).handle_payload,
        on_connected=lambda disconnected_at: handle_event(
            ConnectedEvent(platform=parser.PLATFORM, disconnected_at=disconnected_at)
        ),
    ).run_forever()


class _ExpiringSet:
    """A thread-safe set whose keys expire after `ttl`."""

    def __init__(self, ttl: timedelta) -> None:
        self._lock = threading.Lock()
        self._keys: TTLCache[str, None] = TTLCache(100_000, ttl.total_seconds())

    def __contains__(self, key: str) -> bool:
        with self._lock:
            return key in self._keys

    def add_key(self, key: str) -> None:
        with self._lock:
            self._keys[key] = None


class _Listener:
    def __init__(self, api: Api, handle_event: EventHandler) -> None:
        self._api = api
        self._handle_event = handle_event
        self._started_at = get_utc_now()
        self._stored_event_ids = _ExpiringSet(EVENT_TTL)
        self._home_user_ids = _ExpiringSet(HOME_INTERVAL)
        with suppress(RetryLaterError):
            _ = api.own_ids  # fail at startup on invalid credentials, and cache the ids

    def handle_payload(self, payload: Json) -> Json:
        """Store `payload` and return the response body. An exception makes Feishu redeliver the event."""
        try:
            self._store_events(payload)
        except Exception as error:
            log.error("a Feishu event was not stored", error=format_error_location(error))
            if not _is_click(payload):
                raise
            return build_toast("error", "click_failed")
        # Never respond with a card: a separate API call updates it.
        return build_toast("info", "click_received") if _is_click(payload) else {}

    def _store_events(self, payload: Json) -> None:
        own_ids = self._api.own_ids
        try:
            event_id = payload["header"].get("event_id")
            events = (
                [] if event_id in self._stored_event_ids else parser.parse_events(payload, own_ids=own_ids)
            )
        except MALFORMED_PAYLOAD_ERRORS as error:
            log.warning("skipped a malformed Feishu event", error=format_error_location(error))
            return
        for event in events:
            if self._should_handle(event, payload):
                self._handle_event(event)
        if event_id:
            self._stored_event_ids.add_key(event_id)

    def _should_handle(self, event: Event, payload: Json) -> bool:
        """Limit `HomeOpenedEvent` to one per user per `HOME_INTERVAL`, since each posts a message."""
        if not isinstance(event, HomeOpenedEvent):
            return True
        if event.person.id in self._home_user_ids:
            return False
        self._home_user_ids.add_key(event.person.id)
        # A recent message that predates this process may be the current interval's home card.
        last_message_at = parser.parse_timestamp(payload["event"].get("last_message_create_time") or 0)
        return not event.at - HOME_INTERVAL < last_message_at < self._started_at


class _Webhook:
    """Replaces the SDK's handler, which accepts requests of any age, and logs and returns error details."""

    def __init__(self, settings: Settings, listener: _Listener) -> None:
        from lark_oapi import AESCipher

        self._encrypt_key = settings.feishu_encrypt_key or ""
        self._verification_token = settings.feishu_verification_token or ""
        self._cipher = AESCipher(self._encrypt_key)
        self._listener = listener
        self._handled_signatures = _ExpiringSet(2 * EVENT_TTL)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        status, response_body = self._handle_request(environ)
        start_response(f"{status.value} {status.phrase}", [("Content-Type", "application/json")])
        return [json.dumps(response_body).encode()]

    def _handle_request(self, environ: WSGIEnvironment) -> tuple[HTTPStatus, Json]:
        if environ["REQUEST_METHOD"] != "POST":
            return HTTPStatus.METHOD_NOT_ALLOWED, {}
        content_length = int(environ.get("CONTENT_LENGTH") or 0)
        if content_length > MAX_REQUEST_BYTES:
            return HTTPStatus.REQUEST_ENTITY_TOO_LARGE, {}
        body = environ["wsgi.input"].read(content_length)
        payload = self._decrypt_payload(body)
        if payload is None:
            return _reject_request("body does not match FEISHU_ENCRYPT_KEY and FEISHU_VERIFICATION_TOKEN")
        if payload.get("type") == "url_verification":  # the one request that Feishu does not sign
            return HTTPStatus.OK, {"challenge": payload.get("challenge")}
        return self._handle_signed_request(environ, body, payload)

    def _handle_signed_request(
        self, environ: WSGIEnvironment, body: bytes, payload: Json
    ) -> tuple[HTTPStatus, Json]:
        signed_at = environ.get("HTTP_X_LARK_REQUEST_TIMESTAMP", "")
        nonce = environ.get("HTTP_X_LARK_REQUEST_NONCE", "")
        signature = hashlib.sha256(f"{signed_at}{nonce}{self._encrypt_key}".encode() + body).hexdigest()
        if not _compare_secrets(signature, environ.get("HTTP_X_LARK_SIGNATURE", "")):
            return _reject_request("invalid X-Lark-Signature")
        if _is_stale(payload, signed_at):
            return _reject_request("timestamp expired, or the system clock is wrong")
        if signature in self._handled_signatures:
            return _reject_request("replayed signature")
        try:
            response_body = self._listener.handle_payload(payload)
        except Exception:
            return HTTPStatus.INTERNAL_SERVER_ERROR, {}
        self._handled_signatures.add_key(signature)
        return HTTPStatus.OK, response_body

    def _decrypt_payload(self, body: bytes) -> Json | None:
        with suppress(*MALFORMED_PAYLOAD_ERRORS):
            payload: Json = json.loads(self._cipher.decrypt_str(json.loads(body)["encrypt"]))
            if self._verification_token and _compare_secrets(
                self._verification_token, payload.get("header", payload)["token"]
            ):
                return payload
        return None


def _is_click(payload: Json) -> bool:
    return bool(payload.get("header", {}).get("event_type") == parser.CLICK_EVENT)


def _is_stale(payload: Json, signed_at: str) -> bool:
    # The format of `signed_at` is undocumented. If it is not numeric, use the event's `create_time`.
    timestamp = signed_at if signed_at.isdecimal() else payload.get("header", {}).get("create_time")
    with suppress(*MALFORMED_PAYLOAD_ERRORS):
        return abs(get_utc_now() - parser.parse_timestamp(timestamp)) > (
            CLICK_TTL if _is_click(payload) else EVENT_TTL
        )
    return True


def _compare_secrets(expected: str, actual: str) -> bool:
    return hmac.compare_digest(expected.encode(), actual.encode())


def _reject_request(reason: str) -> tuple[HTTPStatus, Json]:
    """Log `reason` and return a 401 response that does not reveal it."""
    log.warning("rejected a Feishu webhook request", reason=reason)
    return HTTPStatus.UNAUTHORIZED, {}
