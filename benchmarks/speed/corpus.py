"""The benchmark export: indexed once, then copied and replicated without embedding."""

import json
import os
import random
import shutil
import subprocess
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from sqlalchemy import Text, cast, func, insert, select

from bot.slack.archive import open_archive
from bot.slack.export import Export, ImportStats
from tests.servers import find_program, start_private_servers
from tuskmate.core.events import MessageEvent
from tuskmate.memory.search.semantic import normalize_rows, unpack_vectors
from tuskmate.storage.database import Database
from tuskmate.storage.models.base import Base
from tuskmate.storage.models.directory import Channel
from tuskmate.storage.models.index import MessageEmbedding
from tuskmate.storage.models.messages import Message
from tuskmate.storage.vector_store import ServerVectorStore, VectorKey, VectorStore

REPLICATION_FACTOR = 10
JITTER = 0.01  # per dimension, so that no two vectors are equal


@dataclass(frozen=True)
class Corpus:
    export: Path
    cache: Path

    @cached_property
    def texts(self) -> list[str]:
        """The message texts, shuffled with a fixed seed."""
        with open_archive(self.export) as entries:
            export = Export(entries, ImportStats(), stored_users={})
            events = (
                event
                for directory in export.directories
                for event in export.read_events(directory, lambda _: None)
            )
            texts = [event.text for event in events if isinstance(event, MessageEvent) and event.text]
        return random.Random(1).sample(texts, len(texts))

    def build_questions(self, count: int) -> list[str]:
        long_messages = (tokens for text in self.texts if len(tokens := text.split()) >= 12)
        return [f"what was said about {' '.join(next(long_messages)[4:10])}?" for _ in range(count)]

    def write_copy(self, output_path: Path, *, share: float = 1) -> Path:
        """Write an export with `share` of the channels under new ids, so that no message is a duplicate."""
        with zipfile.ZipFile(self.export) as source, zipfile.ZipFile(output_path, "w") as archive:
            channels = json.loads(source.read("channels.json"))
            selected_channels = [
                channel | {"id": f"{channel['id']}X"}
                for channel in channels[: max(1, int(share * len(channels)))]
            ]
            archive.writestr("channels.json", json.dumps(selected_channels))
            for name in source.namelist():
                if name.partition("/")[0] in (
                    "users.json",
                    *(channel["name"] for channel in selected_channels),
                ):
                    archive.writestr(name, source.read(name))
        return output_path

    def get_indexed_home(self) -> Path:
        def build_directory(home: Path) -> None:
            command = [find_program("tuskmate"), "import", self.export]
            subprocess.run(command, env=os.environ | {"TUSKMATE_HOME": str(home)}, stdout=2, check=True)

        return self._get_or_build("home", build_directory)

    def get_chroma_directory(self, *, tenfold: bool) -> Path:
        """Return a Chroma server's data for the export and, if `tenfold`, for the replicated rows."""

        def build_directory(output_directory: Path) -> None:
            with start_private_servers(durable=True) as servers:
                store = ServerVectorStore(f"http://127.0.0.1:{servers.chroma.port}")
                _replicate_vectors(
                    Database(self.get_indexed_home() / "tuskmate.db"),
                    store,
                    REPLICATION_FACTOR if tenfold else 1,
                )
                servers.chroma.stop()
                data_directory = servers.chroma.command[servers.chroma.command.index("--path") + 1]
                shutil.copytree(data_directory, output_directory, dirs_exist_ok=True)

        return self._get_or_build("chroma-tenfold" if tenfold else "chroma", build_directory)

    def _get_or_build(self, name: str, build_directory: Callable[[Path], None]) -> Path:
        if not (directory := self.cache / name).exists():
            build_directory(directory.with_suffix(".new"))
            directory.with_suffix(".new").rename(directory)
        return directory


def replicate_rows(database: Database) -> None:
    """Replicate the channels, with their messages and index rows, `REPLICATION_FACTOR` times."""
    max_channel_id, max_message_id = _get_max_ids(database)
    offsets_by_table = {
        "channels": {"id": max_channel_id},
        "messages": {"id": max_message_id, "channel_id": max_channel_id},
        "message_postings": {"item_id": max_message_id, "channel_id": max_channel_id},
        "message_embeddings": {"item_id": max_message_id},
    }
    for name, offsets in offsets_by_table.items():
        table = Base.metadata.tables[name]
        original_filters = [table.c[column] <= max_id for column, max_id in offsets.items()]
        for copy_index in range(1, REPLICATION_FACTOR):
            shifted_columns: dict[str, Any] = {
                column: table.c[column] + copy_index * max_id for column, max_id in offsets.items()
            }
            if name == "channels":
                shifted_columns["external_id"] = cast(shifted_columns["id"], Text)
            rows = select(*(shifted_columns.get(column.name, column) for column in table.c)).where(
                *original_filters
            )
            with database.begin_transaction() as session:
                session.execute(insert(table).from_select(table.c.keys(), rows))


def copy_to_postgresql(source: Database, target: Database) -> None:
    target.run_migrations()
    with source.engine.connect() as source_connection, target.engine.begin() as target_connection:
        target_connection.exec_driver_sql(
            "SET LOCAL session_replication_role = replica"
        )  # skip foreign key checks
        for table in Base.metadata.sorted_tables:
            columns = ", ".join(f'"{name}"' for name in table.c.keys())  # noqa: SIM118
            with target_connection.connection.cursor().copy(
                f"COPY {table.name} ({columns}) FROM STDIN"
            ) as copy:
                for row in source_connection.exec_driver_sql(f"SELECT {columns} FROM {table.name}"):
                    copy.write_row(row)
            if (serial_column := table.autoincrement_column) is not None:
                sequence = func.pg_get_serial_sequence(table.name, serial_column.name)
                target_connection.execute(select(func.setval(sequence, func.max(serial_column))))


def _get_max_ids(database: Database) -> tuple[int, int]:
    with database.begin_transaction() as session:
        max_channel_id, max_message_id = (
            session.scalar(select(func.max(table.id))) or 0 for table in (Channel, Message)
        )
    return max_channel_id, max_message_id


def _replicate_vectors(database: Database, store: VectorStore, copy_count: int) -> None:
    (max_channel_id, max_message_id), generator = _get_max_ids(database), np.random.default_rng(1)
    statement = select(Message.channel_id, Message.id, MessageEmbedding.model, MessageEmbedding.vector).join(
        MessageEmbedding, MessageEmbedding.item_id == Message.id
    )
    with database.begin_transaction() as session:
        batches = list(session.execute(statement).partitions(2000))
    for copy_index, rows in product(range(copy_count), batches):
        vectors = unpack_vectors([row.vector for row in rows], dimensions=len(rows[0].vector))
        keys = [
            VectorKey(row.channel_id + copy_index * max_channel_id, row.id + copy_index * max_message_id)
            for row in rows
        ]
        jittered_vectors = vectors + bool(copy_index) * JITTER * generator.standard_normal(
            vectors.shape, dtype=np.float32
        )
        store.upsert_vectors(rows[0].model, keys, list(normalize_rows(jittered_vectors)))
    store.close()
