"""The SDK's WebSocket client, extended with a connection callback, a timeout and unlimited reconnects.

The SDK has no public hooks for these, so private methods are overridden. Tests cover each override.
"""

import asyncio
import json
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from typing import Any, NoReturn, override

from lark_oapi.ws import Client
from lark_oapi.ws.exception import ClientException

from bot.feishu.api import TIMEOUT_SECONDS
from bot.platform import Json
from tuskmate.core.clock import get_utc_now
from tuskmate.core.errors import OperatorError
from tuskmate.core.logging import format_error_location, log
from tuskmate.core.settings import Settings

NOTIFY_RETRY_SECONDS = 5


class Connection(Client):  # type: ignore[misc]
    def __init__(
        self,
        settings: Settings,
        *,
        domain: str,
        on_payload: Callable[[Json], Json],
        on_connected: Callable[[datetime | None], None],
    ) -> None:
        super().__init__(
            settings.feishu_app_id, settings.feishu_app_secret, event_handler=self, domain=domain
        )
        self._on_payload = on_payload
        self._on_connected = on_connected
        self._has_connected = False
        self._connected_clocks: tuple[datetime, float] | None = None  # wall and monotonic time
        self._disconnected_at: datetime | None = None
        self.on_reconnecting = self._record_disconnect

    def run_forever(self) -> NoReturn:
        try:
            self.start()
        except ClientException as error:
            raise OperatorError(
                f"Feishu refused the long connection (code {error.code}). It requires a self-built app "
                "with its own FEISHU_APP_ID and FEISHU_APP_SECRET, and at most 50 connections"
            ) from None
        raise OperatorError("The long connection to Feishu ended")

    def _record_disconnect(self) -> None:
        """Record the disconnect time. Host suspension stops the monotonic clock, so it counts as downtime."""
        log.warning("reconnecting to Feishu")
        if self._connected_clocks:
            wall_time, monotonic_time = self._connected_clocks
            self._disconnected_at = wall_time + timedelta(seconds=time.monotonic() - monotonic_time)

    def _do_without_validation(self, payload: bytes) -> Json | None:
        """Replace the SDK's dispatcher, which fails every event type without a registered handler."""
        return self._on_payload(json.loads(payload)) or None

    @override
    async def _connect(self) -> None:
        try:
            await super()._connect()
        except Exception as error:
            log.warning(
                "could not connect to Feishu",
                error=format_error_location(error),
                code=getattr(error, "code", None),
            )
            if self._has_connected:
                # After a ClientException the SDK would stop trying, and leave the process running.
                raise ConnectionError from None
            raise
        self._has_connected = True
        log.info("connected to Feishu")
        self._notify_connection()

    def _notify_connection(self) -> None:
        try:
            self._on_connected(self._disconnected_at)
            self._connected_clocks, self._disconnected_at = (get_utc_now(), time.monotonic()), None
        except Exception as error:
            log.error(
                "could not schedule the Feishu backfill after connecting", error=format_error_location(error)
            )
            asyncio.get_running_loop().call_later(NOTIFY_RETRY_SECONDS, self._notify_connection)

    @override
    def _get_conn_url(self) -> Any:
        """Add a timeout to the SDK's request for the WebSocket URL."""
        executor = ThreadPoolExecutor(1)
        url_future = executor.submit(super()._get_conn_url)
        executor.shutdown(wait=False)
        return url_future.result(TIMEOUT_SECONDS)

    @override
    def _configure(self, conf: Any) -> None:
        super()._configure(conf)
        self._reconnect_count = -1  # unlimited
