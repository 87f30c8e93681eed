"""Problems and their reports. A view of a problem is built only from the rows in its access scope."""

from datetime import datetime

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column, relationship

from tuskmate.storage.models.base import Base, ChannelId, Flag, Id, MessageId, Now, PersonId, RecordId
from tuskmate.storage.models.directory import Person
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.records import Record


class Problem(Base):
    __tablename__ = "problems"

    id: Mapped[Id]
    key: Mapped[str] = mapped_column(unique=True)
    how_to: Mapped[Flag]  # a recurring question, not a fault


class Report(Base):
    """The access check uses the channel of `message`."""

    __tablename__ = "problem_reports"

    id: Mapped[Id]
    problem_id: Mapped[int] = mapped_column(ForeignKey("problems.id"), index=True)
    message_id: Mapped[MessageId] = mapped_column(unique=True)
    received_at: Mapped[Now]
    expires_at: Mapped[datetime] = mapped_column(index=True)
    follows_up: Mapped[Flag]  # has no description of its own, such as "still broken"
    # A possible duplicate, until the reporter confirms or rejects the match.
    candidate_problem_id: Mapped[int | None] = mapped_column(ForeignKey("problems.id"))
    announced: Mapped[int] = mapped_column(default=0)  # the priority announced in the reply
    assignee_id: Mapped[PersonId | None]

    problem: Mapped[Problem] = relationship(foreign_keys="Report.problem_id")
    message: Mapped[Message] = relationship()
    assignee: Mapped[Person | None] = relationship()


class Advice(Base):
    """One suggestion in reply to a report: a message, a record, or LLM-generated text."""

    __tablename__ = "problem_advice"

    id: Mapped[Id]
    report_id: Mapped[int] = mapped_column(ForeignKey("problem_reports.id"), index=True)
    message_id: Mapped[MessageId | None]
    record_id: Mapped[RecordId | None]
    body: Mapped[str | None]

    message: Mapped[Message | None] = relationship()
    record: Mapped[Record | None] = relationship()


class Resolution(Base):
    """Closes the problem in every scope that includes `channel_id`, until a later report reopens it."""

    __tablename__ = "problem_resolutions"

    id: Mapped[Id]
    problem_id: Mapped[int] = mapped_column(ForeignKey("problems.id"), index=True)
    channel_id: Mapped[ChannelId]
    at: Mapped[datetime]
    last_report_id: Mapped[int] = mapped_column(ForeignKey("problem_reports.id"))
    fix_id: Mapped[RecordId | None]

    fix: Mapped[Record | None] = relationship()
