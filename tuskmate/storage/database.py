"""The database engine, on SQLite or PostgreSQL.

Reads take no lock on either. A transaction's first write takes SQLite's only write lock until the commit,
so LLM and platform calls must precede it.
"""

import json
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

from sqlalchemy import (
    ARRAY,
    JSON,
    URL,
    ColumnElement,
    Connection,
    Engine,
    Integer,
    SQLColumnExpression,
    bindparam,
    create_engine,
    event,
    inspect,
    literal,
    make_url,
    text,
)
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import UnboundExecutionError
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.orm import sessionmaker
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from tuskmate.core.errors import OperatorError
from tuskmate.storage.models.base import Base
from tuskmate.storage.models.state import ExpiringKey
from tuskmate.storage.session import Session
from tuskmate.storage.sqlite_write_lock import LOCK_TIMEOUT_SECONDS, QueueingConnection, install_write_lock

MIGRATIONS_DIRECTORY = files("migrations")
SCHEMA_REVISIONS = sorted(
    file.name[:4] for file in (MIGRATIONS_DIRECTORY / "versions").iterdir() if file.name.endswith(".py")
)
SCHEMA_VERSION = SCHEMA_REVISIONS[-1]
_MIGRATION_LOCK_ID = 0x7475736B
# SQLSTATE: connection failure, deadlock, insufficient resources, and server shutdown or start-up.
_TRANSIENT_SQLSTATES = ("08", "40", "53", "57P")
_ID_LIST_TYPE = JSON().with_variant(ARRAY(Integer), "postgresql")
_dump_json = partial(json.dumps, ensure_ascii=False)


class Database:
    def __init__(self, location: Path | str) -> None:
        self.is_embedded = isinstance(location, Path)
        self.engine = (
            _create_sqlite_engine(location)
            if isinstance(location, Path)
            else _create_postgresql_engine(location)
        )
        self.session_factory = sessionmaker(self.engine, class_=Session, expire_on_commit=False)
        # SQLAlchemy creates a class when it first executes an ORM upsert. If two threads race for it, no
        # upsert is cached from then on. An unbound session gets that far without a connection.
        with suppress(UnboundExecutionError):
            Session().execute(build_upsert(self.session_factory(), ExpiringKey))

    def begin_transaction(self) -> AbstractContextManager[Session]:
        return self.session_factory.begin()

    def get_schema_version(self) -> str | None:
        with self.engine.connect() as connection:
            if not inspect(connection).has_table("alembic_version"):
                return None
            version: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
            return version

    def run_migrations(self) -> None:
        """Upgrade to `SCHEMA_VERSION`. Concurrent calls from several processes are safe."""
        stored_version = self.get_schema_version()
        if stored_version == SCHEMA_VERSION:
            return
        if stored_version and stored_version > SCHEMA_VERSION:
            raise OperatorError(
                f"This database is from a newer Tuskmate (format {stored_version}). Upgrade Tuskmate."
            )
        with self.begin_schema_change() as connection:
            upgrade_schema(connection, "head")

    @contextmanager
    def begin_schema_change(self) -> Iterator[Connection]:
        """Yield a connection in a transaction that includes DDL and excludes concurrent schema changes."""
        with self.engine.connect() as connection:
            if not self.is_embedded:
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK_ID})")
                yield connection
                connection.commit()
                return
            # SQLite alters a table by copying and dropping it, which would violate or cascade foreign keys.
            # They are checked once, before the commit: https://sqlite.org/lang_altertable.html#otheralter
            connection.exec_driver_sql("PRAGMA foreign_keys=OFF")
            try:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                yield connection
                if violation := connection.exec_driver_sql("PRAGMA foreign_key_check").first():
                    raise OperatorError(
                        f"Table {violation.table} references a missing row of table {violation.parent}. "
                        "The database was not changed."
                    )
                connection.commit()
            finally:
                connection.rollback()
                connection.exec_driver_sql("PRAGMA foreign_keys=ON")

    def analyze_tables(self) -> None:
        """Update PostgreSQL's planner statistics, which a bulk insert leaves stale."""
        if not self.is_embedded:
            with self.engine.begin() as connection:
                connection.exec_driver_sql(f"ANALYZE (SKIP_LOCKED) {', '.join(Base.metadata.tables)}")


def upgrade_schema(connection: Connection, revision: str) -> None:
    """Run the migrations up to `revision`, in the transaction of `Database.begin_schema_change`."""
    from alembic import command, config

    alembic = config.Config(attributes={"connection": connection})
    alembic.set_main_option("script_location", str(MIGRATIONS_DIRECTORY).replace("%", "%%"))
    command.upgrade(alembic, revision)


def end_read_transaction(session: Session) -> None:
    """Return the session's connection to the pool. Loaded objects stay usable, and are not expired.

    Raises `RuntimeError` if the transaction has written, since committing it early would break its atomicity.
    """
    if not session.in_transaction():
        return
    session.flush()
    connection = session.connection()
    if isinstance(driver_connection := connection.connection.driver_connection, sqlite3.Connection):
        has_written = driver_connection.in_transaction  # the driver begins one only before a write
    else:
        has_written = connection.scalar(text("SELECT pg_current_xact_id_if_assigned() IS NOT NULL"))
    if has_written:
        raise RuntimeError("The session has uncommitted writes: commit or roll back before a remote call.")
    session.commit()


def build_upsert(session: Session, table: type[Base]) -> postgresql.Insert | sqlite.Insert:
    """Return an INSERT into `table` that supports ON CONFLICT in the dialect of `session`."""
    return (
        postgresql.insert(table) if session.get_bind().dialect.name == "postgresql" else sqlite.insert(table)
    )


def build_in_clause(column: SQLColumnExpression[int], ids: Collection[int] | str) -> ColumnElement[bool]:
    """Return `column IN ids` with one bind parameter, which compiles faster. A string names the parameter."""
    id_parameter = (
        bindparam(ids, type_=_ID_LIST_TYPE) if isinstance(ids, str) else literal(list(ids), _ID_LIST_TYPE)
    )
    return _InList(column, id_parameter).as_comparison(1, 2)


class _InList(FunctionElement[bool]):
    inherit_cache = True


@compiles(_InList)
def _compile_in_list(element: _InList, compiler: SQLCompiler, **options: Any) -> str:
    column, ids = (compiler.process(part, **options) for part in element.clauses)
    if compiler.dialect.name == "postgresql":
        return f"{column} = ANY({ids})"
    return f"{column} IN (SELECT value FROM json_each({ids}))"


def is_transient_error(error: BaseException) -> bool:
    """Return True if `error` is a PostgreSQL outage or deadlock, so that a retry may succeed."""
    cause = getattr(error, "orig", error)  # COPY raises the driver's own errors
    if type(cause).__module__.partition(".")[0] != "psycopg":
        return False
    from psycopg import OperationalError

    return isinstance(cause, OperationalError) and (cause.sqlstate or "08").startswith(_TRANSIENT_SQLSTATES)


def _create_sqlite_engine(path: Path) -> Engine:
    path.touch(mode=0o600)
    engine = create_engine(
        URL.create("sqlite", database=str(path)),
        connect_args={
            "timeout": LOCK_TIMEOUT_SECONDS,
            "isolation_level": "IMMEDIATE",
            "factory": QueueingConnection,
        },
        max_overflow=-1,
        pool_size=16,
        hide_parameters=True,
        json_serializer=_dump_json,
    )
    install_write_lock(engine)

    @event.listens_for(engine, "connect")
    def configure_connection(connection: sqlite3.Connection, _record: object) -> None:
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON"):
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _create_postgresql_engine(url: str) -> Engine:
    engine = create_engine(
        make_url(url).set(drivername="postgresql+psycopg"),
        # Detect an unreachable server within 30 seconds, even if it did not close the connection.
        connect_args={
            "connect_timeout": 5,
            "keepalives_idle": 10,
            "keepalives_interval": 2,
            "tcp_user_timeout": 30_000,
        },
        pool_pre_ping=True,
        pool_size=8,
        max_overflow=24,
        hide_parameters=True,
        json_serializer=_dump_json,
    )

    @event.listens_for(engine, "connect")
    def configure_connection(connection: Any, _record: object) -> None:
        # A generic plan cannot suit both rare and common terms, or both empty and long job queues.
        connection.execute("SET plan_cache_mode = force_custom_plan")
        # On a long queue, JIT compilation of each query takes far longer than its execution.
        connection.execute("SET jit = off")
        connection.commit()

    return engine
