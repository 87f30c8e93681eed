"""Estimates whether the search results contain an answer."""

import math
from collections.abc import Sequence

import numpy as np

from tuskmate.memory.search.comparison import Comparison, Similarities
from tuskmate.memory.search.conversation import CandidateArray
from tuskmate.memory.search.semantic import FULL_COVERAGE_SIMILARITY
from tuskmate.memory.search.weights import Mode, apply_stored_weights
from tuskmate.text.tokenization import contains_cjk

_TOP_HIT_COUNT = 3
_SOFTMIN_SCALE = 20
_MAX_CORPUS_SIZE = 500  # the largest corpus that the weights were fitted on


def has_full_match(comparison: Comparison) -> bool:
    """Return True if one statement has every query term, and the query expects no date or number."""
    return not comparison.question.answer_pattern and bool(
        (comparison.coverage[comparison.statement_mask] == 1).any()
    )


def is_answer_likely(
    comparison: Comparison, hit_indexes: Sequence[int], logits: CandidateArray | None
) -> bool:
    """Classify the result. `hit_indexes` index the candidates; `logits` are the reranker's top scores."""
    mode: Mode = "with_reranker" if comparison.similarities and logits is not None else comparison.mode
    return bool(
        apply_stored_weights("confidence", mode, compute_features(comparison, hit_indexes, logits)) > 0
    )


def compute_features(
    comparison: Comparison, hit_indexes: Sequence[int], logits: CandidateArray | None
) -> dict[str, float]:
    semantic_features = (
        _compute_semantic_features(comparison, comparison.similarities, hit_indexes[:_TOP_HIT_COUNT])
        if comparison.similarities
        else {}
    )
    return {
        "bias": 1,
        "log_corpus_size": math.log(min(comparison.keywords.item_count, _MAX_CORPUS_SIZE) + 1),
        "expects_date_or_number": bool(comparison.question.answer_pattern),
        **_compute_keyword_features(comparison),
        **semantic_features,
        **({} if logits is None else {"reranker_logit": float(np.logaddexp.reduce(logits))}),
    }


def _compute_keyword_features(comparison: Comparison) -> dict[str, float]:
    """Return the keyword features. Unseen terms count only if the candidates use the query's script."""
    keywords = comparison.keywords
    is_same_script = np.mean(comparison.cjk_mask == any(map(contains_cjk, keywords.query_terms))) > 0.3
    coverage = keywords.compute_coverage(comparison.merge_preceding_question(comparison.matches))
    corpus_coverage = keywords.compute_coverage(keywords.get_presence_mask()[None])[0]
    return {
        "term_coverage": coverage.max(where=comparison.statement_mask, initial=0),
        "unseen_term_ratio": is_same_script * (1 - corpus_coverage),
    }


def _compute_semantic_features(
    comparison: Comparison, similarities: Similarities, hit_indexes: Sequence[int]
) -> dict[str, float]:
    def fill_from_coverage(scores: CandidateArray) -> CandidateArray:
        return similarities.fill_unembedded_rows(scores, FULL_COVERAGE_SIMILARITY * comparison.coverage)

    statement_mask = comparison.statement_mask
    token_scores = comparison.merge_preceding_question(fill_from_coverage(similarities.token_scores))
    max_token_scores = token_scores[statement_mask].max(axis=0, initial=0)
    passage_scores = fill_from_coverage(similarities.passage_scores) * statement_mask
    exponential_sum = similarities.token_weights @ np.exp(-_SOFTMIN_SCALE * max_token_scores)
    return {
        "max_message_similarity": (fill_from_coverage(similarities.message_scores) * statement_mask).max(),
        "max_passage_similarity": passage_scores[list(hit_indexes)].max(),
        # Soft minimum, over the query tokens, of each token's best similarity.
        "min_token_similarity": -np.log(exponential_sum) / _SOFTMIN_SCALE,
    }
