"""Reranks the top hits with the cross-encoder. Only answers use it, since it is too slow for search."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from tuskmate.inference.local_models import EncoderUnavailableError
from tuskmate.inference.reranker import Passage, Reranker
from tuskmate.memory.search import confidence, ranking
from tuskmate.memory.search.conversation import CandidateArray
from tuskmate.memory.search.messages import SearchResult
from tuskmate.storage.models.messages import Message

RERANKED_HIT_COUNT = 5


@dataclass(frozen=True)
class RerankResult:
    messages: list[Message]  # all hits, with the most probable answer first
    confident: bool  # False if no hit is likely to answer the question


def rerank_hits(result: SearchResult, reranker: Reranker | None) -> RerankResult:
    comparison, messages = result.comparison, [hit.message for hit in result.hits]
    if not (messages and comparison and comparison.keywords.query_terms):
        return RerankResult(messages, confident=False)
    if confidence.has_full_match(comparison):
        return RerankResult(messages, confident=True)
    if (logits := compute_reranker_logits(result, reranker)) is not None:
        # Hit scores are logits too, and add speaker, date and conversation features. Only one hit
        # moves, so that hits which the reranker underrates, such as short corrections, keep their order.
        combined_scores = logits + [hit.score for hit in result.hits[:RERANKED_HIT_COUNT]]
        top_indexes = list(result.candidate_indexes[:RERANKED_HIT_COUNT])
        priority_mask = ranking.get_priority_mask(comparison)[top_indexes]
        best_index = np.lexsort((combined_scores, priority_mask))[-1]  # by priority, then by combined score
        messages.insert(0, messages.pop(best_index))
    return RerankResult(messages, confidence.is_answer_likely(comparison, result.candidate_indexes, logits))


def compute_reranker_logits(result: SearchResult, reranker: Reranker | None) -> CandidateArray | None:
    with suppress(EncoderUnavailableError):
        if reranker and result.hits and result.comparison:
            return reranker.compute_logits(
                result.comparison.question.text, build_passages(result)[:RERANKED_HIT_COUNT]
            )
    return None


def build_passages(result: SearchResult) -> list[Passage]:
    """Return the reranker's input for each hit of `result`."""
    if result.comparison is None:
        return []
    texts = [*result.comparison.texts, ""]  # index -1 means that there is no previous message
    previous_indexes = result.comparison.conversations.previous_indexes
    return [
        Passage(
            texts[previous_indexes[index]],
            hit.message.author.name if hit.message.author else "",
            texts[index],
        )
        for hit, index in zip(result.hits, result.candidate_indexes, strict=True)
    ]
