"""The sources of a derived text, stored so that it can be access-checked again and erased with them.

Any table with an `id` and a nullable `body` can store such a text. Cache it under `build_cache_key`.
"""

from collections.abc import Collection, Iterator
from datetime import datetime
from typing import NamedTuple, Protocol

from sqlalchemy import ColumnElement, and_, delete, exists, insert, or_, select, update

from tuskmate.jobs import job_queue
from tuskmate.memory.access import AccessScope
from tuskmate.storage.database import build_in_clause
from tuskmate.storage.models.base import Base
from tuskmate.storage.models.directory import Channel
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.outbox import Dependency
from tuskmate.storage.models.records import Record, RecordVersion, Status
from tuskmate.storage.session import Session


class DerivedText(Protocol):
    @property
    def __tablename__(self) -> str: ...

    @property
    def id(self) -> int: ...


class SourceRef(NamedTuple):
    channel_id: int
    message_id: int | None = None
    record_id: int | None = None


class DependencySet:
    """The sources of a text, collected while it is built, with the version of each that was read."""

    def __init__(self) -> None:
        self._source_refs: set[SourceRef] = set()
        self.edit_times: dict[int, datetime | None] = {}
        self.record_versions: dict[int, int] = {}

    def add_sources(self, *sources: Message | Record | Channel) -> None:
        for source in sources:
            if isinstance(source, Message):
                self._source_refs.add(SourceRef(source.channel_id, message_id=source.id))
                self.edit_times.setdefault(source.id, source.edited_at)
            elif isinstance(source, Record):
                self._source_refs.add(SourceRef(source.channel_id, record_id=source.id))
                self.record_versions.setdefault(source.id, source.version)
            else:
                self._source_refs.add(SourceRef(source.id))

    def inherit_from(self, session: Session, derived_text: DerivedText) -> None:
        """Add the stored dependencies of `derived_text`."""
        statement = select(Dependency.channel_id, Dependency.message_id, Dependency.record_id).where(
            _build_text_filter(derived_text)
        )
        self._source_refs.update(SourceRef(*row) for row in session.execute(statement))

    def merge_from(self, other: DependencySet) -> None:
        self._source_refs.update(other)
        self.edit_times = other.edit_times | self.edit_times
        self.record_versions = other.record_versions | self.record_versions

    def __iter__(self) -> Iterator[SourceRef]:
        return iter(self._source_refs)


def save_dependencies(session: Session, derived_text: DerivedText, dependency_set: DependencySet) -> None:
    """Store `dependency_set`. Erase `derived_text` if a source was erased or edited after it was read."""
    session.execute(delete(Dependency).where(_build_text_filter(derived_text)))
    if rows := [
        {"derived_table": derived_text.__tablename__, "derived_id": derived_text.id, **source_ref._asdict()}
        for source_ref in dependency_set
    ]:
        session.execute(insert(Dependency).execution_options(render_nulls=True), rows)
        has_erased_source = _has_dependency(session, derived_text, _build_erased_source_filter())
        if has_erased_source or _has_changed_source(session, derived_text, dependency_set):
            invalidate_derived_texts(session, _build_text_filter(derived_text))
            session.expire(derived_text, ["body"])


def is_authorized(session: Session, derived_text: DerivedText, scope: AccessScope) -> bool:
    """Return True if every source of `derived_text` still exists and is within `scope`."""
    is_outside_scope = Dependency.channel_id.not_in(scope.channel_ids)
    return not _has_dependency(session, derived_text, or_(is_outside_scope, _build_erased_source_filter()))


def invalidate_derived_texts(
    session: Session, condition: ColumnElement[bool], *, message_ids: Collection[int] = ()
) -> None:
    """Erase each text with a dependency that meets `condition`, and queue a purge of its cached copy.

    The purge also deletes the vectors of `message_ids`.
    """
    session.flush()
    derived_rows = session.execute(
        select(Dependency.derived_table, Dependency.derived_id).where(condition).distinct()
    ).all()
    for table_name in sorted({row.derived_table for row in derived_rows}):
        table = Base.metadata.tables[table_name]
        derived_ids = [row.derived_id for row in derived_rows if row.derived_table == table_name]
        session.execute(update(table).where(build_in_clause(table.c.id, derived_ids)).values(body=None))
        table_dependencies = delete(Dependency).filter_by(derived_table=table_name)
        session.execute(table_dependencies.where(build_in_clause(Dependency.derived_id, derived_ids)))
    job_queue.enqueue_purge(
        session,
        cache_keys=[build_cache_key(table_name, derived_id) for table_name, derived_id in derived_rows],
        message_ids=message_ids,
    )


def build_cache_key(table_name: str, derived_id: int) -> str:
    return f"{table_name}:{derived_id}"


def _build_text_filter(derived_text: DerivedText) -> ColumnElement[bool]:
    return and_(
        Dependency.derived_table == derived_text.__tablename__, Dependency.derived_id == derived_text.id
    )


def _has_dependency(session: Session, derived_text: DerivedText, condition: ColumnElement[bool]) -> bool:
    return bool(session.scalar(select(exists().where(_build_text_filter(derived_text), condition))))


def _build_erased_source_filter() -> ColumnElement[bool]:
    """An erased message that has an author does not match: it remains citable as a record's quote."""
    return or_(
        exists().where(Message.id == Dependency.message_id, Message.erased, Message.author_id.is_(None)),
        exists().where(Record.id == Dependency.record_id, Record.status == Status.DELETED),
    )


def _has_changed_source(session: Session, derived_text: DerivedText, dependency_set: DependencySet) -> bool:
    edits = select(Message.id, Message.edited_at).join(Dependency, Dependency.message_id == Message.id)
    erasures = select(RecordVersion.record_id, RecordVersion.number).where(
        RecordVersion.record_id == Dependency.record_id, RecordVersion.change == "erased"
    )
    return any(
        dependency_set.edit_times.get(message_id, edited_at) != edited_at
        for message_id, edited_at in session.execute(
            edits.where(_build_text_filter(derived_text), Message.edited_at.is_not(None))
        )
    ) or any(
        dependency_set.record_versions.get(record_id, version) < version
        for record_id, version in session.execute(erasures.where(_build_text_filter(derived_text)))
    )
