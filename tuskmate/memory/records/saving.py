"""Use cases that save a decision or a fact, and compare it with the ledger."""

from dataclasses import dataclass

from sqlalchemy import func, select

from tuskmate.core.errors import CommandError, PermissionDeniedError
from tuskmate.jobs.remote_calls import SlowQueueRequired
from tuskmate.memory import access, locking
from tuskmate.memory.access import Principal
from tuskmate.memory.records import conflicts, expiration, ledger, queries
from tuskmate.memory.records.conflicts import Comparison
from tuskmate.memory.records.permissions import ChangeOptions
from tuskmate.memory.search import set_searchable
from tuskmate.services import Services
from tuskmate.storage.models.directory import Channel
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.records import CURRENT_STATUSES, Kind, Record, Status
from tuskmate.storage.session import Session


@dataclass(frozen=True)
class SaveResult:
    record: Record
    is_duplicate: bool = False  # `record` existed already, and gained a source
    is_duplicate_confirmed: bool = False  # this save confirmed the existing `record`
    is_comparison_deferred: bool = False  # the caller must schedule `compare_saved_record`


@dataclass(frozen=True)
class DeferredComparisonResult:
    record: Record
    duplicate: Record | None  # an earlier record that the LLM judged equivalent


def save_record(
    session: Session,
    principal: Principal,
    services: Services,
    text: str,
    options: ChangeOptions,
    *,
    kind: Kind = Kind.DECISION,
    source: Message | None = None,
) -> SaveResult:
    """Store `text` in the channel of `principal`, or add `source` to the record that it duplicates.

    A new record is active if `principal` is an admin, and else proposed. `source` must be in that channel.
    """
    channel, person = principal.get_audience(), principal.get_person()
    if source and source.channel_id != channel.id:
        raise PermissionDeniedError
    if not text.strip():
        raise CommandError("save.usage", save=services.settings.save_command)
    if len(text) > ledger.MAX_TEXT_LENGTH:
        raise CommandError("save.too_long", limit=ledger.MAX_TEXT_LENGTH)
    # The ledger lock makes one project's record ids commit in ascending order.
    is_in_project = Record.channel.has(Channel.project_id == channel.project_id)
    last_record_id = session.scalar(select(func.max(Record.id)).where(is_in_project)) or 0
    try:
        llm = services.get_llm(channel.project_id, "compare")
        comparison = conflicts.compare_with_ledger(session, principal, services, kind, text, llm)
        is_deferred = False
    except SlowQueueRequired:  # Store it now. Only an exact duplicate can be detected without the call.
        local_services = services.disable_remote_embedding()
        local_comparison = conflicts.compare_with_ledger(session, principal, local_services, kind, text, None)
        comparison, is_deferred = Comparison(local_comparison.restates), True
    locking.lock_ledger(session, channel, source, comparison.restates)
    if source:
        if source.erased:  # during the comparison
            raise CommandError("common.changed_meanwhile")
        set_searchable(session, source, True)
    if comparison.restates and comparison.restates.status in CURRENT_STATUSES:
        return _merge_duplicate(session, principal, comparison.restates, text, options, source)
    for concurrent_record in queries.list_records(
        session, principal.scope, Record.id > last_record_id, is_in_project, kinds=[kind], with_details=False
    ):
        if conflicts.is_restated(session, concurrent_record, text, channel):
            return _merge_duplicate(session, principal, concurrent_record, text, options, source)
    is_admin = access.has_admin_rights(session, principal, channel)
    sent_at = source.sent_at if source else options.at
    record = Record(
        kind=kind,
        text=text,
        status=Status.ACTIVE if is_admin else Status.PROPOSED,
        confirmed_by_id=person.id if is_admin else None,
        channel_id=channel.id,
        author_id=source.author_id if source else person.id,
        sent_at=sent_at,
        expires_at=expiration.compute_expiry(kind, text, sent_at.astimezone(options.at.tzinfo)),
    )
    ledger.add_record(session, record, options.build_context(principal), source=source, quote=text)
    for candidate in comparison.candidates:
        conflicts.add_conflict(session, older=candidate.record, newer=record, disputed=candidate.disputed)
    return SaveResult(record, is_comparison_deferred=is_deferred)


def compare_saved_record(
    session: Session, principal: Principal, services: Services, record_id: int
) -> DeferredComparisonResult | None:
    """Run the comparison that `save_record` deferred. Return None if it yields no replacement offer."""
    record = session.get_one(Record, record_id)
    if record.status not in CURRENT_STATUSES or not record.text or record.channel_id not in principal.scope:
        return None
    text, llm = record.text, services.get_llm(principal.get_audience().project_id, "compare")
    comparison = conflicts.compare_with_ledger(
        session, principal, services, record.kind, text, llm, before_id=record.id
    )
    locking.lock_ledger(session, record)
    if record.text != text:  # edited or erased during the call
        return None
    if duplicate := comparison.restates:  # `record` is stored already, and only a person may retire it
        conflicts.add_conflict(session, older=duplicate, newer=record)
    for candidate in comparison.candidates:
        conflicts.add_conflict(session, older=candidate.record, newer=record, disputed=candidate.disputed)
    older_records = [
        offer.older for offer in conflicts.list_replacement_offers(session, principal.scope, record)
    ]
    if not older_records:
        return None
    return DeferredComparisonResult(record, duplicate if duplicate in older_records else None)


def _merge_duplicate(
    session: Session,
    principal: Principal,
    record: Record,
    text: str,
    options: ChangeOptions,
    source: Message | None,
) -> SaveResult:
    if source:
        ledger.add_source(record, source, text)
    is_admin = access.has_admin_rights(session, principal, record.channel)
    if is_admin and record.expires_at:
        sent_at = source.sent_at if source else options.at
        record.expires_at = max(record.expires_at, sent_at + expiration.TRANSIENT_FACT_TTL)
    is_confirmed = is_admin and (record.status == Status.PROPOSED or record.unsupported)
    if is_confirmed:
        ledger.confirm_record(session, record, options.build_context(principal))
    return SaveResult(record, is_duplicate=True, is_duplicate_confirmed=is_confirmed)
