"""Applies the consent commands in a Slack export. They are never acknowledged."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from bot import consent
from bot.platform import MALFORMED_PAYLOAD_ERRORS
from bot.slack import parser
from bot.slack.export import ChannelDirectory, Export
from tuskmate.core.events import ChannelKind, MessageDeletedEvent, MessageEvent
from tuskmate.core.settings import Settings
from tuskmate.memory import directory
from tuskmate.memory.consent import commands, timeline
from tuskmate.services import Services
from tuskmate.storage.models.consent import ConsentAction, ConsentCommand
from tuskmate.storage.models.directory import SyncState
from tuskmate.storage.session import Session


def may_contain_command(settings: Settings, events: Sequence[MessageEvent | MessageDeletedEvent]) -> bool:
    """Return True if `events` may contain a command, so an export without any is read only once."""
    return any(
        consent.parse_action(settings, _remove_mention(event))
        for event in events
        if isinstance(event, MessageEvent)
        and (len(event.mentions) == 1 or event.channel.kind == ChannelKind.DIRECT)
    )


def apply_commands(services: Services, export: Export) -> None:
    """Apply all commands of `export` together, since a command in one channel can override another's."""
    messages = [
        message for message in _list_requests(export) if consent.parse_action(services.settings, message.text)
    ]
    with services.database.begin_transaction() as session:
        added_commands = []
        for message in messages:
            channel = directory.upsert_channel(session, parser.PLATFORM, message.channel, current=False)
            directory.lock_channel(session, channel)
            if command := consent.add_command(session, services.settings, channel, message, live=False):
                command.acknowledged = True
                _limit_pause(session, command)
                added_commands.append(command)
        commands.resolve_commands(session, added_commands)


def _limit_pause(session: Session, command: ConsentCommand) -> None:
    """End a pause where the channel's backfill begins: its `resume` may be in neither source."""
    sync_state = session.get(SyncState, command.channel_id)
    if (
        command.action != ConsentAction.PAUSE
        or sync_state is None
        or command.effective_at >= sync_state.earliest
    ):
        return
    if not timeline.load_timeline(session, command.channel).excludes_timestamp(sync_state.earliest):
        timeline.add_change(session, command.channel, excluded=False, at=sync_state.earliest, live=False)


def _list_requests(export: Export) -> Iterator[MessageEvent]:
    """Yield the messages addressed to the bot. An export identifies the bot only by its own posts."""
    bot_ids_by_channel = {
        channel_directory.channel.id: set(_list_bot_ids(export, channel_directory))
        for channel_directory in export.directories
    }
    for bot_id in set[str]().union(*bot_ids_by_channel.values()):
        for channel_directory in export.directories:
            is_bot_chat = channel_directory.channel.kind == ChannelKind.DIRECT and bool(
                bot_ids_by_channel[channel_directory.channel.id]
            )
            for raw_message in export.iterate_objects(channel_directory.day_files):
                with suppress(*MALFORMED_PAYLOAD_ERRORS):
                    message = parser.parse_message(
                        raw_message, channel_directory.channel, parser.Identity(user=bot_id)
                    )
                    if isinstance(message, MessageEvent) and (message.mentions_bot or is_bot_chat):
                        yield message


def _list_bot_ids(export: Export, channel_directory: ChannelDirectory) -> Iterator[str]:
    for raw_message in export.iterate_objects(channel_directory.day_files):
        with suppress(*MALFORMED_PAYLOAD_ERRORS):
            if parser.is_own_message(raw_message, parser.Identity()):
                yield str(raw_message["user"])


def _remove_mention(message: MessageEvent) -> str:
    return (
        message.text.replace(f"@{message.mentions[0].id}", "").lstrip(" :,：，\xa0")
        if message.mentions
        else message.text
    )
