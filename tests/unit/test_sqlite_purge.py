import random
import re
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.residual_data import read_files
from tests.servers import wait_until
from tuskmate.storage import sqlite_purge
from tuskmate.storage.sqlite_purge import purge_database_files

ROW_COUNT = 30_000


def open_connection(path, *pragmas):
    connection = sqlite3.connect(path, timeout=30, isolation_level=None)
    for pragma in (*pragmas, "journal_mode=WAL", "secure_delete=ON"):
        connection.execute(f"PRAGMA {pragma}")
    return closing(connection)


def insert_and_delete_rows(connection):
    """Insert in random order, with some overflow pages, then delete a third. Return the remaining rows."""
    generator = random.Random(1)
    rows = [
        (
            f"{generator.random()}{'live' if index % 3 else 'erased'}{index}",
            "\r" * (0 if index % 50 else 9000),
        )
        for index in range(ROW_COUNT)
    ]
    connection.execute("CREATE TABLE words (word TEXT PRIMARY KEY, padding TEXT)")
    connection.execute("BEGIN")
    connection.executemany("INSERT INTO words VALUES (?, ?)", rows)
    connection.execute("DELETE FROM words WHERE word LIKE '%erased%'")
    connection.execute("COMMIT")
    connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return sorted(row for row in rows if "live" in row[0])


def count_erased_copies(directory):
    return sum(len(re.findall(rb"erased\d", content)) for content in read_files(directory).values())


def assert_intact(connection, expected_rows):
    assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    assert connection.execute("SELECT * FROM words ORDER BY word").fetchall() == expected_rows


@pytest.mark.parametrize("pragma", ["page_size=4096", "page_size=65536", "auto_vacuum=FULL"])
def test_purge_removes_copies_that_secure_delete_leaves(tmp_path, pragma):
    path = tmp_path / "name with ?#%.db"
    with open_connection(path, pragma) as connection:
        expected_rows = insert_and_delete_rows(connection)
        assert count_erased_copies(tmp_path) > 0

        assert purge_database_files(path)

        assert count_erased_copies(tmp_path) == 0
        assert_intact(connection, expected_rows)


def test_purge_preserves_concurrent_writes(tmp_path):
    path, stop_event, inserted_rows = tmp_path / "test.db", threading.Event(), []

    def insert_rows():
        generator = random.Random(2)
        with open_connection(path) as writer:
            while not stop_event.wait(0.002):
                inserted_rows.append((f"{generator.random()}new", ""))
                writer.execute("INSERT INTO words VALUES (?, ?)", inserted_rows[-1])

    with open_connection(path) as connection, ThreadPoolExecutor() as executor:
        expected_rows = insert_and_delete_rows(connection)
        future = executor.submit(insert_rows)
        try:
            wait_until(lambda: purge_database_files(path))
        finally:
            stop_event.set()
        future.result()

        assert inserted_rows
        assert count_erased_copies(tmp_path) == 0
        assert_intact(connection, sorted(expected_rows + inserted_rows))


def test_purge_requests_retry_while_reader_holds_old_snapshot(tmp_path):
    path = tmp_path / "test.db"
    with open_connection(path) as connection, open_connection(path) as reader:
        insert_and_delete_rows(connection)
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM words").fetchall()
        assert not purge_database_files(path)

        reader.execute("COMMIT")
        assert purge_database_files(path)
        assert count_erased_copies(tmp_path) == 0


def test_purge_killed_after_first_write_loses_nothing(tmp_path):
    path = tmp_path / "test.db"
    with open_connection(path) as connection, open_connection(path) as reader:
        expected_rows = insert_and_delete_rows(connection)
        reader.execute("BEGIN")  # keeps the child process from finishing
        reader.execute("SELECT count(*) FROM words").fetchall()
        with subprocess.Popen([sys.executable, "-m", sqlite_purge.__name__, path]) as process:
            wait_until(lambda: path.with_name("test.db-wal").stat().st_size)
            process.kill()
        reader.execute("COMMIT")
        assert_intact(connection, expected_rows)

        assert purge_database_files(path)
        assert count_erased_copies(tmp_path) == 0


def test_purge_of_missing_database_raises_and_creates_no_file(tmp_path):
    with pytest.raises(OSError, match="unable to open database file"):
        purge_database_files(tmp_path / "missing.db")
    assert not read_files(tmp_path)
