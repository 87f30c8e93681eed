"""The background steps of a consent command: authorization, recovery of messages, and acknowledgement."""

from datetime import timedelta

from sqlalchemy import ColumnElement, exists, func, or_, select

from bot import ingestion
from bot.platform import Bot
from bot.sync import membership, reconnect
from skills.privacy import consent
from tuskmate.core.clock import get_utc_now
from tuskmate.core.events import ChannelKind, MessageEvent
from tuskmate.jobs import job_queries, job_queue
from tuskmate.jobs.job_queue import RunningJob
from tuskmate.jobs.payloads import (
    AuthorizeConsent,
    FetchHistoryPage,
    FinalizeConsent,
    IndexMessages,
    Payload,
    SyncChannels,
)
from tuskmate.memory import directory
from tuskmate.memory.consent import commands
from tuskmate.memory.ingestion import store_messages
from tuskmate.storage.models.consent import CommandStatus, ConsentCommand, DeferredMessage, ExcludedMessage
from tuskmate.storage.models.directory import Channel, SyncState
from tuskmate.storage.models.messages import Message
from tuskmate.storage.session import CommitPoints, Session

MAX_WAIT = timedelta(minutes=5)
POLL_SECONDS = 0.25


def authorize_commands(bot: Bot, session: Session, job: RunningJob[AuthorizeConsent]) -> None:
    """Resolve the channel's pending commands against a current member list, then ingest what was deferred."""
    channel, settings = session.get_one(Channel, job.payload.channel_id), bot.services.settings
    synced_commands = commands.list_pending(session, channel)
    for command in synced_commands:
        session.commit_at_each_yield(membership.ensure_members_synced(bot, session, channel, command.author))
    directory.lock_channel(session, channel)
    pending_commands = commands.list_pending(session, channel)
    if not set(pending_commands) <= set(synced_commands):
        return  # the newer command queued another job
    commands.resolve_commands(session, pending_commands)
    statement = select(DeferredMessage).filter_by(channel_id=channel.id).order_by(DeferredMessage.id)
    for deferred_message in session.scalars(statement).all():
        post, is_live = MessageEvent.model_validate(deferred_message.event), deferred_message.live
        session.delete(deferred_message)
        job_queue.enqueue_purge(session)
        if is_live:
            ingestion.ingest_post(session, settings, channel, post)
        else:
            store_messages(session, settings, channel, [post], is_gap_backfill=True)
            job_queue.enqueue_job(session, IndexMessages())


def finalize_command(bot: Bot, session: Session, job: RunningJob[FinalizeConsent]) -> None:
    command = session.get_one(ConsentCommand, job.payload.command_id)
    if (
        command.status == CommandStatus.APPLIED
        and command.action.excludes
        and not bot.services.database.is_embedded
    ):
        session.commit_at_each_yield(_wait_for_ingestion(session))
        commands.enforce_command(session, command)
        session.commit()
    if not command.acknowledged:
        require_known_consent(bot, session)  # unread history may override `command`
    if command.status == CommandStatus.APPLIED and not command.action.excludes:
        session.commit_at_each_yield(_refetch_excluded_messages(session, command))
    directory.lock_channel(session, command.channel)
    if not command.acknowledged:
        command.acknowledged = True
        consent.post_acknowledgement(bot.services, session, command)


def require_known_consent(bot: Bot, session: Session) -> None:
    """Raise `RetryLaterError`, for at most `MAX_WAIT`, while a consent command may be unread or pending."""
    now = get_utc_now()
    payload_types: list[type[Payload]] = [AuthorizeConsent, SyncChannels, FetchHistoryPage]
    for payload_type, platform in job_queries.list_imminent_tasks(
        session, payload_types, platforms=bot.platforms, window=timedelta(minutes=1)
    ):
        if payload_type is AuthorizeConsent:
            started_at = session.scalar(
                select(func.max(ConsentCommand.received_at)).filter_by(status=CommandStatus.PENDING)
            )
        elif payload_type is SyncChannels or _has_unread_gap(session, platform):
            started_at = reconnect.get_connection_time(session, platform)
        else:
            continue
        if started_at and now - started_at < MAX_WAIT:
            raise job_queue.RetryLaterError(POLL_SECONDS)


def _has_unread_gap(session: Session, platform: str) -> bool:
    is_gap_backfill = or_(SyncState.synced_at.is_not(None), Channel.kind == ChannelKind.DIRECT)
    is_due = (
        SyncState.channel_id == Channel.id,
        Channel.platform == platform,
        SyncState.due_at <= get_utc_now(),
    )
    return bool(session.scalar(select(exists().where(*is_due, is_gap_backfill))))


def _wait_for_ingestion(session: Session) -> CommitPoints:
    """Wait for transactions that began before the command committed, and so stored messages unchecked."""
    for channel in session.scalars(select(Channel)).all():
        directory.lock_channel(session, channel)
        yield


def _refetch_excluded_messages(session: Session, command: ConsentCommand) -> CommitPoints:
    """Schedule a history read wherever messages sent after `command` were dropped before it was known."""
    subject_ids = [subject.id for subject in commands.list_subjects(session, command)]
    in_scope: ColumnElement[bool]
    if command.action.targets_channel:
        in_scope = Channel.id.in_(subject_ids)
    else:
        in_scope = or_(Channel.kind != ChannelKind.DIRECT, Channel.direct_user_id.in_(subject_ids))
    affected_channel_ids = (
        select(Message.channel_id).join(ExcludedMessage).where(Message.sent_at > command.effective_at)
    )
    for channel in session.scalars(
        select(Channel).where(in_scope, Channel.id.in_(affected_channel_ids))
    ).all():
        state, since = membership.lock_sync_state(session, channel), command.effective_at
        if (
            state is None
            and channel.direct_user_id
            and reconnect.get_connection_time(session, channel.platform)
        ):
            session.add(state := SyncState(channel=channel, joined_at=since, earliest=since))
        if state:
            state.gap_started_at = min(since, state.gap_started_at or since)
            state.due_at = get_utc_now()
            reconnect.enqueue_backfill(session, channel.platform)
        yield
