"""Jobs of schema revision 0006 that the format 1 fixture lacks."""

from sqlalchemy import MetaData, Table, create_engine, select

from tuskmate.core.clock import get_utc_now
from tuskmate.jobs import payloads
from tuskmate.storage.database import upgrade_schema
from tuskmate.storage.models.jobs import Job

STARTED_AT = "2027-01-08T09:00:00+00:00"
# The stored task, ordering key and payload, then the expected ordering key and payload.
CASES = [
    (
        ("compare_saved_record", "slow:out:1:read", {"record": 2, "post": 3}),
        ("slow:outbox:1:read", payloads.CompareSavedRecord(record_id=2, post_id=3)),
    ),
    (
        (
            "click",
            "slow:turn:1:",
            {"button": "b", "person": 2, "thread": None, "post": "m1", "at": STARTED_AT},
        ),
        (
            "slow:conversation:1:",
            payloads.HandleAction(button_id="b", person_id=2, external_post_id="m1", clicked_at=STARTED_AT),
        ),
    ),
    (("scrub", "purge database files", {}), ("purge_database_files", payloads.PurgeDatabaseFiles())),
    (("scrub", "read", {"cached": ["posts:1"]}), ("index", payloads.PurgeErasedData(cache_keys=["posts:1"]))),
    (("reindex", "slow:read", {}), ("slow:index", payloads.RebuildIndex())),
    (
        ("move_vectors", "read", {"channel": 1, "messages": [2]}),
        ("index", payloads.MoveVectors(old_channel_id=1, message_ids=[2])),
    ),
    (
        (
            "resume_thread_fetch",
            "thread:slack",
            {"channel": 1, "root": "r", "cursor": "c", "started_at": STARTED_AT},
        ),
        (
            "resume_thread_fetch:slack",
            payloads.ResumeThreadFetch(channel_id=1, thread="r", cursor="c", started_at=STARTED_AT),
        ),
    ),
    (
        ("authorize_consent", "authorize_consent:1", {"channel": 1}),
        ("authorize_consent:1", payloads.AuthorizeConsent(channel_id=1)),
    ),
    (
        ("finalize_consent", "finalize_consent", {"command": 1}),
        ("finalize_consent", payloads.FinalizeConsent(command_id=1)),
    ),
]


def test_migration_converts_failed_and_slow_queue_jobs():
    now = get_utc_now().replace(tzinfo=None)
    defaults = {
        "ordered": False,
        "state": "failed",
        "attempts": 6,
        "failures": 6,
        "created_at": now,
        "due_at": now,
    }
    engine = create_engine("sqlite://")
    with engine.begin() as connection:
        upgrade_schema(connection, "0006")
        table = Table("jobs", MetaData(), autoload_with=connection)
        for (task, ordering_key, payload), _ in CASES:
            connection.execute(
                table.insert().values(task=task, lane=ordering_key, payload=payload, **defaults)
            )
        upgrade_schema(connection, "head")
        jobs = connection.execute(select(Job).filter_by(state="failed").order_by(Job.id)).all()
    engine.dispose()
    converted_jobs = [
        (job.ordering_key, payloads.PAYLOAD_TYPES[job.task].model_validate(job.payload)) for job in jobs
    ]
    assert converted_jobs == [expected for _, expected in CASES]
