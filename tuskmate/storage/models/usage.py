"""Usage and token statistics. These tables store no message text."""

from sqlalchemy import ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column

from tuskmate.storage.models.base import Base, ChannelId, Flag, Id, MessageId, Now, PersonId, ProjectId


class Interaction(Base):
    """One request that the bot answered."""

    __tablename__ = "interactions"
    __table_args__ = (Index(None, "channel_id", "thread"),)

    id: Mapped[Id]
    at: Mapped[Now] = mapped_column(index=True)
    channel_id: Mapped[ChannelId]
    thread: Mapped[str | None]
    person_id: Mapped[PersonId | None]
    message_id: Mapped[MessageId] = mapped_column(index=True)
    post_id: Mapped[int] = mapped_column(ForeignKey("posts.id"), index=True)
    skill: Mapped[str]
    sourced: Mapped[Flag]
    rating: Mapped[int | None]  # 1 or -1


class LLMCall(Base):
    __tablename__ = "llm_calls"
    __table_args__ = (Index(None, "project_id", "at"),)

    id: Mapped[Id]
    at: Mapped[Now]
    project_id: Mapped[ProjectId]
    skill: Mapped[str]
    model: Mapped[str]
    prompt_tokens: Mapped[int] = mapped_column(default=0)
    completion_tokens: Mapped[int] = mapped_column(default=0)
    failure: Mapped[str | None]
