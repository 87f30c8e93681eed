"""Column types that behave identically on SQLite and PostgreSQL."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated, Any

from sqlalchemy import JSON, DateTime, Dialect, Enum, ForeignKey, MetaData, Text, TypeDecorator
from sqlalchemy.orm import DeclarativeBase, mapped_column, registry

from tuskmate.core.clock import get_utc_now


class UTCDateTime(TypeDecorator[datetime]):
    """Stored as naive UTC and loaded as timezone-aware, since SQLite has no time zone support."""

    impl = DateTime
    cache_ok = True

    @property
    def python_type(self) -> type[datetime]:
        return datetime

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    registry = registry(
        metadata=metadata,
        type_annotation_map={
            str: Text,
            datetime: UTCDateTime,
            StrEnum: Enum(
                StrEnum, native_enum=False, length=20, values_callable=lambda enum: list(map(str, enum))
            ),
            dict[str, Any]: JSON,
            list[Any]: JSON,
            list[int]: JSON,
            list[str]: JSON,
        },
    )


Id = Annotated[int, mapped_column(primary_key=True)]
Flag = Annotated[bool, mapped_column(default=False)]
Now = Annotated[datetime, mapped_column(default=get_utc_now)]
ProjectId = Annotated[int, mapped_column(ForeignKey("projects.id"))]
ChannelId = Annotated[int, mapped_column(ForeignKey("channels.id"))]
PersonId = Annotated[int, mapped_column(ForeignKey("people.id"))]
MessageId = Annotated[int, mapped_column(ForeignKey("messages.id"))]
RecordId = Annotated[int, mapped_column(ForeignKey("records.id"))]
