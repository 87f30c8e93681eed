"""Index maintenance: postings are written in the caller's transaction, and vectors by a later job."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, delete, func, insert, or_, select, update

from tuskmate.inference.embeddings import TextEmbedding
from tuskmate.memory.search.keywords import compute_postings
from tuskmate.memory.search.semantic import pack_vector
from tuskmate.services import Services
from tuskmate.storage.database import build_in_clause
from tuskmate.storage.embedded_vector_store import EmbeddedVectorStore
from tuskmate.storage.models.index import (
    Embedding,
    MessageEmbedding,
    MessagePosting,
    Posting,
    RecordEmbedding,
    RecordPosting,
)
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.records import Record
from tuskmate.storage.session import CommitPoints, Session
from tuskmate.storage.vector_store import VectorKey

Items = Sequence[Message] | Sequence[Record]

_UPDATE_BATCH_SIZE = 5_000
_SAMPLE_SIZE = 5


@dataclass(frozen=True)
class _IndexTables:
    """The ORM models of one item type and of its index rows."""

    items: type[Message] | type[Record]
    postings: type[Posting]
    embeddings: type[Embedding]


@dataclass(frozen=True)
class _Snapshot:
    """An item's indexed text before embedding. It is empty if the item is not searchable."""

    id: int
    channel_id: int
    text: str

    @property
    def vector_key(self) -> VectorKey:
        return VectorKey(self.channel_id, self.id)


_MESSAGES = _IndexTables(Message, MessagePosting, MessageEmbedding)
_RECORDS = _IndexTables(Record, RecordPosting, RecordEmbedding)


def index_terms(session: Session, items: Items, *, new: bool = False) -> None:
    """Write the postings of `items`. Existing postings are deleted first, unless the items are `new`."""
    if not items:
        return
    session.flush()
    table = _get_tables(items).postings
    if not new:
        _delete_rows(session, table, [item.id for item in items])
    rows = [
        (term, item.channel_id, item.id, weight)
        for item in items
        if (text := get_indexed_text(item))
        for term, weight in compute_postings(text).items()
    ]
    _insert_postings(session, table, sorted(rows))


def unindex_terms(session: Session, items: Items) -> None:
    """Delete the postings and vectors of `items`. Clear `embedded_with` to remove them from Chroma too."""
    if items:
        tables, item_ids = _get_tables(items), [item.id for item in items]
        _delete_rows(session, tables.postings, item_ids)
        _delete_rows(session, tables.embeddings, item_ids)


def set_searchable(session: Session, message: Message, searchable: bool) -> None:
    if message.searchable != searchable and not message.erased:
        message.searchable, message.embedded_with = searchable, None
        (index_terms if searchable else unindex_terms)(session, [message])


def get_indexed_text(item: Message | Record) -> str:
    """Return the text to index for `item`, or "" if it must not be searchable."""
    if isinstance(item, Message):
        return item.text if item.searchable else ""
    return item.text and "\n".join(filter(None, [item.text, item.reason, *item.rejected]))


def embed_pending_items(session: Session, services: Services, *, limit: int) -> CommitPoints:
    """Embed up to `limit` records and messages, newest first. No transaction is open while embedding.

    Raises `EncoderUnavailableError` or `VectorStoreUnavailableError`; the remaining items stay pending.
    """
    embedding_model, vector_store = services.embedder.name, services.vector_store
    records = _load_pending_items(session, _RECORDS, embedding_model, limit)
    messages = _load_pending_items(session, _MESSAGES, embedding_model, limit - len(records))
    yield
    # Erased messages come first, so that an embedder outage does not delay the deletion of their vectors.
    erased_messages = [message for message in messages if not message.text]
    vector_store.delete_vectors(embedding_model, [message.vector_key for message in erased_messages])
    _store_embeddings(session, _MESSAGES, embedding_model, erased_messages, {})
    yield
    _store_embeddings(session, _RECORDS, embedding_model, records, _embed_items(services, records))
    yield
    if embeddings := _embed_items(services, messages):
        vectors = [embedding.vector for embedding in embeddings.values()]
        vector_store.upsert_vectors(embedding_model, [message.vector_key for message in embeddings], vectors)
        _store_embeddings(session, _MESSAGES, embedding_model, embeddings.keys(), embeddings)
        yield


def count_unembedded_items(session: Session, services: Services) -> int:
    """Return the number of messages and records that are pending for the current embedding model."""
    counts = [
        select(func.count()).where(condition).scalar_subquery()
        for tables in (_MESSAGES, _RECORDS)
        for condition in _build_pending_conditions(tables, services.embedder.name)
    ]
    return sum(session.execute(select(*counts)).one())


def reset_vectors(session: Session, services: Services) -> CommitPoints:
    """Empty the vector store and mark every item as pending. Keyword search still works meanwhile."""
    yield  # no transaction is open during the Chroma call
    services.vector_store.delete_collections()
    for tables in (_MESSAGES, _RECORDS):
        yield from _mark_all_pending(session, tables)


def check_vectors(session: Session, services: Services) -> CommitPoints:
    """Mark all messages as pending if Chroma lost vectors, and delete other embedding models' collections."""
    embedding_model = services.embedder.name
    yield  # no transaction is open during the Chroma call
    services.vector_store.delete_collections(keep=embedding_model)
    if isinstance(services.vector_store, EmbeddedVectorStore):
        return  # it is loaded from SQL, so it cannot be rolled back
    statement = select(Message.channel_id, Message.id).where(
        Message.embedded_with == embedding_model, Message.searchable, Message.text != ""
    )
    sample_keys = {
        VectorKey(*row)
        for order in (Message.id, Message.id.desc())
        for row in session.execute(statement.order_by(order).limit(_SAMPLE_SIZE))
    }
    yield
    if services.vector_store.has_vectors(embedding_model, sample_keys):
        return
    rows = session.execute(statement.where(Message.id.in_([key.message_id for key in sample_keys]))).all()
    if len(rows) == len(sample_keys):  # otherwise a concurrent erasure explains the missing vector
        yield from _mark_all_pending(session, _MESSAGES)


def _get_tables(items: Items) -> _IndexTables:
    return _MESSAGES if isinstance(items[0], Message) else _RECORDS


def _delete_rows(session: Session, table: type[Posting] | type[Embedding], item_ids: Sequence[int]) -> None:
    session.connection().execute(delete(table).where(build_in_clause(table.item_id, item_ids)))


def _insert_postings(session: Session, table: type[Posting], rows: list[tuple[str, int, int, int]]) -> None:
    """Insert `rows` with the driver's bulk API, which is several times faster than the ORM's."""
    target, connection = f"{table.__tablename__} (term, channel_id, item_id, weight)", session.connection()
    if connection.dialect.name == "postgresql":
        with connection.connection.cursor().copy(f"COPY {target} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)
    elif rows:
        connection.exec_driver_sql(f"INSERT INTO {target} VALUES (?, ?, ?, ?)", rows)


def _build_pending_conditions(tables: _IndexTables, embedding_model: str) -> list[ColumnElement[bool]]:
    """Return conditions for unembedded items and for outdated ones. Unlike `!=`, both can use the index."""
    column = tables.items.embedded_with
    return [column.is_(None), or_(column < embedding_model, column > embedding_model)]


def _load_pending_items(
    session: Session, tables: _IndexTables, embedding_model: str, limit: int
) -> list[_Snapshot]:
    is_unembedded, is_outdated = _build_pending_conditions(tables, embedding_model)
    statement = select(tables.items).execution_options(populate_existing=True)
    newest_first = statement.where(is_unembedded).order_by(tables.items.id.desc())
    items: list[Any] = list(session.scalars(newest_first.limit(limit)))
    items += session.scalars(statement.where(is_outdated).limit(limit - len(items)))
    return [_Snapshot(item.id, item.channel_id, get_indexed_text(item)) for item in items]


def _embed_items(services: Services, snapshots: Sequence[_Snapshot]) -> dict[_Snapshot, TextEmbedding]:
    texts = {snapshot: snapshot.text for snapshot in snapshots if snapshot.text}
    return dict(zip(texts, services.embedder.get_embeddings(list(texts.values())), strict=True))


def _store_embeddings(
    session: Session,
    tables: _IndexTables,
    embedding_model: str,
    snapshots: Iterable[_Snapshot],
    embeddings: Mapping[_Snapshot, TextEmbedding],
) -> None:
    """Store `embeddings` and mark `snapshots` as embedded. An item whose text has changed stays pending."""
    if not (snapshots_by_id := {snapshot.id: snapshot for snapshot in snapshots}):
        return
    table = tables.items
    # Updating first locks the rows, so that no text changes between the comparison and the commit.
    statement = update(table).where(table.id.in_(snapshots_by_id)).values(embedded_with=embedding_model)
    items: Sequence[Any] = session.scalars(
        statement.returning(table).execution_options(populate_existing=True)
    ).all()
    rows = []
    for item in items:
        snapshot = snapshots_by_id[item.id]
        if get_indexed_text(item) != snapshot.text:
            item.embedded_with = None
        elif embedding := embeddings.get(snapshot):
            vector = pack_vector(embedding.vector)
            rows.append(
                {"item_id": item.id, "model": embedding_model, "vector": vector, "tokens": embedding.tokens}
            )
    _delete_rows(session, tables.embeddings, list(snapshots_by_id))
    if rows:
        session.execute(insert(tables.embeddings), rows)


def _mark_all_pending(session: Session, tables: _IndexTables) -> CommitPoints:
    """Clear `embedded_with` in batches, so that other writers are not blocked for long."""
    table = tables.items
    max_id = session.scalar(select(func.max(table.id))) or 0
    for start in range(0, max_id + 1, _UPDATE_BATCH_SIZE):
        batch = update(table).where(table.id.between(start, start + _UPDATE_BATCH_SIZE - 1))
        session.execute(batch.values(embedded_with=None))
        yield
