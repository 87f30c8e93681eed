"""Extraction with an LLM. Every quote, message number and assignee in its response is validated."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Literal

from pydantic import BaseModel, Field

from tuskmate.llm.budgeted_llm import BudgetedLLM
from tuskmate.memory import freshness
from tuskmate.memory.extraction.extracted_record import (
    MAX_CHARACTERS,
    ExtractedRecord,
    Quote,
    extract_quoted_text,
    get_local_time,
    strip_quoted_text,
)
from tuskmate.memory.extraction.people import MemberList
from tuskmate.memory.records.entities import MAX_NAME_LENGTH, Entity
from tuskmate.storage.models.directory import Person
from tuskmate.storage.models.entities import EntityKind
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.records import Kind
from tuskmate.text.dates import find_due_date
from tuskmate.text.normalization import normalize_text, truncate_text
from tuskmate.text.tokenization import extract_terms

MAX_MESSAGE_CHARACTERS = 4000
MAX_QUOTED_CHARACTERS = 500
MIN_CONFIDENCE = 0.5
MAX_ITEMS_PER_MESSAGE = 20
MAX_REJECTED_OPTIONS = 5

INSTRUCTIONS = """\
You keep a project team's records. Read their chat and report what the messages marked "new" settle. \
The others are context. Most chat settles nothing, and an empty list is a good answer.
- decision: a choice that was made, with its reason and the options that lost. Not an idea or a joke.
- task: a concrete action that someone was given or took on.
- owner: lasting responsibility for one subject. Give one item for each subject.
- fact: something that will stay true and useful, such as the stack, a convention, or a person's expertise.
Write `text` as one sentence that stands alone, in the chat's language, with "it" and "option B" spelled out.
Give as `evidence` words copied exactly from a message's `text`, first from the new message that settles it.
`pasted` holds words that the speaker only quoted: they are never evidence, and never the speaker's view.
The assignee is who will do it or own it, not who asked. Name them as the chat does, or give null.
Add nothing that the messages do not say."""

TASKS_ONLY_INSTRUCTIONS = "\nSomeone asked for the action items, so report tasks only."
NOTES_INSTRUCTIONS = '\nThe message holds meeting notes: "I" in them is not the person who sent them.'


class Citation(BaseModel):
    message: int
    quote: str


class ExtractedEntity(BaseModel):
    kind: Literal["component", "technology", "file"]
    name: str = Field(description="as the chat writes it")
    aliases: list[str] = Field([], description="its usual names in English and in Chinese")


class ExtractedItem(BaseModel):
    kind: Literal["decision", "task", "owner", "fact"]
    text: str
    evidence: list[Citation]
    confidence: float = Field(0.8, description="from 0 to 1")
    reason: str | None = None
    rejected: list[str] = []
    assignee: str | None = None
    deadline: str | None = Field(None, description="a task's deadline, copied exactly from the evidence")
    subject: ExtractedEntity | None = Field(None, description="what an owner owns")
    entities: list[ExtractedEntity] = Field([], alias="things", description="what else it is about")
    is_transient: bool = Field(
        False, alias="passing", description="true if it will be out of date within a week"
    )


class ExtractionResponse(BaseModel):
    items: list[ExtractedItem]


@dataclass(frozen=True)
class MessageBatch:
    """`messages` of one channel, oldest first. Those that are not in `new` are only context."""

    messages: Sequence[Message]
    new: Sequence[Message]


@dataclass(frozen=True)
class LLMExtractor:
    llm: BudgetedLLM
    members: MemberList
    batch: MessageBatch
    notes: str | None = None  # replaces the text of the only message, and has no author

    def extract_records(self, *, tasks_only: bool = False) -> list[ExtractedRecord] | None:
        """Return the valid records, or None if the LLM is absent, over budget or failing."""
        instructions = (
            INSTRUCTIONS
            + (TASKS_ONLY_INSTRUCTIONS if tasks_only else "")
            + (NOTES_INSTRUCTIONS if self.notes else "")
        )
        if self.llm.client:
            freshness.require_verified_sources(self.members.session, self.batch.messages)
        response = self.llm.request_completion(instructions, self._build_prompt_data(), ExtractionResponse)
        if response is None:
            return None
        items = [item for item in response.items if item.kind == "task" or not tasks_only]
        return list(
            filter(None, map(self._validate_item, items[: MAX_ITEMS_PER_MESSAGE * len(self.batch.new)]))
        )

    def _build_prompt_data(self) -> dict[str, object]:
        numbers_by_external_id = {
            message.external_id: number for number, message in self._messages_by_number.items()
        }
        entries = [
            {
                "number": number,
                "speaker": message.author_name,
                "text": self._get_text(message),
                "pasted": None if self.notes else extract_quoted_text(message.text)[:MAX_QUOTED_CHARACTERS],
                "replies_to": numbers_by_external_id.get(message.thread or ""),
                "new": message in self.batch.new,
            }
            for number, message in self._messages_by_number.items()
        ]
        return {
            "people": sorted({person.name for person in self._participants}),
            "messages": [
                {key: value for key, value in entry.items() if value or key == "text"} for entry in entries
            ],
        }

    def _validate_item(self, item: ExtractedItem) -> ExtractedRecord | None:
        """Return None if any quote, message number or assignee of `item` is not in the batch."""
        quotes = [quote for citation in item.evidence if (quote := self._validate_citation(citation))]
        quotes.sort(key=lambda quote: quote.message not in self.batch.new)
        if not quotes or len(quotes) < len(item.evidence) or quotes[0].message not in self.batch.new:
            return None
        assignees = self._resolve_assignees(item.assignee, quotes) if item.assignee else []
        if (item.assignee and not assignees) or not item.text or item.confidence < MIN_CONFIDENCE:
            return None
        kind, subject = Kind(item.kind), item.subject if item.kind == "owner" else None
        return ExtractedRecord(
            kind=kind,
            text=truncate_text(item.text, MAX_CHARACTERS),
            quotes=[*quotes, *self._list_unquoted_sources(item, quotes)],
            confidence=min(1.0, item.confidence),
            assignees=assignees if kind in (Kind.TASK, Kind.OWNER) else (),
            due=self._parse_due_date(item.deadline, quotes) if kind == Kind.TASK else None,
            subject=truncate_text(subject.name, MAX_NAME_LENGTH) if subject else "",
            reason=truncate_text(item.reason or "", MAX_CHARACTERS),
            rejected=[
                truncate_text(option, MAX_NAME_LENGTH)
                for option in item.rejected[:MAX_REJECTED_OPTIONS]
                if option
            ],
            entities=[
                Entity(EntityKind(entity.kind), [entity.name, *entity.aliases])
                for entity in filter(None, [subject, *item.entities])
                if normalize_text(entity.name) in self._batch_text
            ],
            is_transient=item.is_transient,
        )

    def _list_unquoted_sources(self, item: ExtractedItem, quotes: Sequence[Quote]) -> list[Quote]:
        """Return context messages that `item` takes terms from, so that erasing one affects the record."""
        quoted_messages = [quote.message for quote in quotes]
        item_text = " ".join([item.text, item.reason or "", *item.rejected])
        unquoted_terms = set(extract_terms(item_text)) - set(
            extract_terms(" ".join(map(self._get_text, quoted_messages)))
        )
        context_messages = (
            message
            for message in self.batch.messages
            if message not in quoted_messages and message not in self.batch.new
        )
        return [
            Quote(message, "")
            for message in context_messages
            if len(unquoted_terms.intersection(extract_terms(self._get_text(message)))) > 1
        ]

    def _validate_citation(self, citation: Citation) -> Quote | None:
        message, text = self._messages_by_number.get(citation.message), normalize_text(citation.quote)
        if message is None or message.author is None or message.author.bot or len(text) < 2:
            return None
        return (
            Quote(message, citation.quote[:MAX_CHARACTERS])
            if text in normalize_text(self._get_text(message))
            else None
        )

    def _resolve_assignees(self, name: str, quotes: Sequence[Quote]) -> Sequence[Person]:
        """Return the participants who match `name`. The first of `quotes` resolves an ambiguous name."""
        name = normalize_text(name).removeprefix("@")
        references = MemberList(self.members.session, self._participants).find_references(name)
        candidates = [
            person
            for reference in references
            if reference.end - reference.start == len(name)
            for person in reference.people
        ]
        candidates = candidates or [
            person for person in self._participants if normalize_text(person.name) == name
        ]
        message, text = quotes[0]
        speaker = None if self.notes else message.author
        quoted_assignees = self.members.find_assignees(text, speaker=speaker, mentions=message.mentions)
        if set(quoted_assignees) & set(candidates):
            return quoted_assignees  # the LLM must not choose between people with the same name
        return [person for person in candidates if person.id in message.mentions] or candidates

    def _parse_due_date(self, deadline: str | None, quotes: Sequence[Quote]) -> date | None:
        """Parse the due date from `deadline` or `quotes`. The LLM never computes a date."""
        deadline_quotes = [
            (message, deadline)
            for message, _ in quotes
            if deadline and normalize_text(deadline) in normalize_text(self._get_text(message))
        ]
        settings = self.llm.settings
        due_dates = (
            find_due_date(text, get_local_time(message, settings))
            for message, text in [*deadline_quotes, *quotes]
        )
        return next(filter(None, due_dates), None)

    def _get_text(self, message: Message) -> str:
        return self.notes or strip_quoted_text(message.text)[:MAX_MESSAGE_CHARACTERS]

    @cached_property
    def _messages_by_number(self) -> dict[int, Message]:
        return dict(enumerate(self.batch.messages, 1))

    @cached_property
    def _batch_text(self) -> str:
        return normalize_text(" ".join(map(self._get_text, self.batch.messages)))

    @cached_property
    def _participants(self) -> list[Person]:
        """The batch's authors, and the people whom it names."""
        named_people = [
            person
            for message in self.batch.messages
            for reference in self.members.find_references(
                normalize_text(self._get_text(message)), message.mentions
            )
            for person in reference.people
        ]
        authors = [
            message.author for message in self.batch.messages if message.author and not message.author.bot
        ]
        return list(dict.fromkeys([*named_people, *([] if self.notes else authors)]))


def is_llm_available(llm: BudgetedLLM) -> bool:
    """Send an empty batch, to distinguish an outage from a failure on a specific message."""
    return (
        llm.request_completion(INSTRUCTIONS, {"people": [], "messages": []}, ExtractionResponse) is not None
    )
