"""The argument and result types of `Platform.look_up_messages`."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from tuskmate.core.events import MessageDeletedEvent, MessageEvent

MIN_VISIBLE_PERIOD = timedelta(days=89)  # Slack's free plan hides messages after 90 days


@dataclass(frozen=True)
class MessageRef:
    id: str
    thread: str | None  # the root's id; None for a top-level message
    sent_at: datetime
    was_seen: bool  # the platform delivered or listed it before; False if it came only from an export


@dataclass(frozen=True)
class LookupResult:
    """The result of one API call. `events` may include messages that were not requested."""

    events: Sequence[MessageEvent | MessageDeletedEvent] = ()
    inconclusive_ids: Sequence[str] = ()  # neither returned nor proven deleted
