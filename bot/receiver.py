"""The listeners' event handler: retries transient database errors, and records a gap after an outage."""

from sqlalchemy.exc import OperationalError
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_fixed

from bot import ingestion
from tuskmate.core.events import ConnectedEvent, Event
from tuskmate.services import Services
from tuskmate.storage.database import is_transient_error


class Receiver:
    """Platforms stop resending unacknowledged events, so a database outage is followed by a backfill."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._platforms_with_gap: set[str] = set()

    def __call__(self, event: Event) -> None:
        try:
            if event.platform in self._platforms_with_gap:
                self._ingest_with_retry(ConnectedEvent(platform=event.platform))
                self._platforms_with_gap.discard(event.platform)
            self._ingest_with_retry(event)
        except OperationalError:
            self._platforms_with_gap.add(event.platform)
            raise

    # Platforms never resend commands and clicks, so a deadlock must not lose one.
    @retry(
        retry=retry_if_exception(is_transient_error),
        stop=stop_after_attempt(3),
        wait=wait_fixed(0.2),
        reraise=True,
    )
    def _ingest_with_retry(self, event: Event) -> None:
        ingestion.ingest_event(self._services, event)
