from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from pydantic import ValidationError
from sqlalchemy import select, update

from tuskmate.core.clock import get_utc_now
from tuskmate.jobs import job_queries, job_queue
from tuskmate.jobs.payloads import (
    PAYLOAD_TYPES,
    DeliverPost,
    HandleAction,
    IndexMessages,
    PurgeErasedData,
    RunListener,
)
from tuskmate.storage.database import Database
from tuskmate.storage.models.jobs import Job
from workers.tasks import JOB_HANDLERS

pytestmark = pytest.mark.both_stacks


@pytest.fixture
def database(stack, tmp_path):
    database = Database(stack.get("DATABASE_URL") or tmp_path / "home" / "tuskmate.db")
    yield database
    database.engine.dispose()


def run_in_transaction(database, function, *arguments, **options):
    with database.begin_transaction() as session:
        return function(session, *arguments, **options)


def enqueue_job(database, payload, **options):
    return run_in_transaction(database, job_queue.enqueue_job, payload, **options).id


def lease_job(database, job_id, *platforms):
    return run_in_transaction(database, job_queue.lease_job, job_id, platforms=platforms)


def update_all_jobs(database, **values):
    with database.begin_transaction() as session:
        session.execute(update(Job).values(**values))


def list_job_ids(database):
    with database.begin_transaction() as session:
        return session.scalars(select(Job.id).order_by(Job.id)).all()


def list_runnable_ids(database, *platforms):
    return [job.id for job in run_in_transaction(database, job_queue.list_runnable_jobs, platforms=platforms)]


def test_every_payload_type_has_a_handler():
    assert set(JOB_HANDLERS) == set(PAYLOAD_TYPES.values())


def test_leased_job_has_the_enqueued_payload(database):
    payload = HandleAction(button_id="b1", person_id=1, clicked_at=get_utc_now(), text="{task} 周二")
    assert lease_job(database, enqueue_job(database, payload)).payload == payload


def test_invalid_payload_raises_after_the_lease_commits(database):
    job_id = enqueue_job(database, DeliverPost(post_id=1))
    update_all_jobs(database, payload={"post": 1})
    job = lease_job(database, job_id)
    with pytest.raises(ValidationError, match="post_id"):
        _ = job.payload


def test_job_inherits_the_correlation_id_of_its_session(database):
    with database.begin_transaction() as session:
        session.correlation_id = "command"
        with job_queue.use_correlation_id(session, "chat", interactive=True):
            inner_job = job_queue.enqueue_job(session, IndexMessages())
        outer_job = job_queue.enqueue_job(session, IndexMessages())
    assert (inner_job.correlation_id, inner_job.interactive) == ("chat", True)
    assert (outer_job.correlation_id, outer_job.interactive) == ("command", False)


def test_purges_in_one_transaction_share_one_job(database):
    with database.begin_transaction() as session:
        job_queue.enqueue_purge(session, cache_keys=["posts:1"], message_ids=[1])
        job_queue.enqueue_purge(session, message_ids=[2])
    (job_id,) = list_job_ids(database)
    assert lease_job(database, job_id).payload == PurgeErasedData(cache_keys=["posts:1"], message_ids=[1, 2])


def test_ordered_jobs_keep_their_order_across_a_retry(database):
    first_id, second_id = (
        enqueue_job(database, DeliverPost(post_id=post_id), ordering_key="thread") for post_id in (1, 2)
    )
    slack_id = enqueue_job(database, DeliverPost(post_id=3), ordering_key="other thread", platform="slack")
    assert list_runnable_ids(database) == [first_id]
    assert list_runnable_ids(database, "slack") == [first_id, slack_id]

    run_in_transaction(database, job_queue.fail_job, lease_job(database, first_id), "ValueError")
    assert list_runnable_ids(database) == []
    assert lease_job(database, second_id) is None


def test_only_one_of_concurrent_workers_leases_a_job(database):
    job_id = enqueue_job(database, DeliverPost(post_id=1))
    with ThreadPoolExecutor(8) as pool:
        leases = list(pool.map(lambda _: lease_job(database, job_id), range(8)))
    assert len([lease for lease in leases if lease]) == 1


def test_worker_with_an_expired_lease_commits_nothing(database):
    expired_lease = lease_job(database, enqueue_job(database, IndexMessages()))
    update_all_jobs(database, due_at=get_utc_now() - timedelta(seconds=1))
    run_in_transaction(database, job_queue.reclaim_expired_jobs)
    current_lease = lease_job(database, expired_lease.id)

    def reply_and_finish(session, job):
        delivery = job_queue.enqueue_job(session, DeliverPost(post_id=1))
        session.flush()
        job_queue.finish_job(session, job)
        return delivery.id

    with pytest.raises(job_queue.LeaseLostError):
        run_in_transaction(database, reply_and_finish, expired_lease)
    delivery_id = run_in_transaction(database, reply_and_finish, current_lease)
    assert list_job_ids(database) == [delivery_id]


def test_job_is_kept_as_failed_and_releases_its_ordering_key_after_max_failures(database):
    failing_id, next_id = (enqueue_job(database, DeliverPost(post_id=post_id)) for post_id in (1, 2))
    for _ in range(job_queue.MAX_FAILURES):
        update_all_jobs(database, due_at=get_utc_now())
        run_in_transaction(database, job_queue.fail_job, lease_job(database, failing_id), "ValueError")
    failed_jobs = run_in_transaction(database, job_queries.list_failed_jobs)
    assert [(job.id, job.error) for job in failed_jobs] == [(failing_id, "ValueError")]
    assert list_runnable_ids(database) == [next_id]


def test_due_duplicates_with_empty_payloads_run_once(database):
    first_id, *_ = (enqueue_job(database, PurgeErasedData()) for _ in range(5))
    delayed_id = enqueue_job(database, PurgeErasedData(), delay=timedelta(minutes=1))
    parameterized_id = enqueue_job(database, PurgeErasedData(message_ids=[1]))
    run_in_transaction(database, job_queue.finish_job, lease_job(database, first_id))
    assert list_job_ids(database) == [delayed_id, parameterized_id]


def test_job_for_another_platform_is_not_leased_or_awaited_and_blocks_no_ordering_key(database):
    slack_id = enqueue_job(database, RunListener(message_id=1, listener_name="problems"), platform="slack")
    terminal_id = enqueue_job(
        database, RunListener(message_id=2, listener_name="problems"), platform="terminal"
    )
    update_all_jobs(database, correlation_id="chat")
    assert lease_job(database, slack_id, "terminal") is None

    lease_job(database, slack_id, "slack")
    run_in_transaction(database, job_queue.reclaim_expired_jobs)
    assert list_runnable_ids(database, "terminal") == []
    run_in_transaction(database, job_queue.reclaim_expired_jobs, include_unexpired=True)
    run_in_transaction(database, job_queue.finish_job, lease_job(database, terminal_id, "terminal"))
    assert not run_in_transaction(database, job_queue.has_unfinished_jobs, "chat", platforms=["terminal"])
    assert run_in_transaction(database, job_queue.has_unfinished_jobs, "chat", platforms=["slack"])
