"""Prompt data within a token budget. Items with the lowest priority are omitted first."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import Any, NamedTuple

from pydantic import BaseModel

from tuskmate.llm.client import estimate_token_count
from tuskmate.memory.access import AccessScope
from tuskmate.memory.answering.conversation_state import ConversationState, load_state
from tuskmate.memory.answering.conversations import Topic, Turn, filter_current_turns, get_turn_text
from tuskmate.memory.answering.evidence import Evidence
from tuskmate.memory.dependencies import DependencySet
from tuskmate.memory.records.queries import get_report_label
from tuskmate.services import Services
from tuskmate.storage.models.directory import Channel
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.outbox import Post
from tuskmate.storage.models.records import Record, Status
from tuskmate.storage.session import Session
from tuskmate.text.excerpts import extract_excerpt

MAX_TEXT_LENGTH = 400  # in characters
TOP_MESSAGE_COUNT = 4
LATEST_TURN_COUNT = 2
_OVERHEAD_TOKENS = 80  # the text that the LLM client adds to the instructions
_SECTIONS = ("project_facts", "records", "history", "messages", "state", "thread")
_STATUS_LABELS = {Status.ACTIVE: "confirmed", Status.PROPOSED: "proposed", Status.DONE: "done"}


@dataclass(frozen=True)
class ConversationContext:
    """The prompt inputs other than the evidence."""

    turns: Sequence[Turn] = ()  # oldest first
    stated_facts: Sequence[Message] = ()  # from this conversation, most relevant first
    state: ConversationState | None = None
    project_facts: Sequence[Record] = ()


class _PromptItem(NamedTuple):
    section: str
    origin: Message | Record | Post | ConversationState
    entry: dict[str, Any]
    turn_index: int = 0


@dataclass
class PromptContext:
    prompt_data: dict[str, Any]
    citable_items: dict[str, Message | Record] = field(default_factory=dict)
    origins: list[Message | Record | Post | ConversationState] = field(default_factory=list)

    @property
    def token_count(self) -> int:
        return _count_tokens(self.prompt_data)

    def build_dependency_set(self, session: Session) -> DependencySet:
        dependency_set = DependencySet()
        for origin in self.origins:
            if isinstance(origin, Message | Record):
                dependency_set.add_sources(origin)
            else:
                dependency_set.inherit_from(
                    session, origin.conversation if isinstance(origin, ConversationState) else origin
                )
        return dependency_set


def load_conversation_context(
    session: Session,
    services: Services,
    channel: Channel,
    thread: str | None,
    scope: AccessScope,
    *,
    topic: Topic,
    stated_facts: Sequence[Message],
) -> ConversationContext:
    state = load_state(session, services, channel, thread, scope)
    return ConversationContext(
        turns=filter_current_turns(session, scope, topic.turns),
        stated_facts=stated_facts,
        state=state and state.restrict_to_topic(topic.first_message_id),
    )


def get_remaining_tokens(instructions: str, response_schema: type[BaseModel], max_tokens: int) -> int:
    return (
        max_tokens
        - estimate_token_count(instructions)
        - _count_tokens(response_schema.model_json_schema())
        - _OVERHEAD_TOKENS
    )


def build_prompt_context(
    required_fields: dict[str, str],
    evidence: Evidence,
    conversation_context: ConversationContext,
    *,
    query: str,
    timezone: tzinfo | None,
    max_tokens: int,
) -> PromptContext:
    """Fill `max_tokens` in order of priority. `required_fields` may be truncated, but are never omitted."""
    required_fields = {
        name: extract_excerpt(text, "", max(40, max_tokens // 5)) for name, text in required_fields.items()
    }
    remaining_tokens = max_tokens - _count_tokens({**required_fields, **{name: [] for name in _SECTIONS}})
    builder = _ItemBuilder(query, timezone, max_length=min(MAX_TEXT_LENGTH, max(60, max_tokens // 4)))
    context, included_items, full_sections = PromptContext({}), list[_PromptItem](), set()
    for item in _iterate_by_priority(evidence, conversation_context, builder):
        if item.section in full_sections or item.origin in context.origins:
            continue
        if (token_count := _count_tokens(item.entry) + 2) > remaining_tokens:
            full_sections.add(item.section)  # so that no shorter item of lower priority is added
            continue
        remaining_tokens -= token_count
        included_items.append(item)
        context.origins.append(item.origin)
        if "id" in item.entry and isinstance(item.origin, Message | Record):
            context.citable_items[item.entry["id"]] = item.origin
    included_items.sort(key=lambda item: item.turn_index)
    sections = {name: [item.entry for item in included_items if item.section == name] for name in _SECTIONS}
    context.prompt_data = {
        **{name: entries for name, entries in sections.items() if entries},
        **required_fields,
    }
    return context


@dataclass(frozen=True)
class _ItemBuilder:
    query: str
    timezone: tzinfo | None
    max_length: int

    def build_record_item(self, section: str, record: Record, **extra_fields: str) -> _PromptItem:
        entry = {
            "id": record.key,
            "kind": record.kind,
            "status": get_report_label(record) or _STATUS_LABELS.get(record.status, "no longer holds"),
            "by": record.author and record.author.name,
            "on": self._format_date(record),
            "text": self._extract_excerpt(record.text),
            "why": self._extract_excerpt(record.reason),
            "rejected": self._extract_excerpt(", ".join(record.rejected)),
            "assignee": record.assignee and record.assignee.name,
            "due": record.due and record.due.isoformat(),
            **extra_fields,
        }
        return _PromptItem(section, record, {name: value for name, value in entry.items() if value})

    def build_turn_item(self, section: str, turn: Turn, turn_index: int = 0) -> _PromptItem:
        """Posts and questions to the bot get no id, so they cannot be cited."""
        entry = {
            "by": turn.author_name if isinstance(turn, Message) else "you",
            "text": self._extract_excerpt(get_turn_text(turn)),
        }
        if isinstance(turn, Message) and turn.searchable:
            entry = {"id": f"M{turn.id}", "on": self._format_date(turn), **entry}
        return _PromptItem(section, turn, entry, turn_index)

    def _extract_excerpt(self, text: str) -> str:
        return extract_excerpt(text, self.query, self.max_length)

    def _format_date(self, source: Message | Record) -> str:
        return source.sent_at.astimezone(self.timezone).date().isoformat()


def _iterate_by_priority(
    evidence: Evidence, conversation_context: ConversationContext, builder: _ItemBuilder
) -> Iterator[_PromptItem]:
    if conversation_context.state and (
        notes := conversation_context.state.notes.model_dump(exclude_defaults=True)
    ):
        yield _PromptItem("state", conversation_context.state, notes)
    yield from (
        builder.build_turn_item("state", fact)
        for fact in conversation_context.stated_facts[:TOP_MESSAGE_COUNT]
    )
    conflict_fields = {
        conflict.newer: {"disputes" if conflict.disputed else "may_replace": conflict.older.key}
        for conflict in evidence.conflicts
    }
    for record in [*evidence.current_records, *evidence.summaries]:
        yield builder.build_record_item("records", record, **conflict_fields.get(record, {}))
    messages = evidence.list_exchanges(evidence.discussion)
    yield from (builder.build_turn_item("messages", message) for message in messages[:TOP_MESSAGE_COUNT])
    turns = [
        builder.build_turn_item("thread", turn, turn_index)
        for turn_index, turn in enumerate(conversation_context.turns)
    ]
    yield from [*turns[: -LATEST_TURN_COUNT - 1 : -1], *turns[:1]]
    yield from (builder.build_record_item("history", record) for record in evidence.history)
    yield from (
        builder.build_record_item("project_facts", record) for record in conversation_context.project_facts
    )
    yield from (builder.build_turn_item("messages", message) for message in messages[TOP_MESSAGE_COUNT:])
    yield from (
        builder.build_turn_item("history", message)
        for message in evidence.outdated_discussion[:TOP_MESSAGE_COUNT]
    )
    yield from (
        builder.build_turn_item("state", fact)
        for fact in conversation_context.stated_facts[TOP_MESSAGE_COUNT : 3 * TOP_MESSAGE_COUNT]
    )
    yield from reversed(turns)


def _count_tokens(value: object) -> int:
    return estimate_token_count(json.dumps(value, ensure_ascii=False))
