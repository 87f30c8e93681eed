"""Stored chat messages."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import Index, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column, relationship

from tuskmate.storage.models.base import Base, ChannelId, Flag, Id, PersonId
from tuskmate.storage.models.directory import Channel, Person


class Stage(StrEnum):
    """A message's stage in background processing."""

    AWAITING_ROUTING = "awaiting_routing"  # until the router knows whether it addresses the bot
    NEW = "new"
    AWAITING_EXTRACTION = "awaiting_extraction"  # classified, and waiting for extraction
    PROCESSED = "processed"


class Message(Base):
    """An erased message keeps its row, without text or author, as a tombstone against imports."""

    __tablename__ = "messages"
    __table_args__ = (
        UniqueConstraint("channel_id", "external_id"),
        Index(None, "channel_id", "sent_at"),
        Index(None, "channel_id", "thread", "sent_at"),
        Index(None, "stage", "id"),
    )

    id: Mapped[Id]
    channel_id: Mapped[ChannelId]
    external_id: Mapped[str]
    thread: Mapped[str | None]  # the root's external id; None for the root itself
    author_id: Mapped[PersonId | None] = mapped_column(index=True)
    text: Mapped[str]
    mentions: Mapped[list[int]] = mapped_column(default=list)  # people's ids
    files: Mapped[list[Any]] = mapped_column(default=list)  # dumps of events.File
    sent_at: Mapped[datetime]
    edited_at: Mapped[datetime | None]
    live: Mapped[Flag]  # received as an event, not fetched from history
    addressed: Mapped[Flag]  # to the bot
    searchable: Mapped[bool] = mapped_column(default=True)
    erased: Mapped[Flag]
    embedded_with: Mapped[str | None] = mapped_column(index=True)
    stage: Mapped[Stage] = mapped_column(default=Stage.NEW)
    label: Mapped[str | None]
    confidence: Mapped[float | None]
    importance: Mapped[float | None]
    proposal: Mapped[str | None]  # the kind of record that the classifier predicts with high confidence
    correlation_id: Mapped[str | None]  # of the terminal chat that last sent it

    channel: Mapped[Channel] = relationship()
    author: Mapped[Person | None] = relationship()

    @property
    def author_name(self) -> str:
        return self.author.name if self.author else ""

    @property
    def root(self) -> str:
        """The thread id for a reply to this message."""
        return self.thread or self.external_id
