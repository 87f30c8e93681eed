"""Resolve references such as "that", "and when?" and 第二个 against earlier turns."""

from collections.abc import Sequence
from dataclasses import dataclass

from tuskmate.core.replies import Block, Reply
from tuskmate.inference.classifier import Label
from tuskmate.memory import outbox, query_analysis
from tuskmate.memory.access import AccessScope
from tuskmate.memory.answering.conversations import Turn
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.outbox import Post
from tuskmate.storage.models.records import Record
from tuskmate.storage.session import Session
from tuskmate.text.record_keys import find_keys


@dataclass(frozen=True)
class Referent:
    subject: str  # the search terms
    items: list[Message | Record]


def resolve_reference(
    session: Session, scope: AccessScope, question: str, turns: Sequence[Turn]
) -> Referent | None:
    """Return what `question` refers to, or None if `turns` contain no candidate."""
    ordinal = query_analysis.parse_ordinal(question)
    item_lists: list[list[Message | Record]] = []
    subject_message: Message | None = None
    for turn in reversed(turns):
        if isinstance(turn, Post):
            reply = outbox.load_reply(turn)
            if reply and (ordinal is not None or not reply.found_nothing):
                item_lists += filter(None, [_load_listed_items(session, scope, reply)])
        elif ordinal is None and query_analysis.parse_ordinal(turn.text) and item_lists:
            break  # the item that this turn selected is the subject of all later turns
        elif _has_own_subject(turn) and (item_lists or ordinal is None):
            subject_message = turn
            break
    if ordinal is not None:
        options = next((items for items in item_lists if len(items) >= max(ordinal, 2)), None)
        return _build_referent(options[ordinal - 1 if ordinal > 0 else ordinal]) if options else None
    first_items = list(dict.fromkeys(items[0] for items in item_lists[:1] + item_lists[-1:]))
    if (
        subject_message
        and not find_keys(subject_message.text)
        and (subject := query_analysis.extract_subject(subject_message.text))
    ):
        return Referent(subject, first_items or ([subject_message] if subject_message.searchable else []))
    return _build_referent(*first_items) if first_items else None


def _has_own_subject(message: Message) -> bool:
    return message.label != Label.THANKS and not query_analysis.is_context_dependent(message.text)


def _build_referent(*items: Message | Record) -> Referent:
    return Referent(query_analysis.extract_subject(items[-1].text), list(items))


def _load_listed_items(session: Session, scope: AccessScope, reply: Reply) -> list[Message | Record]:
    """Return the records and messages in `reply`, in order, excluding the sources of those records."""
    items: list[Message | Record] = []
    source_messages: set[Message] = set()
    for block in reply.blocks:
        item = _load_block_item(session, block)
        if item and item.channel_id in scope and item.text and item not in (*items, *source_messages):
            items.append(item)
            if isinstance(item, Record):
                source_messages.update(source.message for source in item.sources)
    return items


def _load_block_item(session: Session, block: Block) -> Message | Record | None:
    for span in block.spans:
        if span.record_id:
            return session.get(Record, span.record_id)
        if span.message_id and block.kind in ("quote", "bullet"):
            return session.get(Message, span.message_id)
    return None
