"""Erases or edits a message, or deletes a record, together with the data derived from it."""

from collections.abc import Collection, Sequence
from datetime import datetime

from sqlalchemy import ColumnElement, and_, exists, or_, select, true, union

from tuskmate.memory import dependencies, locking
from tuskmate.memory.erasure import forward_removal, source_removal
from tuskmate.memory.records import ledger
from tuskmate.memory.search import unindex_terms
from tuskmate.storage.models.directory import Channel
from tuskmate.storage.models.forwards import ForwardLink
from tuskmate.storage.models.messages import Message, Stage
from tuskmate.storage.models.outbox import Dependency, Post
from tuskmate.storage.models.records import Kind, Record, RecordSource, RecordVersion, Status
from tuskmate.storage.session import Session
from tuskmate.text import typos


def build_tombstone(channel: Channel, external_id: str, sent_at: datetime) -> Message:
    """Return an erased message, which prevents `external_id` from being stored later."""
    return Message(
        channel=channel,
        external_id=external_id,
        text="",
        sent_at=sent_at,
        erased=True,
        searchable=False,
        stage=Stage.PROCESSED,
    )


def erase_message(session: Session, message: Message) -> None:
    if not message.erased or message.author_id:
        erase_messages(session, [message.id])


def erase_messages(
    session: Session,
    message_ids: Collection[int],
    *,
    preserved_records: ColumnElement[bool] = source_removal.NO_RECORD,
    preserved_post_ids: Collection[int] = (),
) -> None:
    """Erase the messages `message_ids`, without changing `preserved_records` or `preserved_post_ids`.

    A message that a preserved record quotes keeps its author, so that they can still erase the quote.
    """
    messages = _lock_messages(session, message_ids)
    forward_removal.remove_forwards(
        session, forward_removal.match_originals(messages), preserved_records=preserved_records
    )
    old_texts = {message.id: message.text for message in messages}
    preserved_sources = select(RecordSource.message_id).join(RecordSource.record).where(preserved_records)
    quoted_ids = set(session.scalars(preserved_sources.where(RecordSource.message_id.in_(message_ids))))
    unindex_terms(session, messages)
    for message in messages:
        message.text, message.files, message.mentions, message.edited_at = "", [], [], None
        message.erased, message.searchable, message.embedded_with = True, False, None
        message.stage = Stage.PROCESSED
        message.author_id = message.author_id if message.id in quoted_ids else None
    source_removal.remove_sources(session, old_texts, ~preserved_records)
    forward_removal.delete_links(session, old_texts.keys() - quoted_ids)
    is_preserved_post = and_(
        Dependency.derived_table == Post.__tablename__, Dependency.derived_id.in_(preserved_post_ids)
    )
    dependencies.invalidate_derived_texts(
        session, and_(Dependency.message_id.in_(message_ids), ~is_preserved_post), message_ids=message_ids
    )
    session.flush()
    session.expire_all()  # reloads `Message.author` from the new `author_id`


def apply_edit(session: Session, message: Message, text: str) -> None:
    """Replace the text of `message` with `text`, and erase the old text. A typo correction keeps records."""
    _lock_messages(session, [message.id])
    if message.erased:
        return
    old_text = message.text
    if typos.is_typo_correction(old_text, text):
        for source in session.scalars(select(RecordSource).filter_by(message_id=message.id)):
            source.quote = source.quote and typos.correct_quote(source.quote, old=old_text, new=text)
        is_affected: ColumnElement[bool] = Record.kind == Kind.SUMMARY
    else:
        is_affected = true()
        message.stage = Stage.AWAITING_ROUTING if message.stage == Stage.AWAITING_ROUTING else Stage.NEW
    source_removal.replace_message_text(session, message, text)
    source_removal.remove_sources(session, {message.id: old_text}, is_affected, new_text=text)


def delete_record(session: Session, record: Record, context: ledger.ChangeContext) -> None:
    """Erase the text of `record` from every version, and from the commands that supplied it."""
    locking.lock_ledger(session, record, context.message)
    command_texts = [] if record.kind == Kind.SUMMARY else _list_command_texts(session, record)
    source_removal.erase_record(session, record, context)
    for message, text in command_texts:
        if _has_undeleted_record(session, message):
            source_removal.replace_message_text(session, message, message.text.replace(text, "…"))
        elif message is not context.message:
            erase_message(session, message)


def lock_message_ledgers(session: Session, message_ids: Collection[int]) -> None:
    """Lock the ledgers of `message_ids` and of their records. If a message is forwarded, lock all."""
    citing_ids = union(
        select(RecordSource.record_id).where(RecordSource.message_id.in_(message_ids)),
        select(RecordVersion.record_id).where(RecordVersion.message_id.in_(message_ids)),
    )
    external_ids = select(Message.external_id).where(Message.id.in_(message_ids))
    locking.lock_ledgers(
        session,
        or_(
            Channel.id.in_(select(Message.channel_id).where(Message.id.in_(message_ids))),
            Channel.id.in_(select(Record.channel_id).where(Record.id.in_(citing_ids))),
            exists().where(ForwardLink.original_id.in_(external_ids), ForwardLink.line_count > 0),
        ),
    )


def _lock_messages(session: Session, message_ids: Collection[int]) -> Sequence[Message]:
    """Lock and return the messages, so that a concurrent transaction commits first or sees the change."""
    lock_message_ledgers(session, message_ids)
    return session.scalars(select(Message).where(Message.id.in_(message_ids)).with_for_update()).all()


def _list_command_texts(session: Session, record: Record) -> list[tuple[Message, str]]:
    """Return each command, such as `/save` or `edit`, that supplied text to `record`, with that text.

    Unlike an ordinary message, such a command is erased with its record.
    """
    command_texts = [(source.message, source.quote) for source in record.sources]
    for version in record.versions:
        if version.message_id:
            message = session.get_one(Message, version.message_id)
            is_text_change = version.change in ("saved", "edited")
            if is_text_change and source_removal.is_copied_from(version.text, message.text):
                command_texts.append((message, version.text))
            command_texts.append((message, version.change_reason))
    return [(message, text) for message, text in command_texts if text and message.addressed]


def _has_undeleted_record(session: Session, message: Message) -> bool:
    """Return True if an undeleted record cites `message`, as with notes that produced several tasks."""
    undeleted_ids = select(Record.id).where(Record.status != Status.DELETED, Record.kind != Kind.SUMMARY)
    citing_ids = undeleted_ids.join(Record.sources).where(RecordSource.message_id == message.id)
    return session.scalar(citing_ids.limit(1)) is not None
