"""Evidence of channel membership other than the member list: join events, leave events and messages."""

from datetime import datetime

from sqlalchemy import delete

from tuskmate.core.clock import get_utc_now
from tuskmate.storage.database import build_upsert
from tuskmate.storage.models.directory import Channel, MembershipObservation, Person
from tuskmate.storage.session import Session


def record_observation(
    session: Session, channel: Channel, *people: Person, is_member: bool, observed_at: datetime
) -> None:
    """Keep the observation with the latest `observed_at`, in any arrival order. A departure wins a tie."""
    values = {"is_member": is_member, "observed_at": min(observed_at, get_utc_now())}
    stored_at = MembershipObservation.observed_at
    is_newer = stored_at < values["observed_at"] if is_member else stored_at <= values["observed_at"]
    statement = build_upsert(session, MembershipObservation).on_conflict_do_update(
        index_elements=["channel_id", "person_id"], set_=values, where=is_newer
    )
    if rows := [{"channel_id": channel.id, "person_id": person.id, **values} for person in people]:
        session.execute(statement, rows)


def expire_observations(session: Session, channel: Channel, *, before: datetime) -> None:
    """Delete evidence of membership older than `before`, when a later leave event may have been missed."""
    session.execute(
        delete(MembershipObservation)
        .filter_by(channel_id=channel.id, is_member=True)
        .where(MembershipObservation.observed_at < before)
    )
