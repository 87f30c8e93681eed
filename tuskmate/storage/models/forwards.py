"""Links from forwarded text to its original message."""

from datetime import datetime

from sqlalchemy.orm import Mapped, mapped_column, relationship

from tuskmate.storage.models.base import Base, Id, MessageId
from tuskmate.storage.models.messages import Message


class ForwardLink(Base):
    """One forward in a message. The forwards are the last lines of `Message.text`, in `id` order.

    The `original_*` ids are the platform's, because the original may never be stored.
    """

    __tablename__ = "forward_links"

    id: Mapped[Id]
    message_id: Mapped[MessageId] = mapped_column(index=True)
    line_count: Mapped[int]  # 0 if the text was removed or never stored
    platform: Mapped[str]
    original_channel: Mapped[str | None] = mapped_column(index=True)
    original_id: Mapped[str | None] = mapped_column(index=True)
    original_author: Mapped[str | None] = mapped_column(index=True)
    original_sent_at: Mapped[datetime]
    forwarded_at: Mapped[datetime]

    message: Mapped[Message] = relationship()
