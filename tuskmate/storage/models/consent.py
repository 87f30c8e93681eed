"""When people opted out and channels were paused, and the commands that caused it."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import Index
from sqlalchemy.orm import Mapped, mapped_column, relationship

from tuskmate.storage.models.base import Base, ChannelId, Flag, Id, MessageId, Now, PersonId
from tuskmate.storage.models.directory import Channel, Person


class ConsentAction(StrEnum):
    """The values are the names of the chat commands."""

    OPT_OUT = "opt_out"
    OPT_IN = "opt_in"
    PAUSE = "pause"
    RESUME = "resume"

    @property
    def excludes(self) -> bool:
        return self in (ConsentAction.OPT_OUT, ConsentAction.PAUSE)

    @property
    def targets_channel(self) -> bool:
        return self in (ConsentAction.PAUSE, ConsentAction.RESUME)


class CommandStatus(StrEnum):
    PENDING = "pending"  # the author's admin rights are not yet verified
    APPLIED = "applied"
    REFUSED = "refused"


class ConsentCommand(Base):
    """One received command. The row outlives its message, so a redelivery is not applied again."""

    __tablename__ = "consent_commands"
    __table_args__ = (Index(None, "channel_id", "external_id"),)

    id: Mapped[Id]
    channel_id: Mapped[ChannelId]
    external_id: Mapped[str | None]  # of the message; None for a button click
    thread: Mapped[str | None]  # of the acknowledgement
    language: Mapped[str | None]
    author_id: Mapped[PersonId]
    action: Mapped[ConsentAction]
    effective_at: Mapped[datetime]
    received_at: Mapped[Now]
    live: Mapped[Flag]  # received as an event, not read from history
    status: Mapped[CommandStatus] = mapped_column(default=CommandStatus.PENDING)
    acknowledged: Mapped[Flag]  # also True if no acknowledgement is due

    channel: Mapped[Channel] = relationship()
    author: Mapped[Person] = relationship()


class ConsentChange(Base):
    """The start or end of an exclusion interval. Exactly one of `person_id` and `channel_id` is set."""

    __tablename__ = "consent_changes"

    id: Mapped[Id]
    person_id: Mapped[PersonId | None] = mapped_column(index=True)
    channel_id: Mapped[ChannelId | None] = mapped_column(index=True)
    effective_at: Mapped[datetime]
    excluded: Mapped[bool]
    live: Mapped[Flag]  # as in `ConsentCommand`


class ExcludedMessage(Base):
    """A tombstone caused only by an exclusion interval. History refills it if the interval is shortened."""

    __tablename__ = "excluded_messages"

    message_id: Mapped[MessageId] = mapped_column(primary_key=True)


class DeferredMessage(Base):
    """A message sent after a pending command. It is ingested when that command is applied or refused."""

    __tablename__ = "deferred_messages"

    id: Mapped[Id]
    channel_id: Mapped[ChannelId] = mapped_column(index=True)
    event: Mapped[dict[str, Any]]  # a dump of `MessageEvent`, with secrets masked
    live: Mapped[Flag]
