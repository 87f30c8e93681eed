"""The use case that returns a record with its history."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import joinedload

from tuskmate.memory.access import Principal
from tuskmate.memory.records import queries
from tuskmate.storage.models.directory import Person
from tuskmate.storage.models.records import Record, RecordVersion
from tuskmate.storage.session import Session

REPLACEMENT_CHANGES = ("replaces", "replaced")


@dataclass(frozen=True)
class RecordHistory:
    record: Record  # with `versions` and `sources` loaded
    assignees_by_id: Mapping[int, Person]  # of every version
    counterparts_by_batch: Mapping[str, Record]  # the other record of each replacement, if it is visible
    replacement_chain: Sequence[Record]  # oldest first, including `record`


def get_record_history(session: Session, principal: Principal, key: str) -> RecordHistory:
    record = queries.get_record(session, principal.scope, key)
    chain = queries.list_replacement_chain(session, principal.scope, record)  # loads the details of `record`
    assignee_ids = {version.assignee_id for version in record.versions if version.assignee_id}
    assignees = session.scalars(select(Person).where(Person.id.in_(assignee_ids)))
    batches = {version.batch for version in record.versions if version.change in REPLACEMENT_CHANGES}
    counterpart_rows = session.execute(
        queries.select_visible_records(
            principal.scope, RecordVersion.batch.in_(batches), Record.id != record.id
        )
        .join(Record.versions)
        .add_columns(RecordVersion.batch)
        .options(joinedload(Record.channel))
    )
    return RecordHistory(
        record,
        {person.id: person for person in assignees},
        {batch: counterpart for counterpart, batch in counterpart_rows},
        chain,
    )
