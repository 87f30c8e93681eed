"""Imports a Slack export in short transactions, so that it does not block a running bot."""

from collections.abc import Callable, Sequence
from itertools import batched

from sqlalchemy import select
from sqlalchemy.exc import IntegrityError
from tenacity import retry, retry_if_exception_type, stop_after_attempt

from bot.slack import export_consent
from bot.slack.export import ChannelDirectory, Export, ImportStats
from bot.slack.parser import PLATFORM
from bot.slack.provenance import Provenance
from tuskmate.core.events import MessageDeletedEvent, MessageEvent, UserInfo
from tuskmate.memory import directory
from tuskmate.memory.ingestion import erase_deleted_message, store_messages
from tuskmate.services import Services
from tuskmate.storage.models.directory import Channel, Person

BATCH_SIZE = 200


def load_stored_users(services: Services) -> dict[str, UserInfo]:
    with services.database.begin_transaction() as session:
        rows = session.execute(
            select(Person.external_id, Person.name, Person.guest).filter_by(platform=PLATFORM)
        )
        return {user_id: UserInfo(id=user_id, name=name, guest=guest) for user_id, name, guest in rows}


def import_export(
    services: Services,
    export: Export,
    stats: ImportStats,
    *,
    project: str | None,
    on_read: Callable[[int], None],
) -> None:
    """Store `export` and update `stats`. Stored messages are skipped, so a rerun resumes the import."""
    provenance = Provenance(export, project)
    # Close channels first, so that no private message is stored as shared.
    with services.database.begin_transaction() as session:
        stats.closed_channels += provenance.close_private_channels(session)
    consent_applied = False
    for channel_directory in export.directories:
        channel_id = _upsert_channel(services, provenance, channel_directory)
        events = export.read_events(channel_directory, on_read)
        for batch in batched(events, BATCH_SIZE, strict=False):
            if not consent_applied and export_consent.may_contain_command(services.settings, batch):
                export_consent.apply_commands(services, export)
                consent_applied = True
            added_count = _store_batch(services, channel_id, batch)
            deleted_count = sum(isinstance(event, MessageDeletedEvent) for event in batch)
            stats.imported += added_count
            stats.skipped["deleted"] += deleted_count
            stats.skipped["already stored, or not to be kept"] += len(batch) - added_count - deleted_count


def _upsert_channel(services: Services, provenance: Provenance, channel_directory: ChannelDirectory) -> int:
    with services.database.begin_transaction() as session:
        channel_info = provenance.resolve_channel(session, channel_directory)
        channel = directory.upsert_channel(session, PLATFORM, channel_info, current=False)
        provenance.record_import(session, channel)
        project = directory.get_or_create_project(session, provenance.project) if provenance.project else None
        if project and project is not channel.project:
            directory.link_channel(session, channel, project, share=directory.stays_shared(channel, project))
        return channel.id


# A running bot's backfill may insert the same messages concurrently.
@retry(retry=retry_if_exception_type(IntegrityError), stop=stop_after_attempt(3), reraise=True)
def _store_batch(
    services: Services, channel_id: int, batch: Sequence[MessageEvent | MessageDeletedEvent]
) -> int:
    with services.database.begin_transaction() as session:
        channel = session.get_one(Channel, channel_id)
        directory.lock_channel(session, channel)
        for event in batch:
            if isinstance(event, MessageDeletedEvent):
                erase_deleted_message(session, channel, event)
        message_events = [event for event in batch if isinstance(event, MessageEvent)]
        return len(store_messages(session, services.settings, channel, message_events))
