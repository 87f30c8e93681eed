"""A conversation's state and rolling summary, stored in the database and cached."""

from dataclasses import dataclass

from pydantic import BaseModel, Field
from sqlalchemy import select

from tuskmate.memory import dependencies
from tuskmate.memory.access import AccessScope
from tuskmate.memory.answering import conversations
from tuskmate.services import Services
from tuskmate.storage.models.conversations import Conversation
from tuskmate.storage.models.directory import Channel
from tuskmate.storage.session import Session

CACHE_TTL_SECONDS = 30 * 60


class Notes(BaseModel):
    goal: str = ""
    facts: list[str] = []
    steps_done: list[str] = []
    waiting_for: str = ""
    summary: str = ""


class _StoredState(BaseModel, validate_by_name=True, serialize_by_alias=True):
    summarized_message_id: int = Field(validation_alias="noted_until", serialization_alias="noted_until")
    notes: Notes


@dataclass(frozen=True)
class ConversationState:
    conversation: Conversation
    notes: Notes

    def restrict_to_topic(self, first_message_id: int) -> ConversationState:
        """Keep only the facts if the notes predate the topic that starts at `first_message_id`."""
        is_stale = self.conversation.summarized_message_id < first_message_id
        return ConversationState(self.conversation, Notes(facts=self.notes.facts)) if is_stale else self


def load_state(
    session: Session, services: Services, channel: Channel, thread: str | None, scope: AccessScope
) -> ConversationState | None:
    """Return the state if it is current and within `scope`. SQL decides that, never the cache."""
    statement = select(Conversation).filter_by(channel_id=channel.id, thread=thread or "")
    conversation = session.scalar(statement.where(Conversation.body.is_not(None)))
    if not (conversation and conversation.body and dependencies.is_authorized(session, conversation, scope)):
        return None
    if conversations.find_outdated_ids(session, conversation.__tablename__, [conversation.id]):
        return None
    key = dependencies.build_cache_key(conversation.__tablename__, conversation.id)
    body = services.cache.get_value(key) or conversation.body
    if _StoredState.model_validate_json(body).summarized_message_id != conversation.summarized_message_id:
        body = conversation.body
    services.cache.set_value(key, body, ttl_seconds=CACHE_TTL_SECONDS)
    return ConversationState(conversation, _StoredState.model_validate_json(body).notes)


def save_state(
    session: Session,
    conversation: Conversation,
    notes: Notes,
    dependency_set: dependencies.DependencySet,
    last_message_id: int,
) -> None:
    conversation.body = _StoredState(summarized_message_id=last_message_id, notes=notes).model_dump_json()
    conversation.summarized_message_id = last_message_id
    dependencies.save_dependencies(session, conversation, dependency_set)
