"""Parses a Slack export into platform-neutral events, one day file at a time, and counts skipped messages."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

from bot.platform import MALFORMED_PAYLOAD_ERRORS, Json
from bot.slack import parser
from bot.slack.archive import ArchiveEntry, InvalidFileError
from tuskmate.core.errors import OperatorError
from tuskmate.core.events import ChannelInfo, ChannelKind, MessageDeletedEvent, MessageEvent, UserInfo
from tuskmate.memory.messages import MAX_CHARACTERS
from tuskmate.text.normalization import normalize_text

_DAY_FILENAME = re.compile(r"\d{4}-\d\d-\d\d")  # a copied file may have a suffix, such as " (1)"
_MENTION = re.compile(r"@(\w+)", re.ASCII)
_USER_LIST_FILENAMES = ("users.json", "org_users.json")
# If two channels match one directory, the later (more private) entry takes precedence.
_CHANNEL_KINDS_BY_FILENAME = {
    "channels.json": ChannelKind.PUBLIC,
    "groups.json": ChannelKind.PRIVATE,
    "mpims.json": ChannelKind.PRIVATE,
    "dms.json": ChannelKind.DIRECT,
}
_UNKNOWN_IDENTITY = parser.Identity()


@dataclass
class ImportStats:
    imported: int = 0
    skipped: Counter[str] = field(default_factory=Counter)  # by reason
    invalid_files: dict[str, str] = field(default_factory=dict)  # reason by file path
    closed_channels: list[str] = field(default_factory=list)  # names of channels that became private


@dataclass(frozen=True)
class ChannelDirectory:
    channel: ChannelInfo
    day_files: list[ArchiveEntry]


class Export:
    def __init__(
        self, entries: Sequence[ArchiveEntry], stats: ImportStats, *, stored_users: Mapping[str, UserInfo]
    ) -> None:
        """In `stored_users`, `guest` is set only for users whose profile came from the Slack API."""
        self._stats, self._stored_users = stats, stored_users
        self._team_id_counts = Counter[str]()
        channels_by_path = _load_channels(entries)
        self.channels_by_id = {channel.id: channel for channel in channels_by_path.values()}
        self.has_public_channel_list = any(entry.path.name.lower() == "channels.json" for entry in entries)
        day_files_by_path: dict[PurePosixPath, list[ArchiveEntry]] = {}
        for entry in entries:
            if _DAY_FILENAME.match(entry.path.name):
                day_files_by_path.setdefault(entry.path.parent, []).append(entry)
        self.directories = [
            ChannelDirectory(
                channels_by_path.get(_normalize_path(path)) or _build_unlisted_channel(path), day_files
            )
            for path, day_files in day_files_by_path.items()
        ]
        if not (self.directories or channels_by_path):
            raise OperatorError(
                "This is not a Slack export: it has no channels and no files like general/2025-01-31.json"
            )
        self.users_by_id = self._load_listed_users(entries) or self._collect_authors()

    @cached_property
    def workspace_id(self) -> str | None:
        """The most common team id in the user list, or else in the latest messages."""
        team_id_counts = self._team_id_counts or Counter(
            raw_message["team"]
            for raw_message in self.iterate_objects(self._get_last_day_files())
            if isinstance(raw_message.get("team"), str)
        )
        return max(sorted(team_id_counts), key=team_id_counts.__getitem__, default=None)

    @cached_property
    def exported_at(self) -> datetime | None:
        """The time of the latest message, since an export has no creation date."""
        return max(
            map(parser.parse_timestamp, self.iterate_timestamps(self._get_last_day_files())), default=None
        )

    def iterate_timestamps(self, day_files: Iterable[ArchiveEntry]) -> Iterator[str]:
        timestamps = (str(raw_message.get("ts")).strip() for raw_message in self.iterate_objects(day_files))
        return filter(parser.TIMESTAMP_PATTERN.fullmatch, timestamps)

    def iterate_objects(self, entries: Iterable[ArchiveEntry]) -> Iterator[Json]:
        """Yield the JSON objects in `entries`, skipping invalid files and other values."""
        return (item for entry in entries for item in self._load_entry(entry) if isinstance(item, dict))

    def _get_last_day_files(self) -> list[ArchiveEntry]:
        return [
            max(channel_directory.day_files, key=lambda day_file: day_file.path.name)
            for channel_directory in self.directories
        ]

    def read_events(
        self, channel_directory: ChannelDirectory, on_read: Callable[[int], None]
    ) -> Iterator[MessageEvent | MessageDeletedEvent]:
        for day_file in channel_directory.day_files:
            for raw_message in self._load_entry(day_file):
                event = _parse_raw_message(raw_message, channel_directory.channel)
                if isinstance(event, str):
                    self._stats.skipped[event] += 1
                else:
                    yield self._resolve_users(event) if isinstance(event, MessageEvent) else event
            on_read(day_file.size)

    def _load_entry(self, entry: ArchiveEntry) -> list[Any]:
        try:
            return entry.load_json_list()
        except InvalidFileError as error:
            self._stats.invalid_files[str(entry.path)] = str(error)
            return []

    def _load_listed_users(self, entries: Sequence[ArchiveEntry]) -> dict[str, UserInfo]:
        users_by_id = {}
        user_lists = (entry for entry in entries if entry.path.name.lower() in _USER_LIST_FILENAMES)
        for raw_user in self.iterate_objects(user_lists):
            with suppress(*MALFORMED_PAYLOAD_ERRORS):
                users_by_id[raw_user["id"]] = self._parse_listed_user(raw_user)
                if isinstance(team_id := raw_user.get("team_id"), str) and team_id:
                    self._team_id_counts[team_id] += 1
        return users_by_id

    def _parse_listed_user(self, raw_user: Any) -> UserInfo:
        """Qualify a colliding id with the user's name: converters omit `team_id` and reuse user ids."""
        user = parser.parse_user(raw_user, _UNKNOWN_IDENTITY)
        stored_user = self._stored_users.get(user.id, user)
        is_id_collision = (
            not raw_user.get("team_id") and user.name and stored_user.name not in (user.name, user.id)
        )
        return user.model_copy(update={"id": f"{user.id}:{user.name}"}) if is_id_collision else user

    def _collect_authors(self) -> dict[str, UserInfo]:
        """Collect user names from all messages in advance, as a mention may precede a user's first post."""
        events = (
            _parse_raw_message(raw_message, channel_directory.channel)
            for channel_directory in self.directories
            for raw_message in self.iterate_objects(channel_directory.day_files)
        )
        return {
            event.author.id: event.author
            for event in events
            if isinstance(event, MessageEvent) and event.author.name
        }

    def _resolve_users(self, message: MessageEvent) -> MessageEvent:
        mentions = {user.id: self._resolve_user(user) for user in message.mentions}
        text = _MENTION.sub(
            lambda match: f"@{mentions[match[1]].id}" if match[1] in mentions else match[0], message.text
        )
        resolved_fields = {
            "author": self._resolve_user(message.author),
            "mentions": tuple(mentions.values()),
            "text": text,
        }
        return message.model_copy(update=resolved_fields)

    def _resolve_user(self, user: UserInfo) -> UserInfo:
        if user.id in self._stored_users and self._stored_users[user.id].guest is not None:
            return UserInfo(id=user.id)
        return self.users_by_id.get(user.id, user)


def _parse_raw_message(raw_message: Any, channel: ChannelInfo) -> MessageEvent | MessageDeletedEvent | str:
    """Return the event for `raw_message`, or the reason for skipping it."""
    try:
        if parser.is_system_message(raw_message):
            return "joins, leaves and other notices"
        if parser.is_own_message(raw_message, _UNKNOWN_IDENTITY):
            return "Tuskmate's own replies"
        timestamps = {
            key: str(raw_message[key]).strip() for key in ("ts", "thread_ts") if raw_message.get(key)
        }
        if not parser.TIMESTAMP_PATTERN.fullmatch(timestamps.get("ts", "")):
            return "without a valid timestamp"
        event = parser.parse_message(raw_message | timestamps, channel, _UNKNOWN_IDENTITY)
        if isinstance(event, MessageEvent) and len(event.text) > MAX_CHARACTERS:
            return f"longer than {MAX_CHARACTERS:,} characters"
        return event or "without text or author"
    except MALFORMED_PAYLOAD_ERRORS:
        return "not shaped like a message"


def _load_channels(entries: Sequence[ArchiveEntry]) -> dict[str, ChannelInfo]:
    """Return the listed channels by directory path. An Enterprise export has lists per workspace."""
    channels_by_path = {}
    for filename, kind in _CHANNEL_KINDS_BY_FILENAME.items():
        for entry in (entry for entry in entries if entry.path.name.lower() == filename):
            for channel in _load_channel_list(entry, kind):
                for directory_name in (channel.id, channel.name or channel.id):
                    channels_by_path[_normalize_path(entry.path.parent / directory_name)] = channel
    return channels_by_path


def _load_channel_list(entry: ArchiveEntry, kind: ChannelKind) -> list[ChannelInfo]:
    # Abort: without the list, channels would get fallback ids and be duplicated by a later import.
    try:
        return [_parse_listed_channel(raw_channel, kind) for raw_channel in entry.load_json_list()]
    except (InvalidFileError, *MALFORMED_PAYLOAD_ERRORS) as error:
        reason = error if isinstance(error, InvalidFileError) else "not a list of channels"
        raise OperatorError(
            f"{entry.path} is {reason}, so nothing was imported. It says which channels are private."
        ) from None


def _parse_listed_channel(raw_channel: Any, kind: ChannelKind) -> ChannelInfo:
    if kind == ChannelKind.PUBLIC and raw_channel.get("is_private"):
        kind = ChannelKind.PRIVATE
    return ChannelInfo(id=raw_channel["id"], name=raw_channel.get("name"), kind=kind)


def _build_unlisted_channel(path: PurePosixPath) -> ChannelInfo:
    """Return a channel of kind UNKNOWN, which is never shared, since its visibility is not listed."""
    return ChannelInfo(id=f"folder:{normalize_text(path.name)}", name=path.name, kind=ChannelKind.UNKNOWN)


def _normalize_path(path: PurePosixPath) -> str:
    return normalize_text(str(path))
