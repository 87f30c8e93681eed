"""The people, components, technologies and files that records are about."""

from enum import StrEnum

from sqlalchemy.orm import Mapped, mapped_column

from tuskmate.storage.models.base import Base, Id, RecordId


class EntityKind(StrEnum):
    PERSON = "person"
    COMPONENT = "component"
    TECHNOLOGY = "technology"
    FILE = "file"


class EntityName(Base):
    """One name of an entity in a record. The access check uses the record's channel.

    The name is derived text with a dependency on the record, so it is erased with the record's text.
    """

    __tablename__ = "entity_names"

    id: Mapped[Id]
    record_id: Mapped[RecordId] = mapped_column(index=True)
    entity_set: Mapped[int] = mapped_column(default=0)  # current if equal to the record's; else kept for undo
    entity: Mapped[int]  # within an entity set, names with the same number are aliases
    kind: Mapped[EntityKind]
    body: Mapped[str | None] = mapped_column(index=True)  # normalized
