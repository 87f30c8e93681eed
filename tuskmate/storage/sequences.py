"""Sequential keys such as "D-12". Rows with a key are never deleted, so the table is the only state."""

from itertools import count

from sqlalchemy import exists, select

from tuskmate.storage import locks
from tuskmate.storage.models.problems import Problem
from tuskmate.storage.models.records import Record
from tuskmate.storage.session import Session


def allocate_key(session: Session, orm_model: type[Record | Problem], letter: str) -> str:
    """Reserve the next unused key that starts with `letter`, until the transaction ends.

    A key that another transaction has reserved is skipped, so neither transaction waits on PostgreSQL.
    """
    keys = select(orm_model.key).where(orm_model.key.startswith(f"{letter}-"))
    latest_key = session.scalar(keys.order_by(orm_model.id.desc()).limit(1)) or f"{letter}-0"
    candidates = (f"{letter}-{number}" for number in count(int(latest_key.partition("-")[2]) + 1))
    # The lookup follows the lock, because the previous holder may have committed that key.
    return next(
        key
        for key in candidates
        if locks.try_acquire_lock(session, f"key:{key}")
        and not session.scalar(select(exists().where(orm_model.key == key)))
    )
