"""The checks that precede every requested change of a record: visibility, permission and version."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime

from tuskmate.core.clock import get_utc_now
from tuskmate.memory import access, directory, locking
from tuskmate.memory.access import Principal
from tuskmate.memory.records import edits, ledger, queries
from tuskmate.storage.models.directory import Person
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.records import Kind, Record
from tuskmate.storage.session import Session

ASSIGNABLE_KINDS = (Kind.TASK, Kind.OWNER)


@dataclass(frozen=True)
class ChangeOptions:
    """The request's metadata, which every use case that changes a record accepts."""

    at: datetime = field(default_factory=get_utc_now)
    reason: str = ""
    message: Message | None = None  # the message that requested the change
    expected_version: int | None = None  # the version that the requester saw; None skips the check

    def build_context(self, principal: Principal) -> ledger.ChangeContext:
        reason = self.reason.strip()[: ledger.MAX_TEXT_LENGTH]
        return ledger.ChangeContext(principal.person, self.at, reason, self.message)


def is_own_account(session: Session, principal: Principal, person: Person | None) -> bool:
    return principal.person is not None and person in directory.list_accounts(session, principal.person)


def require_admin(session: Session, principal: Principal, record: Record) -> None:
    access.require_admin_rights(session, principal, record.channel)


def require_admin_or_assignee(session: Session, principal: Principal, record: Record) -> None:
    if record.kind not in ASSIGNABLE_KINDS or not is_own_account(session, principal, record.assignee):
        require_admin(session, principal, record)


def require_admin_or_proposer(session: Session, principal: Principal, record: Record) -> None:
    """Allow an admin or the author of the pending edit; without a pending edit, an admin or the assignee."""
    proposal = edits.get_pending_edit(record)
    if proposal is None:
        require_admin_or_assignee(session, principal, record)
    elif not is_own_account(session, principal, proposal.actor):
        require_admin(session, principal, record)


def lock_record(
    session: Session,
    principal: Principal,
    key: str,
    options: ChangeOptions,
    require_permission: Callable[[Session, Principal, Record], None] = require_admin_or_assignee,
    *,
    compare_text_only: bool = False,
    allow_summary: bool = False,
) -> Record:
    """Return the record `key`, locked and checked with `require_permission`.

    Raise `ConflictError` if it changed after `options.expected_version`. With `compare_text_only`, only
    a new text or an undo counts as a change.
    """
    record = queries.get_record(session, principal.scope, key)
    locking.lock_ledger(session, record, principal.audience)
    require_permission(session, principal, record)
    version = options.expected_version
    is_stale = version not in (None, record.version)
    if version is not None and compare_text_only:
        is_stale = ledger.is_changed_since(record, version)
    if is_stale or (record.kind == Kind.SUMMARY and not allow_summary):
        raise ledger.ConflictError
    return record
