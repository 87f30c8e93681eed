"""The state of each conversation with the bot."""

from sqlalchemy import UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column, relationship

from tuskmate.storage.models.base import Base, ChannelId, Id
from tuskmate.storage.models.directory import Channel


class Conversation(Base):
    """The summary of a thread or a direct chat. Its turns are rows of `messages` and `posts`."""

    __tablename__ = "conversations"
    __table_args__ = (UniqueConstraint("channel_id", "thread"),)

    id: Mapped[Id]
    channel_id: Mapped[ChannelId]
    thread: Mapped[str]  # empty outside a thread
    body: Mapped[str | None] = mapped_column(deferred=True)  # JSON; None once a source is erased
    summarized_message_id: Mapped[int] = mapped_column(default=0)  # the last one that `body` covers
    requested_message_id: Mapped[int] = mapped_column(default=0)  # the last one that it must cover

    channel: Mapped[Channel] = relationship()
