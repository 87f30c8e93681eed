"""Use cases that change a record's status.

Editing and confirming need extraction, so they are in `memory.record_editing`. Deleting is in
`memory.erasure.record_deletion`.
"""

from datetime import datetime, timedelta

from sqlalchemy import select

from tuskmate.core.errors import CommandError
from tuskmate.memory import locking
from tuskmate.memory.access import Principal
from tuskmate.memory.records import conflicts, edits, ledger, permissions, queries
from tuskmate.memory.records.permissions import ChangeOptions
from tuskmate.storage.models.records import CURRENT_STATUSES, Record, RecordVersion
from tuskmate.storage.session import Session

LAST_CHANGE_TTL = timedelta(days=1)


def dismiss_record(session: Session, principal: Principal, key: str, options: ChangeOptions) -> Record:
    """Dismiss the record's pending edit if it has one, and otherwise the proposed record."""
    record = permissions.lock_record(session, principal, key, options, permissions.require_admin_or_proposer)
    if edits.get_pending_edit(record):
        edits.reject_edit(session, record, options.build_context(principal))
    else:
        ledger.dismiss_record(session, record, options.build_context(principal))
        record.channel.consecutive_dismissals += record.extracted
    return record


def retire_record(session: Session, principal: Principal, key: str, options: ChangeOptions) -> Record:
    record = permissions.lock_record(session, principal, key, options)
    ledger.archive_record(session, record, options.build_context(principal))
    return record


def replace_record(
    session: Session,
    principal: Principal,
    key: str,
    options: ChangeOptions,
    *,
    older_key: str,
    expected_older_version: int | None = None,
) -> Record:
    """Make the record `key` the successor of `older_key`, and return it.

    Passing `expected_older_version` accepts a replacement offer, which must still be open.
    """
    older_record = queries.get_record(session, principal.scope, older_key)
    newer_record = permissions.lock_record(
        session, principal, key, options, compare_text_only=True, allow_summary=True
    )
    locking.lock_ledger(session, older_record)
    if expected_older_version is not None:
        offers = conflicts.list_replacement_offers(session, principal.scope, newer_record)
        is_offered = any(offer.older is older_record for offer in offers)
        if not is_offered or ledger.is_changed_since(older_record, expected_older_version):
            raise ledger.ConflictError
    if not ledger.may_replace(session, older=older_record, newer=newer_record):
        raise ledger.ConflictError(
            _get_replacement_error_code(older_record, newer_record), older=older_key, newer=key
        )
    permissions.require_admin(session, principal, older_record)
    ledger.replace_record(
        session, older=older_record, newer=newer_record, change_context=options.build_context(principal)
    )
    newer_record.channel.consecutive_dismissals = 0
    return newer_record


def keep_both(session: Session, principal: Principal, key: str, options: ChangeOptions) -> Record:
    """Confirm the record `key`, and decline each of its replacement offers."""
    record = permissions.lock_record(session, principal, key, options, compare_text_only=True)
    offers = conflicts.list_replacement_offers(session, principal.scope, record)
    ledger.keep_both(session, record, offers, options.build_context(principal))
    record.channel.consecutive_dismissals = 0
    return record


def undo_change(session: Session, principal: Principal, key: str, options: ChangeOptions) -> Record:
    """Undo the last change of the record `key`, and the changes of other records in the same batch."""
    record = permissions.lock_record(session, principal, key, options, _require_undo_permission)
    for batch_record in ledger.list_undoable_records(session, principal.scope, record):
        _require_undo_permission(session, principal, batch_record)
        actor = ledger.get_last_change(batch_record).actor
        # Otherwise an assignee could undo an admin's confirmation, and then edit without review.
        if actor and not permissions.is_own_account(session, principal, actor):
            permissions.require_admin(session, principal, batch_record)
    ledger.undo_change(session, principal.scope, record, options.build_context(principal))
    return record


def get_last_changed_record(session: Session, principal: Principal, now: datetime) -> Record:
    """Return the record that `principal` changed last, unless that change is old or not its latest."""
    row = session.execute(
        select(Record, RecordVersion.number)
        .join(Record.versions)
        .where(
            Record.channel_id.in_(principal.scope.channel_ids),
            RecordVersion.actor_id == principal.get_person().id,
            RecordVersion.at > now - LAST_CHANGE_TTL,
        )
        .order_by(RecordVersion.at.desc(), RecordVersion.number.desc())
        .limit(1)
    ).first()
    if row is None or row[0].version != row[1]:
        raise CommandError("rulings.undo_what")
    return row[0]


def _require_undo_permission(session: Session, principal: Principal, record: Record) -> None:
    if record.pending_edit_version == record.version:
        permissions.require_admin_or_proposer(session, principal, record)
    else:
        permissions.require_admin_or_assignee(session, principal, record)


def _get_replacement_error_code(older: Record, newer: Record) -> str:
    if older is newer or older.kind != newer.kind:
        return "rulings.replace_unlike"
    are_both_current = older.status in CURRENT_STATUSES and newer.status in CURRENT_STATUSES
    return "rulings.replace_wider" if are_both_current else "rulings.replace_retired"
