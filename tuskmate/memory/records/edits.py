"""Editing a record's text, directly or through a proposal that an admin accepts or rejects.

A proposal is a version that changes no content. Its `change_reason` holds the proposed text, so that text is
erased with the proposer's message, with the proposer's data and with the record.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sqlalchemy import ColumnElement, and_

from tuskmate.memory import locking
from tuskmate.memory.records import entities, ledger
from tuskmate.storage.models.records import Record, RecordVersion, Status
from tuskmate.storage.session import Session

_REASON_MARKER = re.compile(r"[,;，；]? ?(?:(?<![a-z])(?:reason|why)|原因|理由)\s*[:：]", re.IGNORECASE)
MAX_PROPOSAL_LENGTH = 2 * ledger.MAX_TEXT_LENGTH


def split_reason(proposal_text: str) -> tuple[str, str]:
    """Split `proposal_text` into the new text and the reason that follows a "reason:" marker."""
    text, *reason = _REASON_MARKER.split(proposal_text[:MAX_PROPOSAL_LENGTH], maxsplit=1)
    return text.strip(), "".join(reason).strip()


def join_reason(text: str, reason: str) -> str:
    return f"{text} reason: {reason}" if reason else text


def get_pending_edit(record: Record) -> RecordVersion | None:
    if record.status != Status.ACTIVE or record.pending_edit_version is None:
        return None
    version = record.versions[record.pending_edit_version - 1]
    return version if version.change_reason else None


def build_pending_edit_filter() -> ColumnElement[bool]:
    """Return the SQL condition for records on which `get_pending_edit` returns a version."""
    is_pending = and_(RecordVersion.number == Record.pending_edit_version, RecordVersion.change_reason != "")
    return and_(Record.status == Status.ACTIVE, Record.versions.any(is_pending))


def propose_edit(session: Session, record: Record, text: str, change_context: ledger.ChangeContext) -> None:
    locking.lock_ledger(session, record)
    ledger.change_record(
        session,
        record,
        replace(change_context, reason=text[:MAX_PROPOSAL_LENGTH].strip()),
        "edit_proposed",
        allowed_statuses=[Status.ACTIVE],
        pending_edit_version=record.version + 1,
    )


def reject_edit(session: Session, record: Record, change_context: ledger.ChangeContext) -> None:
    ledger.change_record(
        session,
        record,
        change_context,
        "edit_rejected",
        allowed_statuses=[Status.ACTIVE],
        pending_edit_version=None,
    )


def apply_edit(
    session: Session,
    record: Record,
    text: str,
    fields: Mapping[str, Any],
    change_context: ledger.ChangeContext,
) -> None:
    """Set `text` and the `fields` extracted from it. The actor becomes an active record's confirmer."""
    locking.lock_ledger(session, record)
    retained_entities = entities.list_entities_named_in(session, record, text)
    ledger.change_record(
        session,
        record,
        change_context,
        "edited",
        text=text,
        unsupported=False,
        confirmed_by_id=ledger.get_confirmer_id(record, change_context),
        pending_edit_version=None,
        entity_set=record.version + 1,
        **fields,
    )
    entities.link_entities(session, record, [*entities.extract_from_fields(record), *retained_entities])
