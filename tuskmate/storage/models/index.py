"""The search index. It can be rebuilt from the messages and records."""

from sqlalchemy import Index, Text
from sqlalchemy.orm import Mapped, mapped_column

from tuskmate.storage.models.base import Base

# Terms are only ever compared for equality, which PostgreSQL does much faster byte by byte.
_TERM = Text().with_variant(Text(collation="C"), "postgresql")


class Posting(Base):
    """One term of one message or record. Foreign keys are left out: checking them would slow every import."""

    __abstract__ = True

    term: Mapped[str] = mapped_column(_TERM, primary_key=True)
    channel_id: Mapped[int] = mapped_column(primary_key=True)
    item_id: Mapped[int] = mapped_column(primary_key=True)
    weight: Mapped[int]  # BM25's factor for the term's count and the text's length, in hundredths


class MessagePosting(Posting):
    __tablename__ = "message_postings"
    __table_args__ = (Index(None, "item_id", "term"), {"sqlite_with_rowid": False})


class RecordPosting(Posting):
    __tablename__ = "record_postings"
    __table_args__ = (Index(None, "item_id", "term"), {"sqlite_with_rowid": False})


class Embedding(Base):
    """A vector quantized to one byte per dimension. It scores the candidates that Chroma returns."""

    __abstract__ = True

    item_id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    model: Mapped[str]
    vector: Mapped[bytes]
    tokens: Mapped[bytes] = mapped_column(default=b"")  # see `TextEmbedding`


class MessageEmbedding(Embedding):
    __tablename__ = "message_embeddings"


class RecordEmbedding(Embedding):
    __tablename__ = "record_embeddings"
