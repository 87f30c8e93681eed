"""The records derived from a message, and whether the message is still current."""

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import select

from tuskmate.memory.access import AccessScope
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.records import Kind, Record, RecordSource, Status
from tuskmate.storage.session import Session


class Provenance:
    """Loads records of every channel, since a record outside `scope` still makes its source outdated."""

    def __init__(self, session: Session, scope: AccessScope, messages: Sequence[Message]) -> None:
        self._scope = scope
        self._records_by_message_id: dict[int, list[Record]] = defaultdict(list)
        statement = select(RecordSource.message_id, Record).join(RecordSource.record)
        is_source = RecordSource.message_id.in_([message.id for message in messages])
        for message_id, record in session.execute(statement.where(is_source, Record.kind != Kind.SUMMARY)):
            self._records_by_message_id[message_id].append(record)

    def list_records(self, message: Message) -> list[Record]:
        """Return the records of `message` that are in the access scope."""
        return [
            record for record in self._records_by_message_id[message.id] if record.channel_id in self._scope
        ]

    def is_retired(self, message: Message) -> bool:
        """Return True if a record of `message` was superseded, archived after confirmation, or edited."""
        return any(
            _is_retired(record) or _was_edited(record) for record in self._records_by_message_id[message.id]
        )

    def is_current(self, message: Message) -> bool:
        """Return False if `message` is retired, or an admin deleted its record or dismissed a saved one."""
        return not self.is_retired(message) and not any(
            record.status == Status.DELETED or (record.status == Status.DISMISSED and not record.extracted)
            for record in self.list_records(message)
        )


def _is_retired(record: Record) -> bool:
    """An expired proposal was never active, so it does not count as retired."""
    was_archived = record.status == Status.ARCHIVED and record.confirmed_by_id is not None
    return was_archived or record.status == Status.SUPERSEDED


def _was_edited(record: Record) -> bool:
    return record.version > 1 and record.versions[0].text != record.text
