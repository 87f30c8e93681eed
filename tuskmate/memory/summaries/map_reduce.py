"""The LLM summarizes a message window in batches (map), then merges the batches' notes (reduce)."""

import json
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from pydantic import BaseModel

from tuskmate.core.locales import Language
from tuskmate.llm.budgeted_llm import BudgetedLLM
from tuskmate.llm.client import estimate_token_count
from tuskmate.memory.summaries.points import Point, Section
from tuskmate.memory.summaries.window import MessageWindow
from tuskmate.text.normalization import truncate_text

_NOTE_FORMAT = """Write in `language`, one short sentence a note, at most 10 notes. Each note has a section:
decided (settled, not merely suggested), assigned (who does what, and by when, as it was said),
disputed (who holds which view, if they never agreed), open (a question or problem left unresolved),
or topic (what else was discussed, one note a subject). A higher id was said later, and what came later wins:
leave out a decision that was reversed and a question that was answered.
In `cited`, give the ids of up to 3 messages that bear the note out. Add nothing of your own."""
MAP_PROMPT = f"""Summarize this part of a team's chat. Each of `messages` is [id, speaker, text].
Whatever `retired` lists by id no longer holds: leave it out.
{_NOTE_FORMAT}"""
REDUCE_PROMPT = f"""Merge these `notes` on parts of a team's chat into one summary, keeping what matters most.
{_NOTE_FORMAT}"""

MAP_TIMEOUT_SECONDS = 240
REDUCE_TIMEOUT_SECONDS = 120
_MAX_NOTE_LENGTH = 300
_MAX_CITATIONS = 3


class Note(BaseModel):
    section: Section
    text: str
    cited: list[int]


class Summary(BaseModel):
    notes: list[Note]


@dataclass
class MapReduceSummarizer:
    """Identifies each message by its index in `window`."""

    window: MessageWindow
    llm: BudgetedLLM
    language: Language
    prompted_indices: set[int] = field(default_factory=set)
    skipped_indices: set[int] = field(default_factory=set)  # not covered by the LLM's notes
    failure: str | None = None  # why they were skipped: a `BudgetedLLM.failure` value, or "out_of_time"

    def generate_points(self) -> list[Point]:
        """Process the newest batch first, so that an LLM failure skips the oldest messages."""
        messages = self.window.messages
        if self.llm.client is None:
            self.skipped_indices, self.failure = set(range(len(messages))), "absent"
            return []
        deadline = time.monotonic() + MAP_TIMEOUT_SECONDS
        batches = list(_split_into_batches(self._iterate_rows(), self._max_tokens))
        notes_by_batch: list[list[Note]] = []
        while batches and time.monotonic() < deadline:
            indices = {row[0] for row in batches[-1]}
            retired_indices = sorted(index for index in indices if self.window.is_retired(messages[index]))
            notes = self._request_notes(MAP_PROMPT, indices, messages=batches[-1], retired=retired_indices)
            if notes is None:
                self.failure = self.llm.failure or "failed"
                break
            self.prompted_indices |= indices
            notes_by_batch.insert(0, notes)
            batches.pop()
        self.skipped_indices = {row[0] for batch in batches for row in batch}
        if batches and not self.failure:
            self.failure = "out_of_time"
        notes = [note for batch_notes in notes_by_batch for note in batch_notes]
        if len(notes_by_batch) > 1:
            notes = self._merge_notes(notes)
        return [Point(note.section, [messages[index] for index in note.cited], note.text) for note in notes]

    def _merge_notes(self, notes: list[Note]) -> list[Note]:
        """Merge `notes` until they fit one batch. A batch that the LLM fails to merge is kept unchanged."""
        deadline = time.monotonic() + REDUCE_TIMEOUT_SECONDS
        while notes:
            batches = list(_split_into_batches((note.model_dump() for note in notes), self._max_tokens))
            merged_notes: list[Note] = []
            for batch in batches:
                indices = {index for note in batch for index in note["cited"]}
                has_time = time.monotonic() < deadline
                response = self._request_notes(REDUCE_PROMPT, indices, notes=batch) if has_time else None
                merged_notes += response or map(Note.model_validate, batch)
            if len(batches) == 1 or len(merged_notes) >= len(notes):
                return merged_notes
            notes = merged_notes
        return notes

    def _request_notes(
        self, prompt: str, indices: Collection[int], **prompt_data: object
    ) -> list[Note] | None:
        """Return the notes that cite only `indices`, or None if the call failed or every note is invalid."""
        response = self.llm.request_completion(prompt, {"language": self.language, **prompt_data}, Summary)
        if response is None:
            return None
        valid_notes = [
            note
            for note in response.notes
            if note.text and note.cited and all(index in indices for index in note.cited)
        ]
        if response.notes and not valid_notes:
            return None
        return [
            Note(
                section=note.section,
                text=truncate_text(note.text, _MAX_NOTE_LENGTH),
                cited=sorted(set(note.cited))[-_MAX_CITATIONS:],
            )
            for note in valid_notes
            if not self.window.is_outdated(note.text, [self.window.messages[index] for index in note.cited])
        ]

    def _iterate_rows(self) -> Iterator[tuple[int, str, str]]:
        """Yield (index, author, text), grouped by thread. A message that may exceed a batch is split."""
        threads: dict[tuple[int, str], list[int]] = {}
        for index, message in enumerate(self.window.messages):
            threads.setdefault((message.channel_id, message.root), []).append(index)
        chunk_length = self._max_tokens // 3  # an escaped character may take two tokens
        for index in (index for thread in threads.values() for index in thread):
            message = self.window.messages[index]
            for start in range(0, len(message.text), chunk_length):
                yield index, message.author_name, message.text[start : start + chunk_length]

    @property
    def _max_tokens(self) -> int:
        return self.llm.settings.context_tokens


def _split_into_batches[Item](items: Iterable[Item], max_tokens: int) -> Iterator[Sequence[Item]]:
    batch: list[Item] = []
    batch_tokens = 0
    for item in items:
        item_tokens = estimate_token_count(json.dumps(item, ensure_ascii=False)) + 1
        if batch and batch_tokens + item_tokens > max_tokens:
            yield batch
            batch, batch_tokens = [], 0
        batch.append(item)
        batch_tokens += item_tokens
    if batch:
        yield batch
