"""How recently stored channels and messages were compared with their platform."""

from datetime import datetime

from sqlalchemy.orm import Mapped, mapped_column

from tuskmate.storage.models.base import Base, ChannelId, Flag, MessageId, ProjectId


class ChannelGap(Base):
    """The latest period in which the bot may have missed a channel's edit and deletion events."""

    __tablename__ = "channel_gaps"

    channel_id: Mapped[ChannelId] = mapped_column(primary_key=True)
    ended_at: Mapped[datetime]
    last_message_id: Mapped[int]  # the highest `messages.id` at `ended_at`


class MessageVerification(Base):
    """The latest platform lookup of a message. It is valid until the channel's next gap."""

    __tablename__ = "message_verifications"

    message_id: Mapped[MessageId] = mapped_column(primary_key=True)
    checked_at: Mapped[datetime]
    was_listed: Mapped[Flag]  # the platform's API returned the message in this or an earlier lookup


class ChannelImport(Base):
    """The origin of a channel that was imported from a Slack export."""

    __tablename__ = "channel_imports"

    channel_id: Mapped[ChannelId] = mapped_column(primary_key=True)
    workspace_id: Mapped[str | None]  # Slack's team id; None if the export has none
    project_id: Mapped[ProjectId]  # the import's target project; the channel may since have moved
    exported_at: Mapped[datetime | None]  # the latest message time of the newest export that listed it
    confirmed_public_at: Mapped[datetime | None]  # when Slack's API last reported it as public


class PlatformConnection(Base):
    __tablename__ = "platform_connections"

    platform: Mapped[str] = mapped_column(primary_key=True)
    connected_at: Mapped[datetime]  # the start of the current uninterrupted connection
    downtime_ended_at: Mapped[datetime | None]  # the end of the latest long disconnection


class ThreadFetch(Base):
    """The latest complete fetch of a thread."""

    __tablename__ = "thread_fetches"

    channel_id: Mapped[ChannelId] = mapped_column(primary_key=True)
    thread: Mapped[str] = mapped_column(primary_key=True)
    started_at: Mapped[datetime]
