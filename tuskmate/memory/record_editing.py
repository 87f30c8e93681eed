"""Use cases that can set a record's text. They re-extract its fields, so they are above `extraction`."""

from dataclasses import replace

from tuskmate.core.errors import CommandError
from tuskmate.core.settings import Settings
from tuskmate.memory import access
from tuskmate.memory.access import Principal
from tuskmate.memory.extraction.edited_fields import extract_changed_fields
from tuskmate.memory.records import edits, ledger, permissions
from tuskmate.memory.records.permissions import ChangeOptions
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.records import Record, Status
from tuskmate.storage.session import Session


def edit_record(
    session: Session,
    principal: Principal,
    settings: Settings,
    key: str,
    options: ChangeOptions,
    *,
    text: str,
    raw_text: str | None = None,
) -> Record:
    """Set the record's text, or only propose `text` if the record is active and `principal` is no admin.

    `raw_text` is `text` and `options.reason` as typed. A proposal stores it, so that it matches its message.
    """
    record = permissions.lock_record(session, principal, key, options, _require_edit_permission)
    text, change_context = text.strip(), options.build_context(principal)
    if not text or len(text) > ledger.MAX_TEXT_LENGTH:
        raise CommandError("rulings.how_to_edit", key=key, limit=ledger.MAX_TEXT_LENGTH)
    if record.status != Status.ACTIVE or access.has_admin_rights(session, principal, record.channel):
        fields = extract_changed_fields(session, settings, record, text, change_context)
        edits.apply_edit(session, record, text, fields, change_context)
        return record
    proposal = edits.get_pending_edit(record)
    if proposal and not permissions.is_own_account(session, principal, proposal.actor):
        raise CommandError("rulings.edit_pending", key=key)
    edits.propose_edit(session, record, raw_text or edits.join_reason(text, options.reason), change_context)
    return record


def confirm_record(
    session: Session, principal: Principal, settings: Settings, key: str, options: ChangeOptions
) -> Record:
    """Accept the record's pending edit if it has one, and otherwise confirm the record."""
    record = permissions.lock_record(session, principal, key, options, _require_confirm_permission)
    if proposal := edits.get_pending_edit(record):
        message = session.get_one(Message, proposal.message_id) if proposal.message_id else None
        text, reason = edits.split_reason(proposal.change_reason)
        proposal_context = ledger.ChangeContext(proposal.actor, proposal.at, message=message)
        fields = extract_changed_fields(session, settings, record, text, proposal_context)
        change_context = replace(options, reason=reason, message=message).build_context(principal)
        edits.apply_edit(session, record, text, fields, change_context)
    else:
        ledger.confirm_record(session, record, options.build_context(principal))
        record.channel.consecutive_dismissals = 0
    return record


def _require_edit_permission(session: Session, principal: Principal, record: Record) -> None:
    """Allow any person to propose an edit of an active record."""
    if record.status != Status.ACTIVE or principal.person is None:
        permissions.require_admin_or_assignee(session, principal, record)


def _require_confirm_permission(session: Session, principal: Principal, record: Record) -> None:
    if edits.get_pending_edit(record):
        permissions.require_admin(session, principal, record)
    else:
        permissions.require_admin_or_assignee(session, principal, record)
