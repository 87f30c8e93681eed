"""Background updates of a conversation's state and rolling summary."""

from datetime import tzinfo

from sqlalchemy import select

from tuskmate.core.locales import Language
from tuskmate.jobs import job_queue
from tuskmate.jobs.payloads import UpdateConversationStates
from tuskmate.llm.client import estimate_token_count
from tuskmate.memory import dependencies, freshness
from tuskmate.memory.access import Principal
from tuskmate.memory.answering import conversation_state, conversations, prompt_context
from tuskmate.memory.answering.conversation_state import Notes
from tuskmate.memory.answering.evidence import Evidence
from tuskmate.services import Services
from tuskmate.storage.database import build_upsert
from tuskmate.storage.models.conversations import Conversation
from tuskmate.storage.models.messages import Message
from tuskmate.storage.session import Session
from tuskmate.text.normalization import LANGUAGE_NAMES, truncate_text

PROMPT = """Renew the notes on a conversation with a team's assistant ("you"), from `state` and `thread`.
`goal`: what the person wants now. `facts`: what people stated, each short and exact, the most useful first;
keep the earlier ones unless corrected. `steps_done`: what was tried. `waiting_for`: what you asked and have
not been told. `summary`: two factual sentences on the present topic. Write in `language`; invent nothing."""

UPDATE_INTERVAL_TURNS = 4
MIN_TOPIC_TURNS = 3  # including the turn that ends the topic, so that a single question causes no update
MAX_FACTS = 10
MAX_STEPS = 4
MAX_ITEM_LENGTH = 100


def request_update_if_due(
    session: Session, principal: Principal, services: Services, message: Message, thread: str | None
) -> None:
    """Queue an update every `UPDATE_INTERVAL_TURNS` turns, or if `message` starts a new topic."""
    if services.background_llm is None:
        return
    channel = principal.get_audience()
    key = {"channel_id": channel.id, "thread": thread or ""}
    requested_id = session.scalar(select(Conversation.requested_message_id).filter_by(**key)) or 0
    turn_count = conversations.count_messages(
        session, channel, thread, Message.addressed.is_(True), Message.id > requested_id
    )
    if turn_count < MIN_TOPIC_TURNS:
        return
    if turn_count < UPDATE_INTERVAL_TURNS:
        turns = conversations.list_turns(session, channel, thread, principal.scope, before_id=message.id)
        if conversations.find_current_topic(turns, message).first_message_id != message.id:
            return
    # This and `save_state` write different columns, so neither overwrites the other's update.
    values = {"requested_message_id": message.id}
    statement = build_upsert(session, Conversation).values(**key, **values)
    session.execute(statement.on_conflict_do_update(index_elements=list(key), set_=values))
    job_queue.enqueue_job(session, UpdateConversationStates())


def list_outdated_conversations(session: Session) -> list[Conversation]:
    is_outdated = Conversation.requested_message_id > Conversation.summarized_message_id
    return list(session.scalars(select(Conversation).where(is_outdated)))


def update_state(
    session: Session,
    principal: Principal,
    services: Services,
    conversation: Conversation,
    *,
    language: Language,
    timezone: tzinfo | None,
) -> None:
    """Have the LLM rewrite the notes of `conversation`, whose channel is the audience of `principal`."""
    scope, channel, thread = principal.scope, conversation.channel, conversation.thread or None
    last_message_id = conversation.requested_message_id
    turns = conversations.list_turns(session, channel, thread, scope, before_id=last_message_id + 1)
    topic = conversations.find_current_topic(turns)
    stated_facts = conversations.list_stated_facts(session, channel, thread, scope)
    conversation_context = prompt_context.load_conversation_context(
        session, services, channel, thread, scope, topic=topic, stated_facts=stated_facts
    )
    max_tokens = prompt_context.get_remaining_tokens(PROMPT, Notes, services.settings.context_tokens)
    context = prompt_context.build_prompt_context(
        {"language": LANGUAGE_NAMES[language]},
        Evidence(),
        conversation_context,
        query="",
        timezone=timezone,
        max_tokens=max_tokens,
    )
    dependency_set = context.build_dependency_set(session)
    freshness.require_verified_dependencies(session, dependency_set)
    llm = services.get_llm(channel.project_id, "notes", background=True)
    notes = llm.request_completion(PROMPT, context.prompt_data, Notes)
    if notes is None:
        conversation.requested_message_id = conversation.summarized_message_id  # the next turn retries
        return
    conversation_state.save_state(
        session, conversation, _truncate_notes(notes, max_tokens // 3), dependency_set, last_message_id
    )
    if not dependencies.is_authorized(session, conversation, scope):
        conversation.body = None  # a source was erased during the LLM call


def _truncate_notes(notes: Notes, max_tokens: int) -> Notes:
    """Shorten `notes` to about `max_tokens`, so that later prompts have tokens left for evidence."""
    truncated_notes = Notes(
        goal=truncate_text(notes.goal, MAX_ITEM_LENGTH),
        facts=[truncate_text(fact, MAX_ITEM_LENGTH) for fact in notes.facts[:MAX_FACTS]],
        steps_done=[truncate_text(step, MAX_ITEM_LENGTH) for step in notes.steps_done[-MAX_STEPS:]],
        waiting_for=truncate_text(notes.waiting_for, MAX_ITEM_LENGTH),
        summary=truncate_text(notes.summary, 2 * MAX_ITEM_LENGTH),
    )
    for items in (truncated_notes.steps_done, truncated_notes.facts):
        while len(items) > 1 and estimate_token_count(truncated_notes.model_dump_json()) > max_tokens:
            items.pop()
    return truncated_notes
