"""Reads stored message vectors for the background thread that loads the embedded vector index."""

from collections.abc import Iterator

from sqlalchemy import select

from tuskmate.storage.database import Database
from tuskmate.storage.models.index import MessageEmbedding
from tuskmate.storage.models.messages import Message
from tuskmate.storage.vector_store import VectorKey


def read_vector_batches(
    database: Database, embedding_model: str, batch_size: int
) -> Iterator[tuple[list[VectorKey], list[bytes]]]:
    """Yield keys and packed vectors. Each batch has its own transaction, since a long one delays erasure."""
    statement = (
        select(Message.channel_id, MessageEmbedding.item_id, MessageEmbedding.vector)
        .join(Message, Message.id == MessageEmbedding.item_id)
        .where(MessageEmbedding.model == embedding_model, Message.searchable)
        .order_by(MessageEmbedding.item_id)
        .limit(batch_size)
    )
    last_id = 0
    while True:
        with database.begin_transaction() as session:
            rows = session.execute(statement.where(MessageEmbedding.item_id > last_id)).all()
        if not rows:
            return
        yield [VectorKey(row.channel_id, row.item_id) for row in rows], [row.vector for row in rows]
        last_id = rows[-1].item_id
