"""Use cases that set a channel's retention period, and the periodic task that enforces it."""

from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, and_, func, select

from tuskmate.core.errors import CommandError
from tuskmate.memory import access
from tuskmate.memory.erasure import bulk_deletion, forward_removal
from tuskmate.services import Services
from tuskmate.storage.models.directory import Channel
from tuskmate.storage.models.forwards import ForwardLink
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.records import Record
from tuskmate.storage.session import CommitPoints, Session

MAX_DAYS = 36_500


def preview_retention(
    session: Session, principal: access.Principal, channel: Channel, days: int, *, now: datetime
) -> int:
    """Return the number of messages that a period of `days` would erase at `now`."""
    _validate_change(session, principal, channel, days)
    is_expired = _build_age_filter(channel, now - timedelta(days=days))
    return session.scalars(select(func.count()).where(is_expired)).one()


def set_retention(session: Session, principal: access.Principal, channel: Channel, days: int | None) -> None:
    """Set the retention period of `channel`. If `days` is None, messages do not expire."""
    _validate_change(session, principal, channel, days)
    channel.retention_days = days


def apply_retention(services: Services, session: Session, now: datetime) -> CommitPoints:
    """Erase expired messages. Confirmed records are preserved, with their quotes."""
    is_confirmed = Record.confirmed_by_id.is_not(None)
    for channel in session.scalars(select(Channel).where(Channel.retention_days.is_not(None))).all():
        cutoff = now - timedelta(days=channel.retention_days or 0)
        bulk_deletion.advance_cutoff(channel, cutoff)
        yield
        yield from bulk_deletion.erase_matching_messages(
            session, _build_age_filter(channel, cutoff), preserved_records=is_confirmed
        )
        is_expired = forward_removal.match_origin(channel) & (ForwardLink.original_sent_at <= cutoff)
        forward_removal.remove_forwards(session, is_expired, preserved_records=is_confirmed)


def _validate_change(
    session: Session, principal: access.Principal, channel: Channel, days: int | None
) -> None:
    access.require_admin_rights(session, principal, channel)
    if days is not None and not 1 <= days <= MAX_DAYS:
        raise CommandError("privacy.retention_range", max_days=MAX_DAYS)


def _build_age_filter(channel: Channel, cutoff: datetime) -> ColumnElement[bool]:
    return and_(Message.channel_id == channel.id, Message.sent_at <= cutoff, ~Message.erased)
