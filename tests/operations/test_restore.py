"""Restore is atomic across migrations, and its indexing resumes after an interruption."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest
from sqlalchemy import text

from tests.formats.test_format_1 import BACKUP as FORMAT_1_BACKUP
from tests.processes import start_process
from tests.servers import find_program, wait_until
from tuskmate.jobs.payloads import RunWatchdog
from tuskmate.memory.operations.restore import restore_backup
from tuskmate.storage import database as database_module
from tuskmate.storage.database import SCHEMA_VERSION, Database

MESSAGE = "首页的新设计稿已经放到共享盘了"
QUERY = "new homepage design draft"  # shares no term with MESSAGE, so only its vector matches
EMBEDDED_STACK = {"DATABASE_URL": None, "REDIS_URL": None, "CHROMA_URL": None}
LATER_MIGRATION = """
import sqlalchemy as sa
from alembic import op

revision, down_revision = "9999", "{down_revision}"

def upgrade():
    with op.batch_alter_table("people") as table:  # on SQLite, copies and drops the referenced table
        table.alter_column("zone", new_column_name="renamed_zone")
    op.create_table("person_names", sa.Column("name", sa.Text))
    op.execute("INSERT INTO person_names SELECT name FROM people")
    op.execute("{last_statement}")
"""


@pytest.fixture
def database(variables):
    database = Database(variables.get("DATABASE_URL") or Path(variables["TUSKMATE_HOME"], "tuskmate.db"))
    yield database
    database.engine.dispose()


@pytest.fixture
def backup_path(command, tmp_path, embedder):
    """The backup of another installation, which holds MESSAGE and no queued job."""
    source = {"TUSKMATE_HOME": str(tmp_path / "source"), "TUSKMATE_READER_MODEL": "off", **EMBEDDED_STACK}
    command("chat", "--json", stdin=json.dumps({"channel": "dev", "user": "mia", "text": MESSAGE}), **source)
    command("backup", "backup.zip", **source)
    return tmp_path / "backup.zip"


def get_index_lag(command):
    return json.loads(command("status", "--json").stdout)["index_lag"]


def query_values(database, statement):
    with database.engine.connect() as connection:
        return connection.scalars(text(statement)).all()


def add_later_migration(monkeypatch, last_statement):
    directory = Path(shutil.copytree(str(database_module.MIGRATIONS_DIRECTORY), "migrations")).resolve()
    source = LATER_MIGRATION.format(down_revision=SCHEMA_VERSION, last_statement=last_statement)
    (directory / "versions" / "9999_later.py").write_text(source)
    monkeypatch.setattr(database_module, "MIGRATIONS_DIRECTORY", directory)


@pytest.mark.both_stacks
def test_later_migrations_run_on_the_restored_rows(database, monkeypatch):
    with database.engine.begin() as connection:
        connection.execute(text("CREATE TABLE other_application AS SELECT 7 AS number"))
    add_later_migration(monkeypatch, "SELECT 1")
    restore_backup(database, FORMAT_1_BACKUP)
    assert database.get_schema_version() == "9999"
    assert "mia" in query_values(database, "SELECT name FROM person_names")
    assert query_values(database, "SELECT renamed_zone FROM people")
    assert query_values(database, "SELECT number FROM other_application") == [7]
    if database.is_embedded:
        assert query_values(database, "PRAGMA foreign_keys") == [1]


@pytest.mark.both_stacks
def test_failed_migration_rolls_back_the_whole_restore(database, monkeypatch):
    add_later_migration(monkeypatch, "SELECT * FROM missing_table")
    with pytest.raises(Exception, match="missing_table"):
        restore_backup(database, FORMAT_1_BACKUP)
    assert database.get_schema_version() == SCHEMA_VERSION
    assert query_values(database, "SELECT zone FROM people") == []


@pytest.mark.both_stacks
def test_inconsistent_backup_changes_nothing(command, database):
    with zipfile.ZipFile(FORMAT_1_BACKUP) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    for changes, expected_error in [
        ({"buttons.jsonl": None}, "not a whole"),
        ({"unknown.jsonl": b"{}\n"}, "not a whole"),
        ({"projects.jsonl": b'{"id": 1, "name": "a", "unknown": 1}\n'}, "not a whole"),
        ({"tuskmate.json": b'{"format": 1, "schema": "0000"}'}, "not a whole"),
        ({"tuskmate.json": b'{"format": 1, "schema": "9999"}'}, "newer Tuskmate"),
        ({"projects.jsonl": b""}, "missing row" if database.is_embedded else "foreign key"),
    ]:
        with zipfile.ZipFile("invalid.zip", "w") as archive:
            for name, content in (members | changes).items():
                if content is not None:
                    archive.writestr(name, content)
        assert expected_error in command("restore", "invalid.zip", check=False).stderr
        assert database.get_schema_version() == SCHEMA_VERSION
        assert query_values(database, "SELECT name FROM channels") == []


def test_restore_killed_while_indexing_is_resumed_by_the_same_file(
    command, variables, database, backup_path, fake_llm, tmp_path
):
    variables |= {"TUSKMATE_EMBEDDING_URL": fake_llm.url, "TUSKMATE_EMBEDDING_MODEL": "fake"}
    fake_llm.inject_fault("timeout")
    with start_process(
        find_program("tuskmate"), "restore", backup_path, variables=variables, log_path=tmp_path / "log"
    ):
        wait_until(lambda: "vectors follow" in (tmp_path / "log").read_text())
        wait_until(lambda: query_values(database, "SELECT id FROM jobs WHERE state = 'running'"))
    fake_llm.clear_fault()
    assert get_index_lag(command) == 1

    assert "never overwrites" in command("restore", FORMAT_1_BACKUP, check=False).stderr
    assert "Resuming" in command("restore", backup_path).stderr
    assert get_index_lag(command) == 0
    assert "never overwrites" in command("restore", backup_path, check=False).stderr


@pytest.mark.both_stacks
def test_search_completes_the_indexing_before_it_answers(command, database, backup_path):
    restore_backup(database, backup_path)
    result = command("search", QUERY)
    assert MESSAGE in result.stdout
    assert "keyword only" not in result.stderr
    assert command("search", QUERY).stderr == ""
    assert "Restored" in command("restore", backup_path).stdout


@pytest.mark.parametrize("process", ["chat", "bot"])
def test_other_processes_complete_the_indexing(process, command, database, backup_path, installation):
    restore_backup(database, backup_path)
    assert get_index_lag(command) == 1
    if process == "bot":
        installation.start("slack")
    else:
        command("chat", "--json")
    assert get_index_lag(command) == 0


def test_answer_reports_missing_vectors_only_within_its_access_scope(team, monkeypatch):
    team.send_message("mia", "The invoices come out of the Heron service")
    team.set_channel("leads", private=True)
    team.send_message("lead", "The invoices for Lisbon are late", channel="leads")
    with team.services.database.begin_transaction() as session:
        message_id = "(SELECT id FROM messages WHERE text LIKE '%Lisbon%')"
        session.execute(text(f"DELETE FROM message_embeddings WHERE item_id = {message_id}"))
        session.execute(text(f"UPDATE messages SET embedded_with = NULL WHERE id = {message_id}"))
    monkeypatch.setattr("workers.tasks.count_unembedded_items", lambda *_: 0)
    with monkeypatch.context() as patch:
        patch.setattr("workers.tasks.embed_pending_items", lambda *_, **__: [])  # indexing is behind
        assert "keyword only" not in team.mention_bot("mia", "where do invoices come from?").text
        assert "keyword only" in team.mention_bot("lead", "which invoices are late?", channel="leads").text
    team.run_periodic_task(RunWatchdog)
    assert (
        "keyword only" not in team.mention_bot("lead", "are the Lisbon invoices late?", channel="leads").text
    )
