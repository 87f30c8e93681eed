from datetime import timedelta

import pytest
from sqlalchemy import select

from tuskmate.core.clock import get_utc_now
from tuskmate.jobs.payloads import RunWatchdog
from tuskmate.storage import expiring_keys
from tuskmate.storage.models.state import ExpiringKey
from workers.tasks import PERIODIC_TASKS

pytestmark = pytest.mark.both_stacks
DAY = timedelta(days=1)


def test_key_can_be_claimed_again_only_after_its_ttl(team):
    start = get_utc_now()
    with team.services.database.begin_transaction() as session:
        results = [
            expiring_keys.claim_key(session, "key", DAY, now=start + timedelta(hours=hours))
            for hours in (0, 23, 24, 47, 48)
        ]
    assert results == [True, False, True, False, True]


def test_expired_counter_is_absent_and_the_watchdog_deletes_it(team):
    watchdog = next(task for task in PERIODIC_TASKS if task.payload_type is RunWatchdog)
    with team.services.database.begin_transaction() as session:
        expiring_keys.set_counter(session, "test:expired", 7, -DAY)
        expiring_keys.set_counter(session, "test:valid", 2, DAY)
        assert expiring_keys.increment_counter(session, "test:valid", DAY, amount=3) == 5
        assert expiring_keys.get_counter(session, "test:expired", default=32) == 32
        assert expiring_keys.list_counters(session, "test:") == {"valid": 5}
        watchdog.run(team.services, session, get_utc_now())
        names = select(ExpiringKey.name).where(ExpiringKey.name.startswith("test:"))
        assert session.scalars(names).all() == ["test:valid"]
