"""Transaction-scoped named locks: advisory locks on PostgreSQL, the write lock on SQLite."""

from collections.abc import Iterable

from sqlalchemy import text

from tuskmate.storage.session import Session

# Assigning a transaction id makes `end_read_transaction` treat the lock as a write, as it does on SQLite.
_ADVISORY_LOCK = text("SELECT pg_advisory_xact_lock(hashtextextended(:name, 0)), pg_current_xact_id()")
_TRY_ADVISORY_LOCK = text("SELECT pg_try_advisory_xact_lock(hashtextextended(:name, 0))")
_SQLITE_WRITE_LOCK = text("DELETE FROM alembic_version WHERE false")  # any write takes the lock


def acquire_locks(session: Session, names: Iterable[str]) -> bool:
    """Flush, then wait for `names` in sorted order. Return False if the transaction already held them all.

    Acquiring a lock expires every loaded object, because the previous holder may have changed it.
    """
    session.flush()
    is_sqlite, held_names = _is_sqlite(session), _get_held_names(session)
    missing_names = ({"database"} if is_sqlite else set(names)) - held_names
    for name in sorted(missing_names):
        session.execute(_SQLITE_WRITE_LOCK if is_sqlite else _ADVISORY_LOCK, {"name": name})
        held_names.add(name)
    if missing_names:
        session.expire_all()
    return bool(missing_names)


def try_acquire_lock(session: Session, name: str) -> bool:
    """Return False if another transaction holds `name`. On SQLite, wait for the write lock instead."""
    if _is_sqlite(session):
        acquire_locks(session, [name])
        return True
    return bool(session.scalar(_TRY_ADVISORY_LOCK, {"name": name}))


def _is_sqlite(session: Session) -> bool:
    return session.get_bind().dialect.name == "sqlite"


def _get_held_names(session: Session) -> set[str]:
    transaction = session.get_transaction() or session.begin()
    if session.info.get("lock_owner") is not transaction:
        session.info.update(lock_owner=transaction, lock_names=set())
    held_names: set[str] = session.info["lock_names"]
    return held_names
