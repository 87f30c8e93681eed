"""The backup format, for both databases: a zip archive with one JSON Lines file per table."""

import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from pydantic_core import to_json
from sqlalchemy import Connection, Table, select

from tuskmate.storage.database import SCHEMA_VERSION, Database
from tuskmate.storage.models.base import Base
from tuskmate.storage.models.index import Embedding, Posting

FORMAT = 1
MANIFEST = "tuskmate.json"
ROW_BATCH_SIZE = 2000


def list_index_tables() -> list[str]:
    """Return the names of the search index tables, which a backup excludes and a restore rebuilds."""
    return sorted(
        table.__tablename__ for base_class in (Posting, Embedding) for table in base_class.__subclasses__()
    )


def list_backup_tables() -> list[Table]:
    """Return every table except the search index, each after the tables that it references."""
    return [table for table in Base.metadata.sorted_tables if table.name not in list_index_tables()]


@contextmanager
def open_snapshot(database: Database) -> Iterator[Connection]:
    """Yield a connection with snapshot isolation from concurrent writes."""
    with database.engine.connect() as connection:
        connection.exec_driver_sql(
            "BEGIN" if database.is_embedded else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
        )
        yield connection


def dump_table(connection: Connection, table: Table, output: IO[bytes]) -> None:
    rows = select(table).order_by(*table.primary_key).execution_options(yield_per=ROW_BATCH_SIZE)
    for batch in connection.execute(rows).partitions():
        output.write(b"".join(to_json(row._asdict()) + b"\n" for row in batch))


def write_backup(database: Database, output: IO[bytes]) -> None:
    with open_snapshot(database) as connection, zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED) as archive:
        manifest = {"format": FORMAT, "schema": SCHEMA_VERSION, "excluded_tables": list_index_tables()}
        archive.writestr(MANIFEST, json.dumps(manifest))
        for table in list_backup_tables():
            with archive.open(f"{table.name}.jsonl", "w", force_zip64=True) as member:
                dump_table(connection, table, member)


def is_backup(path: Path) -> bool:
    return zipfile.is_zipfile(path) and zipfile.Path(path, MANIFEST).exists()
