"""The bot's posts, their buttons, and the dependencies of derived text."""

import secrets
from datetime import datetime
from typing import Any

from sqlalchemy import ForeignKey, Index, false
from sqlalchemy.orm import Mapped, mapped_column, relationship

from tuskmate.storage.models.base import Base, ChannelId, Flag, Id, MessageId, Now, PersonId, RecordId
from tuskmate.storage.models.directory import Channel, Person


class Post(Base):
    """A reply in the outbox; once sent, one of the bot's turns."""

    __tablename__ = "posts"
    __table_args__ = (Index(None, "channel_id", "thread"), Index(None, "channel_id", "external_id"))

    id: Mapped[Id]
    uuid: Mapped[str] = mapped_column(default=lambda: secrets.token_hex(16))
    channel_id: Mapped[ChannelId]
    thread: Mapped[str | None]
    body: Mapped[dict[str, Any] | None]  # a dump of replies.Reply; None once a dependency is erased
    language: Mapped[str]
    asker_id: Mapped[PersonId | None]
    answers_id: Mapped[MessageId | None]
    private: Mapped[Flag]  # for the asker only
    home: Mapped[Flag]  # their App Home, not a message
    replaces: Mapped[str | None]  # the external id of the card that it updates
    reply_url: Mapped[str | None]
    correlation_id: Mapped[str | None]  # of the command that caused it, which alone prints it
    created_at: Mapped[Now]
    sent_at: Mapped[datetime | None]
    external_id: Mapped[str | None]

    channel: Mapped[Channel] = relationship()
    asker: Mapped[Person | None] = relationship()


class PostedButton(Base):
    """A button's action. A click carries only `id`, so its parameters cannot be forged."""

    __tablename__ = "buttons"

    id: Mapped[str] = mapped_column(primary_key=True)
    post_id: Mapped[int] = mapped_column(ForeignKey("posts.id"), index=True)
    action: Mapped[str]
    target: Mapped[str]
    detail: Mapped[dict[str, Any]]
    is_used: Mapped[Flag] = mapped_column(server_default=false())  # set only for single-use buttons

    post: Mapped[Post] = relationship()


class Dependency(Base):
    """One source of a derived text, recorded for later access checks and for erasure."""

    __tablename__ = "dependencies"

    id: Mapped[Id]
    derived_table: Mapped[str]  # the derived text's table
    derived_id: Mapped[int] = mapped_column(index=True)
    channel_id: Mapped[ChannelId]
    message_id: Mapped[MessageId | None] = mapped_column(index=True)
    record_id: Mapped[RecordId | None] = mapped_column(index=True)
