"""Extraction without an LLM: the message's own text becomes the proposal."""

import re
from dataclasses import dataclass, replace

from tuskmate.inference.classifier import Label, classify_with_embedder
from tuskmate.memory.extraction import subjects
from tuskmate.memory.extraction.extracted_record import (
    MAX_CHARACTERS,
    ExtractedRecord,
    Quote,
    get_local_time,
    strip_quoted_text,
)
from tuskmate.memory.extraction.people import MemberList
from tuskmate.memory.records.permissions import ASSIGNABLE_KINDS
from tuskmate.services import Services
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.records import Kind
from tuskmate.text.dates import find_due_date
from tuskmate.text.normalization import normalize_text, truncate_text

MAX_LINES = 200
MIN_TASK_PROBABILITY = 0.35  # lower than for an unsolicited card, since tasks were requested
_BULLET = re.compile(r"^[\s>＞]*(?:[-*•·◦]\s*(?:\[ ?\])?|\d{1,2}(?:[、)）]|[.．](?!\d)))\s*")
_TASK_HEADING = re.compile(r"\W*(?:action items?|actions|next steps|to-?dos?|待办(?:事项)?|行动项|下一步)\W*")
_SENTENCE_END = re.compile(r"(?<=[。；])|(?<=[a-z]{2}[.;]) +")


@dataclass(frozen=True)
class RuleExtractor:
    services: Services
    members: MemberList

    def extract_records(self, message: Message) -> list[ExtractedRecord]:
        text, proposal = strip_quoted_text(message.text), message.proposal
        if proposal and text != message.text:
            proposal = classify_with_embedder(self.services.embedder, [text])[0].proposal if text else None
        if proposal is None:
            return []
        if proposal == Kind.TASK and sum(bool(_BULLET.match(line)) for line in text.splitlines()) > 1:
            return self.extract_tasks(message, text, is_pasted=False)
        record = self.build_record(Kind(proposal), message, text)
        return self._split_by_subject(record) if record.kind == Kind.OWNER else [record]

    def build_record(
        self, kind: Kind, message: Message, text: str, *, is_pasted: bool = False
    ) -> ExtractedRecord:
        text = text[:MAX_CHARACTERS]
        speaker = None if is_pasted else message.author
        has_assignee = kind in ASSIGNABLE_KINDS
        assignees = (
            self.members.find_assignees(text, speaker=speaker, mentions=message.mentions)
            if has_assignee
            else ()
        )
        local_time = get_local_time(message, self.services.settings)
        return ExtractedRecord(
            kind=kind,
            text=truncate_text(text, MAX_CHARACTERS),
            quotes=[Quote(message, text)],
            confidence=message.confidence or MIN_TASK_PROBABILITY,
            assignees=assignees,
            due=find_due_date(text, local_time) if kind == Kind.TASK else None,
        )

    def extract_tasks(self, message: Message, notes: str, *, is_pasted: bool) -> list[ExtractedRecord]:
        """Return the items of `notes` that are likely tasks, have assignee and date, or a task heading."""
        lines = _split_items(notes)[:MAX_LINES]
        classifications = classify_with_embedder(self.services.embedder, [line for line, _ in lines])
        tasks = []
        for (line, is_listed), classification in zip(lines, classifications, strict=True):
            task = self.build_record(Kind.TASK, message, line, is_pasted=is_pasted)
            probability = classification.probabilities[Label.TASK]
            if (
                is_listed
                or probability >= MIN_TASK_PROBABILITY
                or (task.assignees and task.due and not classification.proposal)
            ):
                tasks.append(replace(task, confidence=max(probability, MIN_TASK_PROBABILITY)))
        return tasks

    def _split_by_subject(self, record: ExtractedRecord) -> list[ExtractedRecord]:
        statement = normalize_text(record.text)
        subject = subjects.extract_subject(
            statement, self.members.find_references(statement, record.message.mentions)
        )
        parts = subjects.split_subject(subject)
        match = re.search(re.escape(subject), record.text, re.IGNORECASE)
        if len(parts) == 1 or match is None:
            return [replace(record, subject=subject)]
        prefix, suffix = record.text[: match.start()], record.text[match.end() :]
        return [replace(record, subject=part, text=prefix + part + suffix) for part in parts]


def _split_items(notes: str) -> list[tuple[str, bool]]:
    """Return each list item or sentence of `notes`, and whether it is under a task heading."""
    items, is_in_task_section = [], False
    for line in filter(None, (line.strip(" \u3000>＞") for line in notes.splitlines())):
        item = _BULLET.sub("", line)
        if _TASK_HEADING.fullmatch(normalize_text(item)):
            is_in_task_section = True
        elif item.endswith((":", "：")) or item.startswith("#"):
            is_in_task_section = False
        elif item != line:
            items.append((item, is_in_task_section))
        else:
            items += [(sentence.strip(), False) for sentence in _SENTENCE_END.split(line)]
    return [(line, is_listed) for line, is_listed in items if len(line) > 1]
