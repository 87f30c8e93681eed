"""A channel's daily digest: its setting, content and schedule."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, time, timedelta, tzinfo

from sqlalchemy import or_, select

from tuskmate.core.clock import subtract_elapsed_time
from tuskmate.core.errors import PermissionDeniedError
from tuskmate.core.settings import Settings
from tuskmate.memory import access
from tuskmate.memory.access import Principal
from tuskmate.memory.directory import get_channel_timezone
from tuskmate.memory.records import queries
from tuskmate.memory.summaries import changes, window
from tuskmate.memory.summaries.window import MessageFilter
from tuskmate.storage import expiring_keys
from tuskmate.storage.models.directory import Channel
from tuskmate.storage.models.records import LEDGER_KINDS, Kind, Record, Status
from tuskmate.storage.session import Session

SEND_TIME, SEND_DEADLINE = time(9), time(11)  # in the channel's time zone
DEFAULT_PERIOD = timedelta(days=1)
MAX_PERIOD = timedelta(days=7)
CLAIM_TTL = timedelta(days=2)
_CLAIM_PREFIX = "digest:"


@dataclass(frozen=True)
class Digest:
    changed_decisions: Sequence[Record]
    overdue_tasks: Sequence[Record]
    proposals: Sequence[Record]


def enable_digest(session: Session, principal: Principal, settings: Settings) -> tzinfo:
    """Enable the audience's digest, and return the time zone of its `SEND_TIME`. Requires admin rights."""
    channel = principal.get_audience()
    access.require_admin_rights(session, principal, channel)
    channel.digest = True
    return get_channel_timezone(session, settings, channel)


def disable_digest(session: Session, principal: Principal) -> None:
    channel = principal.get_audience()
    access.require_admin_rights(session, principal, channel)
    channel.digest = False


def get_digest(
    session: Session, principal: Principal, now: datetime, *, since: datetime | None = None
) -> Digest:
    """Return the audience's digest. `since` defaults to `DEFAULT_PERIOD` before `now`."""
    scope = principal.scope
    message_filter = MessageFilter(scope.channel_ids, since or subtract_elapsed_time(now, DEFAULT_PERIOD))
    in_channel = Record.channel_id.in_(window.get_default_channel_ids(principal))
    decisions = changes.list_changed_records(session, scope, message_filter, kinds=[Kind.DECISION])
    return Digest(
        changed_decisions=[decision for decision in decisions if decision.status != Status.PROPOSED],
        overdue_tasks=changes.list_overdue_tasks(session, scope, now.date()),
        proposals=queries.list_records(
            session, scope, in_channel, kinds=LEDGER_KINDS, statuses=[Status.PROPOSED]
        ),
    )


def list_due_channels(session: Session, settings: Settings, now: datetime) -> list[Channel]:
    """Return the channels whose digest is due at `now` and has not been claimed."""
    claims = expiring_keys.list_counters(session, _CLAIM_PREFIX)

    def is_due(channel: Channel) -> bool:
        local_now = now.astimezone(get_channel_timezone(session, settings, channel))
        return (
            SEND_TIME <= local_now.time() < SEND_DEADLINE and _format_claim(channel, local_now) not in claims
        )

    is_reachable = or_(Channel.joined, Channel.direct_user_id.is_not(None))
    channels = session.scalars(select(Channel).where(Channel.digest, ~Channel.paused, is_reachable)).all()
    return list(filter(is_due, channels))


def claim_digest(session: Session, principal: Principal, local_now: datetime) -> Digest | None:
    """Return the scheduled digest once per day, or None if it was claimed or there was no activity.

    It covers the time since the previous one, so a missed day loses nothing. Requires a background principal.
    """
    if principal.person:
        raise PermissionDeniedError
    channel = principal.get_audience()
    if not expiring_keys.claim_key(session, _CLAIM_PREFIX + _format_claim(channel, local_now), CLAIM_TTL):
        return None
    since = subtract_elapsed_time(local_now, DEFAULT_PERIOD)
    if channel.digest_covered_until:
        since = max(channel.digest_covered_until, subtract_elapsed_time(local_now, MAX_PERIOD))
    channel.digest_covered_until = local_now
    digest = get_digest(session, principal, local_now, since=since)
    message_filter = MessageFilter(window.get_default_channel_ids(principal), since)
    is_active = digest.changed_decisions or window.get_last_message_time(session, principal, message_filter)
    return digest if is_active else None


def _format_claim(channel: Channel, local_now: datetime) -> str:
    return f"{channel.id}:{local_now:%F}"
