"""Remove the copies of deleted rows that SQLite's files still contain, without blocking writers for long.

`PRAGMA secure_delete` zeroes a deleted row and a freed page. It misses the copies that rebalancing a B-tree
left in a page's unallocated space. VACUUM removes those, but holds the write lock while it rewrites the whole
file. This module zeroes that space through SQLite's `sqlite_dbpage` table instead, in short transactions.
See https://sqlite.org/dbpage.html and https://sqlite.org/fileformat2.html#b_tree_pages.

Most builds of the `sqlite3` module lack that table, so `sqlean` provides it. It runs in a child process,
because two copies of SQLite in one process release each other's POSIX locks.
"""

import struct
import subprocess
import sys
import time
import zlib
from contextlib import closing
from itertools import batched
from pathlib import Path
from typing import Any

PAGES_PER_TRANSACTION = 256
MAX_PASSES = 3
MAX_CHECKPOINT_ATTEMPTS = 10
WRITE_LOCK_TIMEOUT_SECONDS = 30
CHECKPOINT_TIMEOUT_MILLISECONDS = 100  # writers are blocked while a checkpoint waits for readers
PAUSE_SECONDS = 0.05  # between transactions, so that other writers acquire the lock

_EXIT_RETRY = 75  # EX_TEMPFAIL
_FILE_HEADER_SIZE = 100
_HEADER_SIZE_BY_PAGE_TYPE = {2: 12, 5: 12, 10: 8, 13: 8}
# Overflow and freelist pages start with a page number, whose first byte is 0 or 1 below this limit.
_MAX_PAGE_COUNT = 2 << 24


def purge_database_files(database_path: Path) -> bool:
    """Return True once no row deleted before the call remains, or False if the caller must retry."""
    command = [sys.executable, "-P", "-m", __name__, str(database_path)]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if result.returncode not in (0, _EXIT_RETRY):
        last_line = result.stderr.strip().rpartition("\n")[2]
        raise OSError(f"Purging {database_path} failed with exit status {result.returncode}: {last_line}")
    return result.returncode == 0


def _run_purge(database_path: Path) -> bool:
    import sqlean

    uri = f"{database_path.absolute().as_uri()}?mode=rw"
    connection = sqlean.connect(uri, uri=True, timeout=WRITE_LOCK_TIMEOUT_SECONDS, isolation_level=None)
    with closing(connection):
        connection.execute("PRAGMA synchronous=FULL")
        if _has_unambiguous_page_types(connection):
            is_complete = any(_zero_unallocated_space(connection) for _ in range(MAX_PASSES))
        else:
            connection.execute("VACUUM")
            is_complete = True
        return _truncate_wal(connection) and is_complete


def _has_unambiguous_page_types(connection: Any) -> bool:
    """Return True if the first byte identifies B-tree pages. `auto_vacuum` adds pages that resemble them."""
    auto_vacuum, page_count = connection.execute(
        "SELECT auto_vacuum, page_count FROM pragma_auto_vacuum, pragma_page_count"
    ).fetchone()
    return not auto_vacuum and page_count < _MAX_PAGE_COUNT


def _zero_unallocated_space(connection: Any) -> bool:
    """Run one pass. Return False if a writer changed a page between the scan and the update.

    Rebalancing can renumber a page, so the bytes that the scan found may then be on another page.
    """
    checksums = {
        page_number: zlib.crc32(page)
        for page_number, page in connection.execute("SELECT pgno, data FROM sqlite_dbpage")
        if _zero_page(page_number, page) != page
    }
    is_complete = True
    for batch_index, page_numbers in enumerate(batched(checksums, PAGES_PER_TRANSACTION, strict=False)):
        time.sleep(PAUSE_SECONDS if batch_index else 0)
        connection.execute("BEGIN IMMEDIATE")
        for page_number in page_numbers:
            rows = connection.execute("SELECT data FROM sqlite_dbpage WHERE pgno = ?", [page_number])
            for (page,) in rows.fetchall():
                is_complete &= zlib.crc32(page) == checksums[page_number]
                connection.execute(
                    "UPDATE sqlite_dbpage SET data = ? WHERE pgno = ?",
                    [_zero_page(page_number, page), page_number],
                )
        connection.execute("COMMIT")
    return is_complete


def _zero_page(page_number: int, page: bytes) -> bytes:
    """Return `page` with zeros between its cell pointers and its cells, if it is a B-tree page."""
    header_offset = _FILE_HEADER_SIZE if page_number == 1 else 0
    page_type, _, cell_count, content_offset = struct.unpack_from(">BHHH", page, header_offset)
    if page_type not in _HEADER_SIZE_BY_PAGE_TYPE:
        return page
    start = header_offset + _HEADER_SIZE_BY_PAGE_TYPE[page_type] + 2 * cell_count
    end = content_offset or 65_536
    return page[:start] + bytes(end - start) + page[end:] if start < end <= len(page) else page


def _truncate_wal(connection: Any) -> bool:
    """Empty the write-ahead log, which holds earlier versions of pages. Return False if it stays in use."""
    connection.execute(f"PRAGMA busy_timeout={CHECKPOINT_TIMEOUT_MILLISECONDS}")
    for _ in range(MAX_CHECKPOINT_ATTEMPTS):
        connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()  # copies pages without the write lock
        is_busy, _, _ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        if not is_busy:
            return True
        time.sleep(4 * PAUSE_SECONDS)
    return False


if __name__ == "__main__":
    sys.exit(0 if _run_purge(Path(sys.argv[1])) else _EXIT_RETRY)
