"""Projects, channels, people, memberships, and each channel's history sync state."""

from datetime import datetime
from typing import Any

from sqlalchemy import UniqueConstraint, false
from sqlalchemy.orm import Mapped, mapped_column, relationship, validates

from tuskmate.core.events import ChannelKind
from tuskmate.storage.models.base import Base, ChannelId, Flag, Id, Now, PersonId, ProjectId
from tuskmate.text.normalization import normalize_text

NAME_KEY_LENGTH = 8


def compute_name_key(name: str) -> str:
    """Return a prefix of the normalized first word of `name`, by which search finds it in a question."""
    return normalize_text(name).partition(" ")[0][:NAME_KEY_LENGTH]


class Project(Base):
    __tablename__ = "projects"

    id: Mapped[Id]
    name: Mapped[str] = mapped_column(unique=True)


class Person(Base):
    """One account on one platform."""

    __tablename__ = "people"
    __table_args__ = (UniqueConstraint("platform", "external_id"),)

    id: Mapped[Id]
    platform: Mapped[str]
    external_id: Mapped[str]
    name: Mapped[str]  # the external id until the name is known
    name_key: Mapped[str] = mapped_column(
        index=True, default=lambda context: compute_name_key(context.get_current_parameters()["name"])
    )
    zone: Mapped[str | None]
    guest: Mapped[bool | None]  # None if unknown, which is treated as True
    synced_at: Mapped[datetime | None]  # the latest profile lookup
    workspace_admin: Mapped[Flag]
    bot: Mapped[Flag]
    identity: Mapped[str | None] = mapped_column(index=True)  # shared by the accounts that one person linked
    opted_out: Mapped[Flag]
    erased_until: Mapped[datetime | None]  # their earlier messages are never stored again
    preferences: Mapped[dict[str, Any]] = mapped_column(default=dict)

    @validates("name")
    def _update_name_key(self, _attribute: str, name: str) -> str:
        self.name_key = compute_name_key(name)
        return name

    @property
    def identity_key(self) -> str | int:
        """A key that all linked accounts of one person share."""
        return self.identity or self.id


class Channel(Base):
    __tablename__ = "channels"
    __table_args__ = (UniqueConstraint("platform", "external_id"),)

    id: Mapped[Id]
    platform: Mapped[str]
    external_id: Mapped[str]
    former_id: Mapped[str | None] = mapped_column(index=True)  # late events and exports still use it
    name: Mapped[str]
    kind: Mapped[ChannelKind] = mapped_column(default=ChannelKind.UNKNOWN)
    project_id: Mapped[ProjectId] = mapped_column(index=True)
    shared: Mapped[Flag]  # with its project; otherwise closed
    external: Mapped[Flag]
    joined: Mapped[Flag]  # the bot is in it
    members_synced_at: Mapped[datetime | None]  # None if the member list is invalid
    # Incremented by each invalidation, to detect a member list that was fetched before it.
    membership_version: Mapped[int] = mapped_column(default=0)
    # The platform capped or refused the last member list, so absence from `memberships` proves nothing.
    members_partial: Mapped[Flag] = mapped_column(server_default=false())
    direct_user_id: Mapped[PersonId | None] = mapped_column(index=True)  # the person in a direct chat
    inviter_id: Mapped[PersonId | None]
    on_call_id: Mapped[PersonId | None]
    paused: Mapped[Flag]
    retention_days: Mapped[int | None]
    erased_until: Mapped[datetime | None]  # earlier messages are never stored again
    digest: Mapped[Flag]
    digest_covered_until: Mapped[datetime | None]
    consecutive_dismissals: Mapped[int] = mapped_column(default=0)

    project: Mapped[Project] = relationship()
    direct_user: Mapped[Person | None] = relationship(foreign_keys="Channel.direct_user_id")


class Membership(Base):
    __tablename__ = "memberships"

    channel_id: Mapped[ChannelId] = mapped_column(primary_key=True)
    person_id: Mapped[PersonId] = mapped_column(primary_key=True, index=True)
    admin: Mapped[Flag]  # the channel's creator, owner or manager on the platform


class MembershipObservation(Base):
    """The latest evidence, other than a `Membership` row, that a person was or was not in a channel."""

    __tablename__ = "membership_observations"

    channel_id: Mapped[ChannelId] = mapped_column(primary_key=True)
    person_id: Mapped[PersonId] = mapped_column(primary_key=True, index=True)
    is_member: Mapped[bool]
    observed_at: Mapped[datetime]


class SyncState(Base):
    """A channel's backfill state. The row exists from the join notice until the bot's removal."""

    __tablename__ = "sync_states"

    channel_id: Mapped[ChannelId] = mapped_column(primary_key=True)
    joined_at: Mapped[Now]
    earliest: Mapped[datetime]  # older messages are not fetched
    gap_started_at: Mapped[datetime | None]  # the start of a gap that no backfill has started on
    due_at: Mapped[datetime | None] = mapped_column(index=True)  # when to fetch the next page
    synced_at: Mapped[datetime | None]  # when a backfill last finished
    cursor: Mapped[dict[str, Any]] = mapped_column(default=dict)  # of the running backfill; no text

    channel: Mapped[Channel] = relationship()


class ProjectAdmin(Base):
    __tablename__ = "project_admins"

    project_id: Mapped[ProjectId] = mapped_column(primary_key=True)
    person_id: Mapped[PersonId] = mapped_column(primary_key=True)
