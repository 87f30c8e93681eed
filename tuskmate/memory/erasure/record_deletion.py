"""The use case that deletes a record."""

from dataclasses import replace

from tuskmate.memory.access import Principal
from tuskmate.memory.erasure import deletion
from tuskmate.memory.records import permissions
from tuskmate.memory.records.permissions import ChangeOptions
from tuskmate.storage.models.records import Record
from tuskmate.storage.session import Session


def delete_record(session: Session, principal: Principal, key: str, options: ChangeOptions) -> Record:
    """Erase the record `key` irreversibly. `options.reason` is not stored: a deleted record keeps no text."""
    record = permissions.lock_record(
        session,
        principal,
        key,
        options,
        permissions.require_admin,
        compare_text_only=True,
        allow_summary=True,
    )
    deletion.delete_record(session, record, replace(options, reason="").build_context(principal))
    return record
