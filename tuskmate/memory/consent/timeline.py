"""The exclusion intervals of a person or a channel. They depend on send times, never on arrival order."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from sqlalchemy import ColumnElement, SQLColumnExpression, and_, bindparam, false, or_, select

from tuskmate.core.clock import get_utc_now
from tuskmate.storage.models.consent import ConsentChange
from tuskmate.storage.models.directory import Channel, Person
from tuskmate.storage.session import Session

type Subject = Person | Channel

_MAX_DATETIME = datetime(9999, 1, 1, tzinfo=UTC)
_ORDERED_CHANGES = select(ConsentChange).order_by(ConsentChange.effective_at, ConsentChange.id)
_CHANNEL_CHANGES = _ORDERED_CHANGES.where(ConsentChange.channel_id == bindparam("id"))
_PERSON_CHANGES = _ORDERED_CHANGES.where(ConsentChange.person_id == bindparam("id"))


@dataclass(frozen=True)
class Timeline:
    changes: Sequence[ConsentChange]  # oldest first

    @property
    def is_excluded(self) -> bool:
        return bool(self.changes) and self.changes[-1].excluded

    @property
    def blocks_backfill(self) -> bool:
        """True if older messages must not be added either.

        A command that was read from history does not block the history that precedes it.
        """
        return self.is_excluded and self.changes[-1].live

    def excludes_timestamp(self, sent_at: datetime) -> bool:
        return any(start < sent_at <= end for start, end in self._list_intervals())

    def build_filter(self, column: SQLColumnExpression[datetime | None]) -> ColumnElement[bool]:
        """Return `excludes_timestamp` as an SQL condition on `column`."""
        return or_(false(), *(and_(column > start, column <= end) for start, end in self._list_intervals()))

    def _list_intervals(self) -> list[tuple[datetime, datetime]]:
        ends = [*(change.effective_at for change in self.changes[1:]), _MAX_DATETIME]
        pairs = zip(self.changes, ends, strict=False)
        return [(change.effective_at, end) for change, end in pairs if change.excluded]


def load_timeline(session: Session, subject: Subject) -> Timeline:
    statement = _PERSON_CHANGES if isinstance(subject, Person) else _CHANNEL_CHANGES
    return Timeline(session.scalars(statement, {"id": subject.id}).all())


def load_timelines(session: Session, channel: Channel, people: Sequence[Person]) -> dict[Subject, Timeline]:
    """Return the timelines of `channel` and `people`, with one query."""
    matches_person = ConsentChange.person_id.in_([person.id for person in people])
    changes = session.scalars(
        _ORDERED_CHANGES.where(or_(ConsentChange.channel_id == channel.id, matches_person))
    ).all()
    timelines: dict[Subject, Timeline] = {
        person: Timeline([change for change in changes if change.person_id == person.id]) for person in people
    }
    return timelines | {channel: Timeline([change for change in changes if change.channel_id])}


def add_change(session: Session, subject: Subject, *, excluded: bool, at: datetime, live: bool) -> None:
    """Insert a change, and set `Person.opted_out` or `Channel.paused` from the chronologically last one."""
    session.flush()
    session.refresh(subject, with_for_update={"key_share": True})  # serializes changes to `subject`
    subject_key = {"person_id" if isinstance(subject, Person) else "channel_id": subject.id}
    session.add(ConsentChange(**subject_key, effective_at=at, excluded=excluded, live=live))
    is_excluded = load_timeline(session, subject).is_excluded
    if isinstance(subject, Person):
        subject.opted_out = is_excluded
    else:
        subject.paused = is_excluded


def propagate_opt_out(session: Session, accounts: Sequence[Person]) -> None:
    """If one of the newly linked `accounts` has opted out, opt the others out from now on."""
    if any(account.opted_out for account in accounts):
        for account in accounts:
            if not account.opted_out:
                add_change(session, account, excluded=True, at=get_utc_now(), live=True)
