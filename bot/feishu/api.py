"""A Feishu REST client on lark-oapi that caches the access token and maps error codes to exceptions."""

import json
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from bot.circuit_breaker import UNSUPPORTED_METHOD_STATUSES, UnavailableError
from bot.platform import (
    ChannelNotFoundError,
    Json,
    PermanentPlatformError,
    get_header,
)
from tuskmate.core.errors import OperatorError
from tuskmate.core.logging import log
from tuskmate.core.settings import Settings
from tuskmate.jobs.job_queue import RetryLaterError

TIMEOUT_SECONDS = 10
RETRY_DELAY_SECONDS = 15
QUOTA_RETRY_SECONDS = 3600
TOKEN_TTL_SECONDS, TOKEN_MARGIN_SECONDS = 7200, 600
HISTORY_PAGE_SIZE = 50
_TOKEN_PATH = "auth/v3/tenant_access_token/internal"

QUOTA_EXCEEDED_CODE = 99991403
INVALID_TOKEN_CODES = (99991661, 99991663)
RATE_LIMIT_CODES = {230020, 230049, 232019, 99991400}  # mostly with HTTP 400, not 429
NOT_IN_CHAT_CODES = {230002, 232006, 232009, 232011}


class RejectedError(PermanentPlatformError):
    def __init__(self, code: int) -> None:
        super().__init__(str(code))
        self.code = code


class QuotaExceededError(RetryLaterError):
    """The tenant's monthly API call quota is exhausted."""


class Api:
    def __init__(self, settings: Settings, *, on_call: Callable[[], None] = lambda: None) -> None:
        self._settings = settings
        self._on_call = on_call
        self._lock = threading.Lock()
        self._token = ""
        self._token_expires_at = 0.0

    @cached_property
    def config(self) -> Any:
        """The SDK's configuration. The first access imports the SDK, which takes seconds."""
        from lark_oapi import Client

        # The SDK's logger would print the WebSocket URL, a credential and error payloads to stdout.
        logging.getLogger("Lark").disabled = True
        try:
            builder = Client.builder().domain(self._settings.feishu_domain.rstrip("/"))
        except ValueError:
            raise OperatorError(
                "FEISHU_DOMAIN is not https:// and a host alone. Use one such as https://open.feishu.cn"
            ) from None
        return builder.timeout(TIMEOUT_SECONDS).build().config

    @cached_property
    def bot_id(self) -> str:
        bot_info = _parse_response(self._send_authorized_request("GET", "bot/v3/info")).get("bot") or {}
        if not (open_id := bot_info.get("open_id")):
            raise PermanentPlatformError("no_bot")
        return str(open_id)

    @property
    def own_ids(self) -> set[str]:
        """The bot's open id (used in events) and app id (used in history)."""
        ids = {str(self._settings.feishu_app_id)}
        with suppress(PermanentPlatformError):  # messages are still stored, but mentions are not detected
            ids.add(self.bot_id)
        return ids

    def call_endpoint(self, method: str, path: str, body: Json | None = None, **query: object) -> Json:
        return _parse_response(self._send_authorized_request(method, path, body, query)).get("data") or {}

    def fetch_data(self, path: str, **query: object) -> Json:
        return self.call_endpoint("GET", path, None, **query)

    def fetch_message(self, message_id: str) -> Json:
        """Return the message, or {} if the response has none."""
        return next(iter(get_items(self.fetch_data(f"im/v1/messages/{message_id}"))), {})

    def fetch_message_page(
        self, container_type: str, container_id: str, sort_type: str = "ByCreateTimeAsc", **query: object
    ) -> Json:
        return self.fetch_data(
            "im/v1/messages",
            container_id_type=container_type,
            container_id=container_id,
            sort_type=sort_type,
            page_size=HISTORY_PAGE_SIZE,
            with_sender_name="true",
            **query,
        )

    def iterate_pages(self, path: str, **query: object) -> Iterator[Json]:
        yield (page := self.fetch_data(path, page_size=100, **query))
        while page_token := get_next_page_token(page):
            yield (page := self.fetch_data(path, page_size=100, page_token=page_token, **query))

    def download_bytes(self, path: str, *, max_bytes: int, **query: object) -> bytes:
        """Return the first `max_bytes` bytes of the file at `path`."""
        response = self._send_authorized_request("GET", path, None, query, Range=f"bytes=0-{max_bytes - 1}")
        if response.status_code >= 300:
            _parse_response(response)
        return bytes(response.content)

    def _send_authorized_request(
        self, method: str, path: str, body: Json | None = None, query: Json | None = None, **headers: str
    ) -> Any:
        def send_with_token() -> Any:
            authorization = {"Authorization": f"Bearer {self._get_token()}"}
            return self._send_request(method, path, body, query, **headers, **authorization)

        response = send_with_token()
        if _decode_json(response).get("code") in INVALID_TOKEN_CODES:
            self._token_expires_at = 0
            return send_with_token()
        return response

    def _get_token(self) -> str:
        # The SDK's token cache cannot invalidate a token that Feishu rejects.
        with self._lock:
            if time.time() >= self._token_expires_at:
                self._refresh_token()
            return self._token

    def _refresh_token(self) -> None:
        credentials = {"app_id": self._settings.feishu_app_id, "app_secret": self._settings.feishu_app_secret}
        try:
            body = _parse_response(self._send_request("POST", _TOKEN_PATH, credentials, None))
        except RejectedError as error:
            raise OperatorError(
                f"Feishu refused FEISHU_APP_ID and FEISHU_APP_SECRET (code {error.code}). "
                "Copy them again from the developer console; "
                "an app made on Lark also needs FEISHU_DOMAIN=https://open.larksuite.com"
            ) from None
        self._token = body["tenant_access_token"]
        self._token_expires_at = time.time() + body.get("expire", TOKEN_TTL_SECONDS) - TOKEN_MARGIN_SECONDS

    def _send_request(
        self, method: str, path: str, body: Json | None, query: Json | None, **headers: str
    ) -> Any:
        from lark_oapi import BaseRequest, HttpMethod
        from lark_oapi.core.http import Transport

        request = BaseRequest()
        request.http_method = HttpMethod[method]
        request.uri = f"/open-apis/{path}"
        request.headers = {"Content-Type": "application/json; charset=utf-8", **headers}
        request.queries = [(name, str(value)) for name, value in (query or {}).items() if value is not None]
        request.body = body
        try:
            response = Transport.execute(self.config, request)
        except OSError:
            raise UnavailableError(RETRY_DELAY_SECONDS) from None
        self._on_call()
        return response


def get_items(page: Json) -> list[Json]:
    return page.get("items") or []


def get_next_page_token(page: Json) -> str | None:
    return page.get("page_token") if page.get("has_more") else None


def _decode_json(response: Any) -> Json:
    """Return the JSON object in `response`, or {} for any other body, such as a gateway's error page."""
    with suppress(ValueError):
        if isinstance(body := json.loads(response.content), dict):
            return body
    return {}


def _parse_response(response: Any) -> Json:
    body = _decode_json(response)
    code = body.get("code")
    if code == 0:
        return body
    if code == QUOTA_EXCEEDED_CODE:
        log.error("monthly Feishu API quota exceeded")
        raise QuotaExceededError(QUOTA_RETRY_SECONDS)
    if code in RATE_LIMIT_CODES or response.status_code == 429:
        reset_seconds = get_header(response.headers, "x-ogw-ratelimit-reset")
        raise RetryLaterError(max(1, int(reset_seconds)) if reset_seconds.isdecimal() else 1)
    if response.status_code in UNSUPPORTED_METHOD_STATUSES:
        raise RejectedError(code or response.status_code)
    if code is None or code in INVALID_TOKEN_CODES or response.status_code >= 500:
        raise UnavailableError(RETRY_DELAY_SECONDS)
    raise ChannelNotFoundError(str(code)) if code in NOT_IN_CHAT_CODES else RejectedError(code)
