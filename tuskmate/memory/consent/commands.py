"""Authorizes and applies `opt out`, `opt in`, `pause` and `resume`."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import bindparam, select

from tuskmate.core.errors import PermissionDeniedError
from tuskmate.core.events import ChannelKind
from tuskmate.jobs import job_queue
from tuskmate.jobs.payloads import FinalizeConsent
from tuskmate.memory import access, directory
from tuskmate.memory.consent import enforcement, timeline
from tuskmate.storage.models.consent import CommandStatus, ConsentAction, ConsentCommand
from tuskmate.storage.models.directory import Channel
from tuskmate.storage.models.messages import Message
from tuskmate.storage.session import Session

_PENDING_COMMANDS = (
    select(ConsentCommand)
    .filter_by(channel_id=bindparam("channel"), status=CommandStatus.PENDING)
    .order_by(ConsentCommand.effective_at)
)


def submit_command(
    session: Session,
    principal: access.Principal,
    channel: Channel,
    action: ConsentAction,
    *,
    now: datetime,
    message: Message | None = None,
) -> None:
    """Apply `action` to `channel` or to the principal's person, unless ingestion applied it from `message`.

    The operator may pause and resume, but consent is personal. A person may opt out even after leaving.
    """
    if action != ConsentAction.OPT_OUT and not principal.is_authorized:
        raise PermissionDeniedError
    if action.targets_channel and channel is not principal.audience:
        access.require_admin_rights(session, principal, channel)
    directory.lock_channel(session, channel)
    if action.targets_channel and principal.is_operator:
        timeline.add_change(session, channel, excluded=action.excludes, at=now, live=True)
        enforcement.erase_excluded_messages(session, channel, since=now)
        return
    command = find_command(session, channel, message.external_id, action) if message else None
    if command is None:
        command = ConsentCommand(
            channel=channel,
            external_id=message.external_id if message else None,
            author=principal.get_person(),
            action=action,
            effective_at=(message.edited_at if message else None) or now,
            live=True,
            acknowledged=True,
        )
        session.add(command)
        session.flush()
    if command.status == CommandStatus.PENDING:
        resolve_commands(session, [command])
    if command.status == CommandStatus.REFUSED:
        raise PermissionDeniedError


def find_command(
    session: Session, channel: Channel, external_id: str, action: ConsentAction
) -> ConsentCommand | None:
    statement = select(ConsentCommand).filter_by(
        channel_id=channel.id, external_id=external_id, action=action
    )
    return session.scalar(statement.limit(1))


def list_pending(session: Session, channel: Channel) -> Sequence[ConsentCommand]:
    """Return the pending commands of `channel`, oldest first."""
    return session.scalars(_PENDING_COMMANDS, {"channel": channel.id}).all()


def list_subjects(session: Session, command: ConsentCommand) -> Sequence[timeline.Subject]:
    return (
        [command.channel]
        if command.action.targets_channel
        else directory.list_accounts(session, command.author)
    )


def _is_authorized(session: Session, command: ConsentCommand) -> bool:
    if not command.action.targets_channel or command.channel.kind == ChannelKind.DIRECT:
        return True
    return access.is_channel_admin(session, command.author, command.channel)


def is_overridden(session: Session, command: ConsentCommand) -> bool:
    subject = command.channel if command.action.targets_channel else command.author
    changes = timeline.load_timeline(session, subject).changes
    return any(change.effective_at > command.effective_at for change in changes)


def resolve_commands(session: Session, commands: Sequence[ConsentCommand]) -> None:
    """Apply or refuse pending `commands`. The caller holds their channel's lock.

    All changes are inserted before anything is erased, because one command may end another's interval.
    """
    for command in commands:
        command.status = CommandStatus.APPLIED if _is_authorized(session, command) else CommandStatus.REFUSED
        for subject in list_subjects(session, command) if command.status == CommandStatus.APPLIED else []:
            timeline.add_change(
                session, subject, excluded=command.action.excludes, at=command.effective_at, live=command.live
            )
    for command in commands:
        enforce_command(session, command)
        job_queue.enqueue_job(session, FinalizeConsent(command_id=command.id))


def enforce_command(session: Session, command: ConsentCommand) -> None:
    if command.status == CommandStatus.APPLIED and command.action.excludes:
        for subject in list_subjects(session, command):
            enforcement.erase_excluded_messages(session, subject, since=command.effective_at)
