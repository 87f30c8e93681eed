"""A Slack Web API client that classifies failures as retryable or permanent."""

from collections.abc import Callable, Iterator
from functools import cached_property
from http import HTTPStatus
from http.client import HTTPException
from typing import Any

from slack_sdk import WebClient, WebhookClient
from slack_sdk.errors import SlackApiError
from slack_sdk.web import SlackResponse

from bot.circuit_breaker import UNSUPPORTED_METHOD_STATUSES, CircuitBreaker, UnavailableError
from bot.platform import (
    ChannelNotFoundError,
    Json,
    PermanentPlatformError,
    get_header,
)
from bot.slack.parser import Identity
from tuskmate.core.settings import Settings
from tuskmate.jobs.job_queue import RetryLaterError

TIMEOUT_SECONDS = 10
RETRY_DELAY_SECONDS = 5
MESSAGE_PAGE_SIZE = 200

_RATE_LIMIT_ERRORS = {"ratelimited", "rate_limited"}
_TRANSIENT_ERRORS = {"internal_error", "fatal_error", "service_unavailable", "request_timeout"}
_CHANNEL_NOT_FOUND_ERRORS = {"channel_not_found", "not_in_channel", "is_archived"}


class Api:
    def __init__(
        self,
        settings: Settings,
        *,
        on_call: Callable[[], None] = lambda: None,
        timeout: int = TIMEOUT_SECONDS,
    ) -> None:
        # Disable the SDK's retries: a retry after a connection error could post a duplicate.
        self.web = WebClient(
            settings.slack_bot_token, base_url=settings.slack_api_url, timeout=timeout, retry_handlers=[]
        )
        self.on_call = on_call
        self.circuit_breaker = CircuitBreaker()

    @cached_property
    def identity(self) -> Identity:
        return self.parse_identity(self.call_method("auth.test"))

    def parse_identity(self, auth_response: SlackResponse) -> Identity:
        if not (auth_response.get("bot_id") or str(self.web.token).startswith("xoxb-")):
            raise PermanentPlatformError("not a bot's token")
        return Identity(
            user=require_field(auth_response, "user_id"),
            bot=auth_response.get("bot_id"),
            team=auth_response.get("team_id"),
            enterprise=auth_response.get("enterprise_id"),
            url=auth_response.get("url") or "https://slack.com/",
        )

    def call_method(self, method: str, **arguments: Any) -> SlackResponse:
        self.on_call()
        try:
            response: SlackResponse = getattr(self.web, method.replace(".", "_"))(**arguments)
        except SlackApiError as error:
            error_response = error.response
            raise classify_error(
                error_response.status_code, str(error_response.get("error", "")), error_response.headers
            ) from None
        except OSError, HTTPException:
            raise UnavailableError(RETRY_DELAY_SECONDS) from None
        return response

    def iterate_items(self, method: str, key: str, **arguments: Any) -> Iterator[Any]:
        """Yield the items under `key` from every page. A short or empty page is not necessarily the last."""
        cursor = None
        while True:
            page = self.call_method(method, cursor=cursor, **arguments)
            yield from require_field(page, key)
            if not (cursor := get_next_cursor(page)):
                return

    def fetch_replies(self, channel: str, root: str, *, cursor: str | None) -> SlackResponse | None:
        """Return one page of the thread, or None if Slack has no message `root`."""
        try:
            return self.call_method(
                "conversations.replies", channel=channel, ts=root, cursor=cursor, limit=MESSAGE_PAGE_SIZE
            )
        except PermanentPlatformError as error:
            if str(error) != "thread_not_found":
                raise
            return None

    def post_response(self, url: str, message: Json) -> None:
        """Post `message` to the `response_url` of a command or a click."""
        self.on_call()
        try:
            response = WebhookClient(url, timeout=TIMEOUT_SECONDS, retry_handlers=[]).send_dict(message)
        except OSError, HTTPException:
            raise UnavailableError(RETRY_DELAY_SECONDS) from None
        if response.status_code != HTTPStatus.OK:
            raise classify_error(response.status_code, "", response.headers)


def require_field(response: SlackResponse, key: str) -> Any:
    """Return `response[key]`. Raise if it is missing, so that it is not mistaken for an empty list."""
    if (value := response.get(key)) is None:
        raise PermanentPlatformError(f"no_{key}")
    return value


def get_next_cursor(page: SlackResponse) -> str | None:
    return (page.get("response_metadata") or {}).get("next_cursor") or None


def classify_error(status: int, error: str, headers: Any) -> Exception:
    retry_after = get_header(headers, "retry-after")
    delay_seconds = int(retry_after) if retry_after.isdecimal() else RETRY_DELAY_SECONDS
    if status == HTTPStatus.TOO_MANY_REQUESTS or error in _RATE_LIMIT_ERRORS:
        return RetryLaterError(delay_seconds)
    is_malformed = status == HTTPStatus.OK and not error.isidentifier()  # such as a proxy's error page
    if (
        (status >= 500 and status not in UNSUPPORTED_METHOD_STATUSES)
        or error in _TRANSIENT_ERRORS
        or is_malformed
    ):
        return UnavailableError(delay_seconds)
    if error in _CHANNEL_NOT_FOUND_ERRORS:
        return ChannelNotFoundError(error)
    return PermanentPlatformError(error if error.isidentifier() else f"http_{status}")
