"""The ledger: records, their versions and sources, and conflicts between records."""

from datetime import date, datetime
from enum import StrEnum

from sqlalchemy import Index
from sqlalchemy.orm import Mapped, mapped_column, relationship

from tuskmate.storage.models.base import Base, ChannelId, Flag, Id, MessageId, Now, PersonId, RecordId
from tuskmate.storage.models.directory import Channel, Person
from tuskmate.storage.models.messages import Message


class Kind(StrEnum):
    DECISION = "decision"
    TASK = "task"
    OWNER = "owner"
    FACT = "fact"
    SUMMARY = "summary"


class Status(StrEnum):
    PROPOSED = "proposed"
    ACTIVE = "active"
    DONE = "done"
    SUPERSEDED = "superseded"
    ARCHIVED = "archived"
    DISMISSED = "dismissed"
    DELETED = "deleted"


CURRENT_STATUSES = (Status.PROPOSED, Status.ACTIVE)
CURRENT_OR_DONE_STATUSES = (*CURRENT_STATUSES, Status.DONE)
LEDGER_KINDS = tuple(kind for kind in Kind if kind != Kind.SUMMARY)


class Versioned:
    """The columns of a record that each version copies."""

    status: Mapped[Status]
    text: Mapped[str]
    reason: Mapped[str] = mapped_column(default="")
    assignee_id: Mapped[PersonId | None]  # a task's assignee, or the owner of `subject`
    due: Mapped[date | None]
    confirmed_by_id: Mapped[PersonId | None]
    superseded_by_id: Mapped[RecordId | None] = mapped_column(index=True)
    subject: Mapped[str] = mapped_column(default="")  # what is owned, or a summary's period
    entity_set: Mapped[int] = mapped_column(default=0)  # selects the `entity_names` rows of this text
    pending_edit_version: Mapped[int | None]  # the number of the version that holds a proposed edit


class Record(Versioned, Base):
    __tablename__ = "records"
    __table_args__ = (Index(None, "channel_id", "kind", "status"),)

    id: Mapped[Id]
    key: Mapped[str] = mapped_column(unique=True)
    kind: Mapped[Kind]
    channel_id: Mapped[ChannelId]
    author_id: Mapped[PersonId | None]  # of the source message
    sent_at: Mapped[datetime]
    created_at: Mapped[Now]
    version: Mapped[int] = mapped_column(default=0)
    rejected: Mapped[list[str]] = mapped_column(default=list)  # the rejected alternatives
    confidence: Mapped[float] = mapped_column(default=1.0)
    extracted: Mapped[Flag]  # extracted by the bot, not saved by a person
    reported_fix: Mapped[Flag]  # created by "resolved: …"
    unsupported: Mapped[Flag]  # its sources no longer support it
    audited_at: Mapped[datetime | None]
    expires_at: Mapped[datetime | None]
    embedded_with: Mapped[str | None] = mapped_column(index=True)

    channel: Mapped[Channel] = relationship()
    author: Mapped[Person | None] = relationship(foreign_keys="Record.author_id")
    assignee: Mapped[Person | None] = relationship(foreign_keys="Record.assignee_id")
    confirmed_by: Mapped[Person | None] = relationship(foreign_keys="Record.confirmed_by_id")
    superseded_by: Mapped[Record | None] = relationship(remote_side="Record.id")
    sources: Mapped[list[RecordSource]] = relationship(
        order_by="RecordSource.id", cascade="all, delete-orphan", back_populates="record"
    )
    versions: Mapped[list[RecordVersion]] = relationship(
        order_by="RecordVersion.number", foreign_keys="RecordVersion.record_id", back_populates="record"
    )

    @property
    def is_unconfirmed_report(self) -> bool:
        return self.reported_fix and self.status == Status.PROPOSED


class RecordVersion(Versioned, Base):
    __tablename__ = "record_versions"

    record_id: Mapped[RecordId] = mapped_column(primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    change: Mapped[str]
    change_reason: Mapped[str] = mapped_column(default="")
    actor_id: Mapped[PersonId | None]  # None for the bot
    at: Mapped[datetime]
    effective_at: Mapped[datetime]  # a confirmation is backdated to the record's `sent_at`
    batch: Mapped[str] = mapped_column(index=True)  # versions of one batch are undone together
    message_id: Mapped[MessageId | None] = mapped_column(index=True)  # the message that made this change

    record: Mapped[Record] = relationship(foreign_keys="RecordVersion.record_id", back_populates="versions")
    actor: Mapped[Person | None] = relationship(foreign_keys="RecordVersion.actor_id")


class RecordSource(Base):
    """The access check uses the channel of `message`, which may differ from the record's."""

    __tablename__ = "record_sources"

    id: Mapped[Id]
    record_id: Mapped[RecordId] = mapped_column(index=True)
    message_id: Mapped[MessageId] = mapped_column(index=True)
    quote: Mapped[str] = mapped_column(default="")

    record: Mapped[Record] = relationship(back_populates="sources")
    message: Mapped[Message] = relationship(lazy="joined", innerjoin=True)


class RecordConflict(Base):
    """A newer record that may replace an older one, until a person decides."""

    __tablename__ = "record_conflicts"

    newer_id: Mapped[RecordId] = mapped_column(primary_key=True)
    older_id: Mapped[RecordId] = mapped_column(primary_key=True, index=True)
    disputed: Mapped[Flag]  # the LLM judged them contradictory
    kept_both: Mapped[Flag]

    newer: Mapped[Record] = relationship(foreign_keys="RecordConflict.newer_id")
    older: Mapped[Record] = relationship(foreign_keys="RecordConflict.older_id")


class RecordReminder(Base):
    """A reminder that was sent about a record."""

    __tablename__ = "record_reminders"

    record_id: Mapped[RecordId] = mapped_column(primary_key=True)
    reason: Mapped[str] = mapped_column(
        primary_key=True
    )  # "overdue:ASSIGNEE_ID:DUE" or "restate:ERASURE_COUNT"


class SummaryMetadata(Base):
    """A summary's period and staleness state. It outlives the summary's deletion, for the rebuild."""

    __tablename__ = "summary_metadata"

    record_id: Mapped[RecordId] = mapped_column(primary_key=True)
    unit: Mapped[str]  # "day" or "week"
    period_start: Mapped[str]  # ISO 8601, because `UTCDateTime` would lose the channel's UTC offset
    period_end: Mapped[str]
    fingerprint: Mapped[int]  # of the record versions that the text depends on
    checked_version_sum: Mapped[int | None]  # of the channel's other records, at the last staleness check
