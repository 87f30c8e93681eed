"""Determines whether an export matches previously imported channels in workspace, and which is newer."""

import re
from dataclasses import dataclass
from datetime import datetime
from itertools import islice

from sqlalchemy import exists, func, select

from bot.slack import visibility
from bot.slack.export import ChannelDirectory, Export
from bot.slack.parser import PLATFORM
from tuskmate.core.clock import get_utc_now
from tuskmate.core.events import ChannelInfo, ChannelKind
from tuskmate.memory import directory
from tuskmate.storage.models.directory import Channel, Person, Project
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.sync import ChannelImport
from tuskmate.storage.session import Session
from tuskmate.text.normalization import normalize_text

# Ids that Slack issues are globally unique. Converters write short or sequential ones, such as T1 or T000001.
_ISSUED_TEAM_ID = re.compile(r"[TE](?!0*[0-9]{1,3}$)[A-Z0-9]{8,}")
MESSAGE_SAMPLE_SIZE = 200


@dataclass(frozen=True)
class Provenance:
    export: Export
    project: str | None  # the value of --project

    def resolve_channel(self, session: Session, channel_directory: ChannelDirectory) -> ChannelInfo:
        """Return the directory's channel, with a qualified id if an unrelated export has used its id."""
        channel_info = channel_directory.channel
        qualified_id = f"{channel_info.id}:{self._get_project_name()}:{self.export.workspace_id or ''}"
        channel = directory.find_channel(session, PLATFORM, channel_info.id)
        is_collision = (
            channel is not None
            and channel_info.kind != ChannelKind.UNKNOWN
            and not (channel.joined or channel.members_synced_at)
            and session.get(ChannelImport, channel.id) is not None
            and not self._is_same_workspace(session, channel)
            and not self._has_common_message(session, channel, channel_directory)
        )
        if is_collision or directory.find_channel(session, PLATFORM, qualified_id):
            return channel_info.model_copy(update={"id": qualified_id})
        return channel_info

    def record_import(self, session: Session, channel: Channel) -> None:
        channel_import = visibility.get_or_create_import(session, channel)
        channel_import.workspace_id = channel_import.workspace_id or self.export.workspace_id
        channel_import.exported_at = max(
            filter(None, [channel_import.exported_at, self.export.exported_at]), default=None
        )
        if self.project:
            channel_import.project_id = directory.get_or_create_project(session, self.project).id

    def close_private_channels(self, session: Session) -> list[str]:
        """Close the channels that this export shows are no longer public, and return their names."""
        statement = select(Channel).where(visibility.build_unjoined_public_filter()).order_by(Channel.name)
        channels = [
            channel for channel in session.scalars(statement).all() if self._must_close(session, channel)
        ]
        for channel in channels:
            visibility.close_channel(session, channel)
        return [channel.name for channel in channels]

    def _must_close(self, session: Session, channel: Channel) -> bool:
        listing, exported_at = self._find_listing(channel), self.export.exported_at
        if listing and listing.kind == ChannelKind.PUBLIC:
            return False
        if listing is None and not (self.export.has_public_channel_list and exported_at):
            return False
        channel_import = session.get(ChannelImport, channel.id)
        # A channel that was imported before origins were recorded is dated by its own messages.
        previous_export_at = (channel_import and channel_import.exported_at) or session.scalar(
            select(func.max(Message.sent_at)).where(Message.channel_id == channel.id, ~Message.live)
        )
        if previous_export_at is None and listing is None:
            return False
        if exported_at and previous_export_at and exported_at < previous_export_at:
            return False
        confirmations = [
            channel.members_synced_at,
            channel_import.confirmed_public_at if channel_import else None,
        ]
        if any(self._is_newer_than_export(confirmed_at) for confirmed_at in filter(None, confirmations)):
            return False
        return self._is_same_workspace(session, channel)

    def _is_newer_than_export(self, confirmed_at: datetime) -> bool:
        """`exported_at` is only a lower bound of the export's time, so an old confirmation may precede it."""
        exported_at = self.export.exported_at
        is_recent = get_utc_now() - confirmed_at < visibility.CHECK_INTERVAL
        return is_recent and (exported_at is None or confirmed_at > exported_at)

    def _is_same_workspace(self, session: Session, channel: Channel) -> bool:
        channel_import = session.get(ChannelImport, channel.id)
        project = session.get_one(
            Project, channel_import.project_id if channel_import else channel.project_id
        )
        is_same_project = self._get_project_name() in (project.name, channel.project.name)
        workspace_id = self.export.workspace_id
        is_issued_id = bool(workspace_id and _ISSUED_TEAM_ID.fullmatch(workspace_id))
        if workspace_id and channel_import and channel_import.workspace_id:
            is_unambiguous = is_issued_id or is_same_project or self.project is None
            return workspace_id == channel_import.workspace_id and is_unambiguous
        listing = self._find_listing(channel)
        if listing and (is_issued_id or (listing.name == channel.name and self.project is None)):
            return True
        if not (is_same_project or is_issued_id):
            return False
        return bool(listing and listing.name == channel.name) or self._has_common_author(session, channel)

    def _has_common_author(self, session: Session, channel: Channel) -> bool:
        author_ids = select(Message.author_id).where(Message.channel_id == channel.id)
        authors = session.scalars(select(Person).where(Person.id.in_(author_ids), ~Person.bot))
        names_by_id = {user.id: user.name for user in self.export.users_by_id.values()}
        return any(
            # A user fetched from the Slack API has an issued id, and may have been renamed since.
            author.external_id in names_by_id
            and (names_by_id[author.external_id] == author.name or author.guest is False)
            for author in authors
        )

    def _has_common_message(
        self, session: Session, channel: Channel, channel_directory: ChannelDirectory
    ) -> bool:
        timestamps = list(
            islice(self.export.iterate_timestamps(channel_directory.day_files), MESSAGE_SAMPLE_SIZE)
        )
        is_common = exists().where(Message.channel_id == channel.id, Message.external_id.in_(timestamps))
        listed_name = channel_directory.channel.name or channel_directory.channel.id
        return listed_name == channel.name and bool(session.scalar(select(is_common)))

    def _find_listing(self, channel: Channel) -> ChannelInfo | None:
        listings = self.export.channels_by_id
        return listings.get(channel.external_id.partition(":")[0]) or listings.get(channel.former_id or "")

    def _get_project_name(self) -> str:
        return normalize_text(self.project or PLATFORM)
