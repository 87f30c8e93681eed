"""Conversation structure of the candidates: adjacent messages, thread roots and conversation starts."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from itertools import count
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tuskmate.memory.search.candidates import Candidates
from tuskmate.text.normalization import ends_in_question_mark

CONVERSATION_TIMEOUT = timedelta(hours=1)  # a longer gap ends a conversation, except in a thread
ANSWER_TIMEOUT = timedelta(hours=18)  # a question may be answered the next day

CandidateArray = NDArray[Any]  # one row per candidate
_NO_INDEX = -1


@dataclass(frozen=True)
class Conversations:
    """Each array maps a candidate's index to a related candidate's index, or to -1."""

    previous_indexes: CandidateArray
    next_indexes: CandidateArray
    root_indexes: CandidateArray
    start_indexes: CandidateArray  # the first candidate of its conversation

    @classmethod
    def from_candidates(cls, candidates: Candidates) -> Self:
        rows = candidates.rows
        index_by_id = {row.id: index for index, row in enumerate(rows)}
        pairs = [
            (index_by_id[previous_id], index_by_id[next_id])
            for previous_id, next_id in candidates.adjacent_ids
            if previous_id in index_by_id and next_id in index_by_id
        ]
        previous_indexes, next_indexes = np.full((2, len(rows)), _NO_INDEX)
        # Replies come last, so that a root is followed by its thread rather than by the channel.
        for previous_index, next_index in sorted(
            pairs, key=lambda pair: (rows[pair[1]].thread is not None, pair)
        ):
            timeout = (
                ANSWER_TIMEOUT if ends_in_question_mark(rows[previous_index].text) else CONVERSATION_TIMEOUT
            )
            if rows[next_index].thread or rows[next_index].sent_at - rows[previous_index].sent_at < timeout:
                previous_indexes[next_index], next_indexes[previous_index] = previous_index, next_index
        index_by_external_id = {(row.channel_id, row.external_id): index for index, row in enumerate(rows)}
        root_indexes = np.array(
            [index_by_external_id.get((row.channel_id, row.thread or ""), _NO_INDEX) for row in rows]
        )
        return cls(
            previous_indexes, next_indexes, root_indexes, _find_start_indexes(candidates, root_indexes)
        )

    def get_previous_values(self, values: CandidateArray) -> CandidateArray:
        """Return, for each candidate, the row of `values` of the preceding message, or zeros."""
        return _take_rows(values, self.previous_indexes)

    def build_window(self, values: CandidateArray) -> list[CandidateArray]:
        """Return `values` and the decayed values of each neighbor. Preceding messages weigh more."""
        second_previous_indexes = self._get_previous_indexes(self.previous_indexes)
        has_root = self.root_indexes != _NO_INDEX
        return [
            values,
            0.8 * self.get_previous_values(values),
            0.6 * _take_rows(values, np.where(has_root, self.root_indexes, second_previous_indexes)),
            0.5 * _take_rows(values, self._get_previous_indexes(second_previous_indexes)),
            0.3 * _take_rows(values, self.next_indexes),
        ]

    def compute_depths(self) -> CandidateArray:
        """Return the number of earlier candidates in each candidate's conversation."""
        counters: dict[int, Iterator[int]] = defaultdict(count)
        return np.array([next(counters[start]) for start in self.start_indexes.tolist()])

    def compute_conversation_max(self, values: CandidateArray) -> CandidateArray:
        maxima = values.copy()
        np.maximum.at(maxima, self.start_indexes, values)
        return maxima[self.start_indexes]

    def _get_previous_indexes(self, indexes: CandidateArray) -> CandidateArray:
        return np.where(indexes == _NO_INDEX, _NO_INDEX, self.previous_indexes[indexes])


def _take_rows(values: CandidateArray, indexes: CandidateArray) -> CandidateArray:
    return np.concatenate([values, np.zeros_like(values[:1])])[indexes]


def _find_start_indexes(candidates: Candidates, root_indexes: CandidateArray) -> CandidateArray:
    rows, start_indexes = candidates.rows, np.arange(len(root_indexes))
    last_index_by_thread: dict[tuple[int, str | None], int] = {}
    for index, row in enumerate(rows):
        last_index = last_index_by_thread.get((row.channel_id, row.thread), root_indexes[index])
        if last_index != _NO_INDEX and (
            row.thread or row.sent_at - rows[last_index].sent_at < CONVERSATION_TIMEOUT
        ):
            start_indexes[index] = start_indexes[last_index]
        last_index_by_thread[row.channel_id, row.thread] = index
    return start_indexes
