import pytest
from sqlalchemy import inspect, update

from tuskmate.storage import locks
from tuskmate.storage.database import Database, end_read_transaction
from tuskmate.storage.models.directory import Project

pytestmark = pytest.mark.both_stacks
PROJECT_ID = 1000


@pytest.fixture
def database(stack, tmp_path):
    database = Database(stack.get("DATABASE_URL") or tmp_path / "home" / "tuskmate.db")
    with database.begin_transaction() as session:
        session.add(Project(id=PROJECT_ID, name="original"))
    yield database
    database.engine.dispose()


def test_end_read_transaction_releases_connection_and_keeps_loaded_objects(database):
    with database.session_factory() as session:
        project = session.get_one(Project, PROJECT_ID)
        assert database.engine.pool.checkedout() == 1
        end_read_transaction(session)
        assert (project.name, inspect(project).persistent) == ("original", True)
        assert database.engine.pool.checkedout() == 0


def test_end_read_transaction_after_write_or_lock_raises_and_commits_nothing(database):
    for write in (
        lambda session: session.execute(update(Project).filter_by(id=PROJECT_ID).values(name="changed")),
        lambda session: setattr(session.get_one(Project, PROJECT_ID), "name", "changed"),
        lambda session: locks.acquire_locks(session, ["name"]),
    ):
        with database.session_factory() as session:
            write(session)
            with pytest.raises(RuntimeError, match="uncommitted writes"):
                end_read_transaction(session)
    with database.begin_transaction() as session:
        assert session.get_one(Project, PROJECT_ID).name == "original"
