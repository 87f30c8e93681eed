"""Short-lived codes that link channels and accounts."""

from datetime import datetime

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column, relationship

from tuskmate.storage.models.base import Base, ChannelId, Id, PersonId, ProjectId
from tuskmate.storage.models.directory import Channel, Person, Project


class LinkCode(Base):
    """A code that `issuer` creates and `user` redeems. It takes effect when `issuer` confirms."""

    __tablename__ = "link_codes"
    __table_args__ = ({"sqlite_autoincrement": True},)  # an old button must never reference a later code

    id: Mapped[Id]
    digest: Mapped[str] = mapped_column(unique=True)
    expires_at: Mapped[datetime]
    project_id: Mapped[ProjectId | None]  # None if it links two accounts
    issuer_id: Mapped[PersonId]
    issued_in_id: Mapped[ChannelId]
    post_id: Mapped[int | None] = mapped_column(ForeignKey("posts.id", ondelete="SET NULL"))  # its card
    user_id: Mapped[PersonId | None]
    used_in_id: Mapped[ChannelId | None]
    share: Mapped[bool | None]  # None until its user has agreed to the link

    project: Mapped[Project | None] = relationship()
    issuer: Mapped[Person] = relationship(foreign_keys="LinkCode.issuer_id")
    issued_in: Mapped[Channel] = relationship(foreign_keys="LinkCode.issued_in_id")
    user: Mapped[Person | None] = relationship(foreign_keys="LinkCode.user_id")
    used_in: Mapped[Channel | None] = relationship(foreign_keys="LinkCode.used_in_id")
