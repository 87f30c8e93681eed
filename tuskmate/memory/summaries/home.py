"""The content of a person's home page."""

from collections.abc import Sequence
from dataclasses import dataclass

from tuskmate.memory.access import Principal
from tuskmate.memory.records import listing, queries, tasks
from tuskmate.storage.models.records import Kind, Record, Status
from tuskmate.storage.session import Session

MAX_SECTION_ITEMS = 5


@dataclass(frozen=True)
class HomePage:
    tasks: Sequence[Record]  # all of the person's open tasks
    pending_records: Sequence[Record]
    recent_decisions: Sequence[Record]


def get_home_page(session: Session, principal: Principal) -> HomePage:
    return HomePage(
        tasks=tasks.list_tasks(session, principal, assignee=principal.get_person()),
        pending_records=listing.list_pending_records(session, principal, limit=MAX_SECTION_ITEMS).records,
        recent_decisions=queries.list_records(
            session, principal.scope, kinds=[Kind.DECISION], statuses=[Status.ACTIVE], limit=MAX_SECTION_ITEMS
        ),
    )
