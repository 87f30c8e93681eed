"""The access-checked turns of a conversation, its current topic and the facts stated in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import ColumnElement, and_, false, func, or_, select

from tuskmate.core.errors import PermissionDeniedError
from tuskmate.core.events import ChannelKind
from tuskmate.inference.classifier import Label
from tuskmate.memory import dependencies, messages, outbox, query_analysis
from tuskmate.memory.access import AccessScope, Principal
from tuskmate.memory.records.provenance import Provenance
from tuskmate.memory.search import set_searchable
from tuskmate.storage.models.directory import Channel
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.outbox import Dependency, Post
from tuskmate.storage.models.records import Record, Status
from tuskmate.storage.session import Session

MAX_MESSAGES = 40
MAX_POSTS = 8
MAX_STATED_FACTS = 200
NEARBY_WINDOW = timedelta(minutes=30)
_OUTDATED_STATUSES = (Status.SUPERSEDED, Status.ARCHIVED, Status.DISMISSED)

Turn = Message | Post


@dataclass(frozen=True)
class Topic:
    turns: list[Turn]  # oldest first, without the exchanges on earlier topics
    first_message_id: int  # the id of the message that started the topic; 0 for the first topic


def count_messages(
    session: Session, channel: Channel, thread: str | None, *conditions: ColumnElement[bool]
) -> int:
    statement = select(func.count()).where(Message.channel_id == channel.id, *conditions)
    return session.scalar(statement.where(messages.build_thread_filter(thread))) or 0


def list_turns(
    session: Session, channel: Channel, thread: str | None, scope: AccessScope, *, before_id: int
) -> list[Turn]:
    """Return the root and the latest turns before the message `before_id`, with posts, oldest first."""
    turn_messages = messages.list_messages(
        session, channel, messages.build_thread_filter(thread), Message.id < before_id, last=MAX_MESSAGES
    )
    root = messages.find_message(session, channel, thread) if thread else None
    if root and not root.erased and root.id != before_id and root not in turn_messages:
        turn_messages.insert(0, root)
    root_posts = _list_posts(session, channel, scope, Post.external_id == thread, limit=1) if thread else []
    is_unsolicited = and_(Post.thread == thread, Post.answers_id.is_(None), ~Post.private)
    return [
        *root_posts,
        *_interleave_posts(session, channel, scope, turn_messages, extra_filter=is_unsolicited),
    ]


def list_nearby_turns(session: Session, channel: Channel, message: Message, scope: AccessScope) -> list[Turn]:
    """Return the recent turns in `channel`, for a context-dependent `message` that is in no thread."""
    is_recent = Message.sent_at.between(message.sent_at - NEARBY_WINDOW, message.sent_at)
    is_visible = or_(Message.thread.is_(None), Message.author_id == message.author_id)
    turn_messages = messages.list_messages(
        session, channel, is_recent, is_visible, Message.id < message.id, last=MAX_POSTS
    )
    return _interleave_posts(session, channel, scope, turn_messages, extra_filter=false())


def find_current_topic(earlier_turns: Sequence[Turn], question: Message | None = None) -> Topic:
    """Return the last topic. A self-contained request that shares no term with a topic starts a new one."""
    topic_turns: list[Turn] = []
    topic_terms: set[str] = set()
    first_message_id = 0
    for turn in [*earlier_turns, *filter(None, [question])]:
        if isinstance(turn, Message) and turn.addressed and turn.label != Label.THANKS:
            turn_terms = query_analysis.extract_subject_terms(turn.text)
            if (
                topic_terms
                and not turn_terms & topic_terms
                and not query_analysis.is_context_dependent(turn.text)
            ):
                topic_turns = [
                    topic_turn for topic_turn in topic_turns if not _is_bot_interaction(topic_turn)
                ]
                topic_terms, first_message_id = set(), turn.id
            topic_terms |= turn_terms
        topic_turns.append(turn)
    return Topic([turn for turn in topic_turns if turn is not question], first_message_id)


def save_stated_fact(session: Session, principal: Principal, message: Message) -> bool:
    """Make the principal's own `message` searchable. Return False after an opt-out or during a pause."""
    person = principal.get_person()
    if message.author_id != person.id or message.channel_id not in principal.scope:
        raise PermissionDeniedError
    if person.opted_out or message.channel.paused:
        return False
    set_searchable(session, message, True)
    return True


def list_stated_facts(
    session: Session, channel: Channel, thread: str | None, scope: AccessScope
) -> list[Message]:
    """Return the current statements in `thread` that are not the source of a record, newest first."""
    is_statement = or_(Message.addressed, Message.label == Label.FACT)
    conditions = (messages.build_thread_filter(thread), is_statement, Message.searchable.is_(True))
    turn_messages = messages.list_messages(session, channel, *conditions, last=MAX_STATED_FACTS)
    provenance = Provenance(session, scope, turn_messages)
    return [
        message
        for message in reversed(turn_messages)
        if provenance.is_current(message) and not provenance.list_records(message)
    ]


def filter_current_turns(session: Session, scope: AccessScope, turns: Sequence[Turn]) -> list[Turn]:
    """Drop the `turns` that state or depend on an outdated record, since an LLM might repeat them."""
    provenance = Provenance(session, scope, [turn for turn in turns if isinstance(turn, Message)])
    outdated_ids = find_outdated_ids(
        session, Post.__tablename__, [turn.id for turn in turns if isinstance(turn, Post)]
    )
    return [
        turn
        for turn in turns
        if (turn.id not in outdated_ids if isinstance(turn, Post) else provenance.is_current(turn))
    ]


def find_outdated_ids(session: Session, table_name: str, derived_ids: Sequence[int]) -> set[int]:
    statement = select(Dependency.derived_id).filter_by(derived_table=table_name)
    statement = statement.join(Record, Record.id == Dependency.record_id)
    is_outdated = Record.status.in_(_OUTDATED_STATUSES)
    return set(session.scalars(statement.where(Dependency.derived_id.in_(derived_ids), is_outdated)))


def get_turn_text(turn: Turn) -> str:
    if isinstance(turn, Message):
        return turn.text
    reply = outbox.load_reply(turn)
    return reply.text if reply else ""


def _is_bot_interaction(turn: Turn) -> bool:
    return turn.addressed if isinstance(turn, Message) else turn.asker_id is not None


def _interleave_posts(
    session: Session,
    channel: Channel,
    scope: AccessScope,
    turn_messages: list[Message],
    *,
    extra_filter: ColumnElement[bool],
) -> list[Turn]:
    """Put each post after the message that it answers, even if the next message arrived before the post."""
    is_reply = Post.answers_id.in_([message.id for message in turn_messages])
    posts = _list_posts(session, channel, scope, or_(is_reply, extra_filter), limit=MAX_POSTS)
    indexes = {message.id: index for index, message in enumerate(turn_messages)}
    entries: list[tuple[int, int, Turn]] = [(indexes[message.id], 0, message) for message in turn_messages]
    index = -1
    for post in posts:
        index = indexes.get(post.answers_id or 0, index)
        entries.append((index, post.id, post))
    return [turn for *_, turn in sorted(entries, key=lambda entry: entry[:2])]


def _list_posts(
    session: Session, channel: Channel, scope: AccessScope, condition: ColumnElement[bool], *, limit: int
) -> list[Post]:
    statement = select(Post).where(Post.channel_id == channel.id, ~Post.home, condition)
    if channel.kind != ChannelKind.DIRECT:
        statement = statement.where(~Post.private)
    posts = session.scalars(statement.order_by(Post.id.desc()).limit(limit)).all()
    return [
        post for post in reversed(posts) if post.body and dependencies.is_authorized(session, post, scope)
    ]
