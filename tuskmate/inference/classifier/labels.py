"""Message labels and the classification result."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum


class Label(StrEnum):
    DECISION = "decision"  # A choice was made, rejected or postponed.
    TASK = "task"  # A concrete action given to, asked of or taken by someone.
    OWNER = "owner"  # Lasting responsibility for an area.
    FACT = "fact"  # A lasting stack, convention, expertise or preference.
    QUESTION = "question"
    PROBLEM = "problem"  # A failure report, even if phrased as a question.
    STILL_FAILING = "still_failing"
    RESOLVED = "resolved"
    THANKS = "thanks"  # Or any other bare acknowledgement.
    CHAT = "chat"


RECORD_LABELS = (Label.DECISION, Label.TASK, Label.OWNER, Label.FACT)


@dataclass(frozen=True)
class Classification:
    probabilities: Mapping[Label, float]
    label: Label
    """The most probable label."""
    confidence: float
    """The probability of `label`."""
    importance: float
    """The probability that the message is a decision, task, owner statement or fact."""
    proposal: Label | None
    """The most probable of `RECORD_LABELS`, if it reaches the threshold for a proposal."""
