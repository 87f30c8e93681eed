"""The points of a summary, and those that can be found without a model."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import islice, pairwise

from tuskmate.inference.classifier import Label
from tuskmate.memory.summaries import topics
from tuskmate.memory.summaries.window import MessageWindow
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.records import Kind
from tuskmate.storage.vector_store import Vectors
from tuskmate.text.normalization import ends_in_question_mark, normalize_text

QUOTES_A_TOPIC = 2
_REPLIES_AWAITED = 12
_ON_THE_SUBJECT = 0.35  # cosine
_REPEATS = 0.9
_SURELY_ASKING = 0.75
_ASKING = (Label.QUESTION, Label.PROBLEM, Label.STILL_FAILING)
_OBJECTION = re.compile(
    r"\b(?:i disagree|i object|i'm against|don't agree|not convinced)\b|我(?:不同意|不赞成|反对)"
)


class Section(StrEnum):
    DECIDED = "decided"
    ASSIGNED = "assigned"
    DISPUTED = "disputed"
    OPEN = "open"
    TOPIC = "topic"


SECTION_OF: dict[str | None, Section] = {
    Kind.DECISION: Section.DECIDED,
    Kind.TASK: Section.ASSIGNED,
    Kind.OWNER: Section.ASSIGNED,
}


@dataclass(frozen=True)
class Point:
    section: Section
    cited: Sequence[Message]
    text: str = ""  # the model's wording; without it, the cited messages speak for themselves
    size: int = 0  # how many messages a quoted topic stands for


def pick(stretch: MessageWindow, positions: Sequence[int]) -> list[Point]:
    """What stands out among the messages at those positions, leaving to the ledger what it has recorded."""
    if not positions:
        return []
    rows = topics.directions(stretch)
    unanswered = _unanswered(stretch, rows)
    points = []
    for position in positions:
        message = stretch.messages[position]
        section = Section.OPEN if position in unanswered else _section(message)
        if section and _may_quote(stretch, message):
            points.append(Point(section, [message]))
    taken = {point.cited[0].id for point in points}
    for topic in topics.group(stretch, rows, positions):
        if central := list(islice(_central(stretch, rows, topic, taken), QUOTES_A_TOPIC)):
            in_order = [stretch.messages[position] for position in sorted(central)]
            points.append(Point(Section.TOPIC, in_order, size=len(topic)))
    return points


def _section(message: Message) -> Section | None:
    if _OBJECTION.search(normalize_text(message.text[:200])):
        return Section.DISPUTED
    return SECTION_OF.get(message.proposal)


def _may_quote(stretch: MessageWindow, message: Message) -> bool:
    return message.id not in stretch.made_from and not stretch.is_outdated(message.text, [message])


def _central(stretch: MessageWindow, rows: Vectors, topic: list[int], taken: set[int]) -> Iterator[int]:
    shown: list[int] = []
    for position in topic:
        message = stretch.messages[position]
        repeats = any(rows[position] @ rows[earlier] > _REPEATS for earlier in shown)
        if not (repeats or message.id in taken or message.label == Label.THANKS) and _may_quote(
            stretch, message
        ):
            shown.append(position)
            yield position


def _unanswered(stretch: MessageWindow, rows: Vectors) -> set[int]:
    """The questions and problem reports that nobody took up, in their thread or just after them."""
    said = stretch.messages
    conversations: dict[tuple[int, str | None], list[int]] = {}
    for position, message in enumerate(said):
        conversations.setdefault((message.channel_id, message.thread), []).append(position)
    following = {one: after for talk in conversations.values() for one, after in pairwise(talk)}

    def answers(reply: int, question: int, *, next_word: bool) -> bool:
        asker, message = said[question].author_id, said[reply]
        related = rows[reply] @ rows[question] >= _ON_THE_SUBJECT
        if message.author_id == asker or _asks(message):
            return bool(related and message.label == Label.RESOLVED)
        # "Yes" and "On Friday" resemble no question.
        brief = next_word and len(stretch.words[reply]) <= 3
        return bool(
            related or brief or asker in message.mentions or message.thread == said[question].external_id
        )

    def replies(question: int) -> Iterator[int]:
        yield from conversations.get((said[question].channel_id, said[question].external_id), [])
        for _ in range(_REPLIES_AWAITED):
            if question not in following:
                return
            yield (question := following[question])

    return {
        position
        for position, message in enumerate(said)
        if _asks(message) and len(stretch.words[position]) > 2 and message.root not in stretch.continued
        if not any(
            answers(one, position, next_word=one == following.get(position)) for one in replies(position)
        )
    }


def _asks(message: Message) -> bool:
    marked = ends_in_question_mark(message.text)
    sure = message.label in _ASKING and (marked or (message.confidence or 0) >= _SURELY_ASKING)
    return sure if message.label else marked
