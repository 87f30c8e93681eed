"""Load a backup into the schema revision that wrote it, then run the later migrations, in one transaction."""

import hashlib
import io
import json
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import batched
from pathlib import Path
from typing import IO, Any

from pydantic import AwareDatetime, BaseModel, Field, TypeAdapter
from sqlalchemy import (
    JSON,
    Column,
    Connection,
    DateTime,
    MetaData,
    Table,
    bindparam,
    delete,
    func,
    inspect,
    select,
    update,
)

from tuskmate.core.errors import OperatorError
from tuskmate.jobs import job_queue
from tuskmate.jobs.payloads import RebuildIndex
from tuskmate.memory.search import index_terms
from tuskmate.storage.backup import FORMAT, MANIFEST, ROW_BATCH_SIZE
from tuskmate.storage.database import SCHEMA_REVISIONS, SCHEMA_VERSION, Database, upgrade_schema
from tuskmate.storage.models.base import Base
from tuskmate.storage.models.directory import Channel
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.records import Record
from tuskmate.storage.models.state import RestoreProgress
from tuskmate.storage.session import Session

MAX_MANIFEST_BYTES = 2**16
MAX_ROW_BYTES = 16 * 2**20
INDEXING_CORRELATION_ID = "indexing"  # the `correlation_id` of the jobs that rebuild vectors
_VERSION_TABLE = "alembic_version"
_AWARE_DATETIME: TypeAdapter[datetime] = TypeAdapter(AwareDatetime)


class _Manifest(BaseModel):
    format: int
    revision: str = Field(alias="schema")
    # The default is for manifests without this field, all of which are of revision 0001.
    excluded_tables: set[str] = {
        "message_embeddings",
        "message_postings",
        "record_embeddings",
        "record_postings",
    }


def restore_backup(database: Database, path: Path) -> None:
    """Restore `path` into `database`, which must be empty and at the newest revision.

    The job that rebuilds the vectors commits with the rows, so any worker can complete the indexing.
    """
    digest = _compute_digest(path)
    with _report_invalid_backup(path):
        archive = zipfile.ZipFile(path)
    with archive, database.begin_schema_change() as connection:
        with _report_invalid_backup(path):
            manifest = _read_manifest(archive)
        _drop_empty_schema(connection)
        tables = _create_schema(connection, manifest.revision)
        with _report_invalid_backup(path):
            _load_tables(
                connection, [table for table in tables if table.name not in manifest.excluded_tables], archive
            )
        upgrade_schema(connection, "head")
        with Session(connection) as session:
            _rebuild_keyword_index(session)
            session.correlation_id = INDEXING_CORRELATION_ID
            job_queue.enqueue_job(session, RebuildIndex())
            record_restore_complete(session)  # the backup may contain an earlier restore's row
            session.add(RestoreProgress(sha256=digest))
            session.flush()


def is_interrupted_restore(session: Session, path: Path) -> bool:
    """Return True if `path` was loaded into this database by a `tuskmate restore` that did not complete."""
    digest = session.scalar(select(RestoreProgress.sha256))
    return digest is not None and digest == _compute_digest(path)


def is_indexing_pending(session: Session) -> bool:
    """Return True if no command has yet seen the last restore's vectors complete."""
    return session.scalar(select(RestoreProgress.is_indexed)) is False


def record_indexing_complete(session: Session) -> None:
    if is_indexing_pending(session):
        session.execute(update(RestoreProgress).values(is_indexed=True))


def record_restore_complete(session: Session) -> None:
    session.execute(delete(RestoreProgress))


def _compute_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def _report_invalid_backup(path: Path) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError) as error:
        raise OperatorError(
            f"{path} is not a whole Tuskmate backup ({type(error).__name__}). Nothing was restored."
        ) from None


def _read_manifest(archive: zipfile.ZipFile) -> _Manifest:
    with archive.open(MANIFEST) as member:
        fields = json.loads(member.read(MAX_MANIFEST_BYTES))
    if fields["format"] > FORMAT or fields["schema"] > SCHEMA_VERSION:
        raise OperatorError("This backup is from a newer Tuskmate. Upgrade Tuskmate, then restore it.")
    if fields["schema"] not in SCHEMA_REVISIONS:
        raise ValueError("the manifest names an unknown schema revision")
    return _Manifest.model_validate(fields)


def _drop_empty_schema(connection: Connection) -> None:
    """Drop Tuskmate's tables, unless a channel exists. Other applications' tables are not affected."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql(f"LOCK TABLE {Channel.__tablename__}")  # no insert between check and drop
    if connection.scalar(select(select(Channel.id).exists())):
        raise OperatorError(
            "This database already holds data, and restore never overwrites. Use an empty one."
        )
    Base.metadata.drop_all(connection)
    Table(_VERSION_TABLE, MetaData()).drop(connection)


def _create_schema(connection: Connection, revision: str) -> list[Table]:
    """Migrate to `revision` and return its reflected tables, each after the tables that it references."""
    unrelated_tables = {_VERSION_TABLE, *inspect(connection).get_table_names()}
    upgrade_schema(connection, revision)
    metadata = MetaData()
    metadata.reflect(connection, only=lambda name, _: name not in unrelated_tables)
    return metadata.sorted_tables


def _load_tables(connection: Connection, tables: list[Table], archive: zipfile.ZipFile) -> None:
    tables_by_member = {f"{table.name}.jsonl": table for table in tables}
    if {name for name in archive.namelist() if name.endswith(".jsonl")} != tables_by_member.keys():
        raise ValueError("the archive's members differ from the tables of its schema revision")
    for name, table in tables_by_member.items():
        with archive.open(name) as member:
            _load_table(connection, table, member)


def _load_table(connection: Connection, table: Table, member: IO[bytes]) -> None:
    # A row may reference a later row of the same table, so those columns are set after all inserts.
    self_references = [key.parent.name for key in table.foreign_keys if key.column.table is table]
    primary_key = {f"row_{column.name}": column for column in table.primary_key}
    deferred_updates: list[dict[str, Any]] = []
    for rows in batched(_read_rows(table, member), ROW_BATCH_SIZE, strict=False):
        for row in rows:
            if any(row[name] is not None for name in self_references):
                key_values = {parameter: row[column.name] for parameter, column in primary_key.items()}
                deferred_updates.append(key_values | {name: row[name] for name in self_references})
                row.update(dict.fromkeys(self_references))
        connection.execute(table.insert(), rows)
    if deferred_updates:
        conditions = [column == bindparam(parameter) for parameter, column in primary_key.items()]
        connection.execute(update(table).where(*conditions), deferred_updates)
    if connection.dialect.name == "postgresql" and (serial := table.autoincrement_column) is not None:
        sequence = func.pg_get_serial_sequence(table.name, serial.name)
        connection.execute(select(func.setval(sequence, func.max(serial))))


def _read_rows(table: Table, member: IO[bytes]) -> Iterator[dict[str, Any]]:
    parsers = {column.name: _get_value_parser(column) for column in table.columns}
    lines = io.BufferedReader(member)  # type: ignore[type-var]
    while line := lines.readline(MAX_ROW_BYTES):
        row = json.loads(line)
        if not isinstance(row, dict) or row.keys() != parsers.keys():
            raise ValueError(f"a row's fields differ from the columns of table {table.name}")
        yield {name: None if value is None else parsers[name](value) for name, value in row.items()}


def _get_value_parser(column: Column[Any]) -> Callable[[Any], Any]:
    if isinstance(column.type, JSON):
        return lambda value: value
    if isinstance(column.type, DateTime):  # stored as naive UTC
        return lambda value: _AWARE_DATETIME.validate_python(value).astimezone(UTC).replace(tzinfo=None)
    return TypeAdapter(column.type.python_type).validate_python


def _rebuild_keyword_index(session: Session) -> None:
    """Index the terms of every message and record, and reset `embedded_with`."""
    for orm_model in (Message, Record):
        session.execute(update(orm_model).values(embedded_with=None))
        max_id = session.scalar(select(func.max(orm_model.id))) or 0
        for start in range(0, max_id + 1, ROW_BATCH_SIZE):
            items: Any = session.scalars(
                select(orm_model).where(orm_model.id.between(start, start + ROW_BATCH_SIZE - 1))
            ).all()
            index_terms(session, items)
