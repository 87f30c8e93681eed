"""Counters and idempotency keys with a TTL. State that must outlive any TTL belongs in a column.

An expired key counts as absent. A key's name holds ids and dates, never a user's text.
"""

from datetime import datetime, timedelta

from sqlalchemy import case, delete, select

from tuskmate.core.clock import get_utc_now
from tuskmate.storage.database import build_upsert
from tuskmate.storage.models.state import ExpiringKey
from tuskmate.storage.session import Session


def increment_counter(
    session: Session, name: str, ttl: timedelta, *, amount: int = 1, now: datetime | None = None
) -> int:
    """Return the new count. `ttl` runs from the first increment. The row is locked until the commit."""
    now = now or get_utc_now()
    insert = build_upsert(session, ExpiringKey).values(name=name, count=amount, expires_at=now + ttl)
    is_expired = ExpiringKey.expires_at <= now
    new_values = {
        "count": case((is_expired, 0), else_=ExpiringKey.count) + amount,
        "expires_at": case((is_expired, insert.excluded.expires_at), else_=ExpiringKey.expires_at),
    }
    upsert = insert.on_conflict_do_update(index_elements=["name"], set_=new_values)
    return session.scalars(upsert.returning(ExpiringKey.count)).one()


def claim_key(session: Session, name: str, ttl: timedelta, *, now: datetime | None = None) -> bool:
    """Return True for exactly one committed transaction within `ttl`, in any process."""
    return increment_counter(session, name, ttl, now=now) == 1


def set_counter(session: Session, name: str, count: int, ttl: timedelta) -> None:
    values = {"count": count, "expires_at": get_utc_now() + ttl}
    insert = build_upsert(session, ExpiringKey).values(name=name, **values)
    session.execute(insert.on_conflict_do_update(index_elements=["name"], set_=values))


def get_counter(session: Session, name: str, default: int = 0) -> int:
    is_valid = ExpiringKey.expires_at > get_utc_now()
    count = session.scalar(select(ExpiringKey.count).where(ExpiringKey.name == name, is_valid))
    return default if count is None else count


def list_counters(session: Session, prefix: str) -> dict[str, int]:
    """Return the counts of the keys that start with `prefix`, by the rest of the name."""
    counters = select(ExpiringKey.name, ExpiringKey.count).where(
        ExpiringKey.name.startswith(prefix, autoescape=True), ExpiringKey.expires_at > get_utc_now()
    )
    return {name.removeprefix(prefix): count for name, count in session.execute(counters)}


def delete_expired_keys(session: Session, now: datetime) -> None:
    session.execute(delete(ExpiringKey).where(ExpiringKey.expires_at <= now))
