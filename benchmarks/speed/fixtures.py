"""Rearrange the indexed export into large fixtures: a long channel, a long ledger, many channels."""

from datetime import datetime, time, timedelta

from sqlalchemy import ColumnElement, func, insert, select, update

from tuskmate.core.clock import get_utc_now
from tuskmate.core.events import ChannelInfo, ChannelKind
from tuskmate.memory import directory
from tuskmate.memory.search import index_terms
from tuskmate.storage import sequences
from tuskmate.storage.models.directory import Channel, Person
from tuskmate.storage.models.index import MessageEmbedding, MessagePosting, RecordEmbedding
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.records import Kind, Record, RecordSource, RecordVersion, Status
from tuskmate.storage.session import Session

SMALL_CHANNEL_SIZE, LARGE_CHANNEL_SIZE = 50, 50_000  # messages, in channels named "talk-50" and "talk-50000"
DECISION_COUNT = 10_000
PRIVATE_CHANNEL_COUNT, PRIVATE_CHANNEL_SIZE = 200, 100
YESTERDAY_MESSAGE_COUNT = 5_000
UNMOVED_MESSAGE_COUNT = 10  # the consistency check looks these up by channel, and would reindex on a miss


def create_fixtures(session: Session) -> None:
    sizes = {
        f"talk-{SMALL_CHANNEL_SIZE}": SMALL_CHANNEL_SIZE,
        f"talk-{LARGE_CHANNEL_SIZE}": LARGE_CHANNEL_SIZE,
    } | {f"private-{n}": PRIVATE_CHANNEL_SIZE for n in range(PRIVATE_CHANNEL_COUNT)}
    last_message_id = UNMOVED_MESSAGE_COUNT
    for name, size in sizes.items():
        kind = ChannelKind.PRIVATE if name.startswith("private-") else ChannelKind.PUBLIC
        _move_messages(session, name, kind, Message.id.between(last_message_id + 1, last_message_id + size))
        last_message_id += size
    _create_decisions(session)


def join_private_channels(session: Session, person: Person) -> None:
    for channel in session.scalars(select(Channel).where(Channel.name.startswith("private-"))).all():
        channel.joined, channel.members_synced_at = True, get_utc_now()
        directory.add_member(session, channel, person)


def fill_yesterday(session: Session) -> None:
    """Move the first messages of the export's remaining channels to yesterday."""
    start_time = datetime.combine(get_utc_now() - timedelta(days=1), time(6), get_utc_now().tzinfo)
    unmoved_ids = select(Message.id).where(
        Message.id
        > UNMOVED_MESSAGE_COUNT
        + SMALL_CHANNEL_SIZE
        + LARGE_CHANNEL_SIZE
        + PRIVATE_CHANNEL_COUNT * PRIVATE_CHANNEL_SIZE,
        ~Message.live,
    )
    for index, message_id in enumerate(
        session.scalars(unmoved_ids.order_by(Message.id).limit(YESTERDAY_MESSAGE_COUNT)).all()
    ):
        session.get_one(Message, message_id).sent_at = start_time + timedelta(seconds=index)


def _move_messages(session: Session, name: str, kind: ChannelKind, condition: ColumnElement[bool]) -> None:
    channel = directory.upsert_channel(session, "slack", ChannelInfo(id=name, name=name, kind=kind))
    posting_condition = MessagePosting.item_id.in_(select(Message.id).where(condition))
    for statement in (update(MessagePosting).where(posting_condition), update(Message).where(condition)):
        session.connection().execute(statement.values(channel_id=channel.id))


def _create_decisions(session: Session) -> None:
    """Create decisions that each copy the text and the vector of a long message."""
    embedded_messages = select(Message, MessageEmbedding).join(
        MessageEmbedding, MessageEmbedding.item_id == Message.id
    )
    long_messages = embedded_messages.join(Channel).where(Channel.shared, func.length(Message.text) > 50)
    sources = session.execute(long_messages.limit(DECISION_COUNT)).all()
    first_number = int(sequences.allocate_key(session, Record, "D").removeprefix("D-"))
    decisions = [
        Record(
            key=f"D-{first_number + index}",
            kind=Kind.DECISION,
            status=Status.ACTIVE,
            text=message.text,
            channel_id=message.channel_id,
            author_id=message.author_id,
            sent_at=message.sent_at,
            audited_at=get_utc_now(),
            version=1,
            embedded_with=message.embedded_with,
        )
        for index, (message, _) in enumerate(sources)
    ]
    session.add_all(decisions)
    index_terms(session, decisions)
    decision_sources = [(record, *source) for record, source in zip(decisions, sources, strict=True)]
    common_values = {"number": 1, "change": "saved", "status": Status.ACTIVE}
    versions = [
        common_values
        | {
            "record_id": record.id,
            "text": record.text,
            "at": record.sent_at,
            "effective_at": record.sent_at,
            "batch": record.key,
        }
        for record in decisions
    ]
    quotes = [
        {"record_id": record.id, "message_id": message.id, "quote": message.text}
        for record, message, _ in decision_sources
    ]
    vectors = [
        {"item_id": record.id, "model": embedding.model, "vector": embedding.vector}
        for record, _, embedding in decision_sources
    ]
    for table, rows in ((RecordVersion, versions), (RecordSource, quotes), (RecordEmbedding, vectors)):
        session.execute(insert(table), rows)
