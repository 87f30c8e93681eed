"""The owners of a subject, and the current records about it."""

from collections.abc import Sequence
from dataclasses import dataclass

from tuskmate.memory.access import Principal
from tuskmate.memory.records import entities, owners, queries
from tuskmate.memory.search import search_records
from tuskmate.services import Services
from tuskmate.storage.models.records import CURRENT_STATUSES, Kind, Record, Status
from tuskmate.storage.session import Session

MAX_OWNER_RECORDS = 5
MAX_SUBJECT_RECORDS = 12
SUBJECT_KINDS = (Kind.OWNER, Kind.DECISION, Kind.FACT, Kind.TASK)


@dataclass(frozen=True)
class Ownership:
    best_match: Record
    other_matches: Sequence[Record]
    earlier_matches: Sequence[Record]  # older than `best_match` and on its subject, but not superseded
    predecessors: Sequence[Record]  # superseded by `best_match`


def find_ownership(session: Session, principal: Principal, subject: str) -> Ownership | None:
    records = owners.find_owner_records(session, principal.scope, subject)[:MAX_OWNER_RECORDS]
    if not records:
        return None
    queries.load_details(session, records)
    best_match, *other_records = records
    earlier_matches = [
        record
        for record in other_records
        if record.sent_at < best_match.sent_at and owners.has_same_subject(record, best_match)
    ]
    return Ownership(
        best_match,
        [record for record in other_records if record not in earlier_matches],
        earlier_matches,
        queries.list_predecessors(session, principal.scope, best_match),
    )


def list_subject_records(
    session: Session, principal: Principal, services: Services, subject: str
) -> list[Record]:
    """Return the current records about `subject`: confirmed before proposed, and then newest first."""
    scope = principal.scope
    hits = search_records(
        session,
        services,
        subject,
        channel_ids=scope.channel_ids,
        kinds=SUBJECT_KINDS,
        statuses=CURRENT_STATUSES,
        limit=MAX_SUBJECT_RECORDS,
        aliases=entities.find_aliases(session, scope, subject),
    )
    candidates = [
        *owners.find_owner_records(session, scope, subject),
        *entities.list_records_about(session, scope, subject, limit=MAX_SUBJECT_RECORDS),
        *(hit.record for hit in hits if hit.relevant),
    ]
    records = list(dict.fromkeys(candidates))[:MAX_SUBJECT_RECORDS]
    queries.load_details(session, records)
    return sorted(records, key=lambda record: (record.status == Status.PROPOSED, -record.sent_at.timestamp()))
