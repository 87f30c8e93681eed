"""Pending erasures."""

from datetime import datetime

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column, relationship

from tuskmate.storage.models.base import Base, ChannelId, Id, MessageId, Now, PersonId
from tuskmate.storage.models.directory import Channel, Person
from tuskmate.storage.models.outbox import Post


class ErasureRequest(Base):
    """A confirmed request to erase a person's data or a channel. The row is deleted on completion."""

    __tablename__ = "erasure_requests"

    id: Mapped[Id]
    post_id: Mapped[int | None] = mapped_column(ForeignKey("posts.id"))  # the confirmation card, in a chat
    subject: Mapped[str]  # "person" or "channel"
    person_id: Mapped[PersonId | None]  # the person to erase, or else the requester; None for the operator
    channel_id: Mapped[ChannelId | None]  # the channel to erase
    last_post_id: Mapped[int]  # later posts are kept
    requested_at: Mapped[datetime]
    message_count: Mapped[int]

    card: Mapped[Post | None] = relationship()
    person: Mapped[Person | None] = relationship()
    channel: Mapped[Channel | None] = relationship()


class TransientRequest(Base):
    """A request from a paused channel or an opted-out person, which is erased once it is answered."""

    __tablename__ = "transient_requests"

    message_id: Mapped[MessageId] = mapped_column(primary_key=True)
    updated_at: Mapped[Now]  # when it was registered, and later when it was erased
