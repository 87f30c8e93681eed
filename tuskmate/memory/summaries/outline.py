"""The content of a summary: a window's records, and its generated or extracted points."""

from collections.abc import Sequence
from dataclasses import dataclass

from tuskmate.core.locales import Language
from tuskmate.llm.budgeted_llm import BudgetedLLM
from tuskmate.memory import freshness
from tuskmate.memory.summaries.map_reduce import MapReduceSummarizer
from tuskmate.memory.summaries.points import SECTION_BY_KIND, Point, Section, extract_points
from tuskmate.memory.summaries.window import MessageWindow
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.records import CURRENT_OR_DONE_STATUSES, Record, Status


@dataclass(frozen=True)
class Outline:
    window: MessageWindow
    current_records: Sequence[Record]
    superseded_records: Sequence[Record]
    points: Sequence[Point]
    prompted_messages: Sequence[Message]  # the dependencies of the LLM's text
    fallback_count: int  # the number of messages that were summarized without the LLM
    llm_failure: str | None  # the reason for that fallback

    def list_records(self, section: Section | None) -> list[Record]:
        """Return the current records of `section`. None selects facts."""
        return [record for record in self.current_records if SECTION_BY_KIND.get(record.kind) == section]

    def list_points(self, section: Section) -> list[Point]:
        return [point for point in self.points if point.section == section]


def build_outline(window: MessageWindow, llm: BudgetedLLM, language: Language) -> Outline:
    """Summarize `window`. Call it before the transaction's first write."""
    freshness.require_verified_sources(llm.call_context.session, [*window.messages, *window.records])
    summarizer = MapReduceSummarizer(window, llm, language)
    generated_points = [point for point in summarizer.generate_points() if not _has_record(window, point)]
    return Outline(
        window=window,
        current_records=[record for record in window.records if record.status in CURRENT_OR_DONE_STATUSES],
        superseded_records=[record for record in window.records if record.status == Status.SUPERSEDED],
        points=[*extract_points(window, sorted(summarizer.skipped_indices)), *generated_points],
        prompted_messages=[window.messages[index] for index in sorted(summarizer.prompted_indices)],
        fallback_count=len(summarizer.skipped_indices),
        llm_failure=summarizer.failure,
    )


def _has_record(window: MessageWindow, point: Point) -> bool:
    """Return True if a record duplicates `point`. The record is preferred, since it has a status."""
    return any(
        SECTION_BY_KIND.get(record.kind) == point.section
        for message in point.cited_messages
        for record in window.records_by_message_id.get(message.id, [])
    )
