"""Ranking features and scores of the candidates."""

import math
import re
from datetime import datetime, timedelta

import numpy as np
from numpy.typing import NDArray

from tuskmate.memory import query_analysis
from tuskmate.memory.search.comparison import Comparison, Similarities
from tuskmate.memory.search.conversation import CandidateArray
from tuskmate.memory.search.question import build_name_pattern
from tuskmate.memory.search.weights import apply_stored_weights
from tuskmate.storage.models.records import Kind
from tuskmate.text.dates import Period
from tuskmate.text.normalization import ends_in_question_mark, normalize_text
from tuskmate.text.tokenization import contains_cjk, extract_terms

PRIORITY_MARGIN = 1.0  # minimum score gap between priority candidates and all others
_PERIOD_DECAY_TIME = timedelta(days=4)
_LENGTH_BIAS = 0.3  # a longer text has a higher maximum token similarity by chance
_MAX_TOKEN_SCORE = 2.5  # standard deviations; keeps one strong token from outweighing the others
_NEIGHBOR_COUNT, _MAX_SAMPLE_SIZE = 5, 500

# A proper noun, quotation, number or loanword. These are rare in casual messages.
_ENTITY = re.compile(r'[a-z,] [A-Z][a-zA-Z]|["“「《\d]|[\u4e00-\u9fff] ?[a-zA-Z]')
_SENTENCE = re.compile(r"[^.!?。]+[.!?。]*")


def compute_scores(comparison: Comparison) -> CandidateArray:
    """Return the weighted feature sums, with priority candidates raised together above all others."""
    scores = np.asarray(apply_stored_weights("ranking", comparison.mode, compute_features(comparison)))
    priority_mask = get_priority_mask(comparison)
    if priority_mask.all() or not priority_mask.any():
        return scores
    boost = scores[~priority_mask].max() + PRIORITY_MARGIN - scores[priority_mask].min()
    return np.where(priority_mask, scores + max(boost, 0), scores)


def get_priority_mask(comparison: Comparison) -> NDArray[np.bool_]:
    """Mark the relevant statements that match every speaker and period filter in the question.

    No embedding is used, so the result does not depend on the processor's int8 rounding.
    """
    speaker_ids, period = comparison.question.speaker_ids, comparison.question.period
    rows = comparison.candidates.rows
    if not (speaker_ids or period):
        return np.zeros(len(rows), dtype=bool)
    matches_filters = [
        (not speaker_ids or row.author_id in speaker_ids)
        and (not period or period.start <= row.sent_at < period.end)
        for row in rows
    ]
    return np.asarray(
        np.array(matches_filters, dtype=bool) & comparison.statement_mask & _get_relevance_mask(comparison)
    )


def _get_relevance_mask(comparison: Comparison) -> NDArray[np.bool_]:
    """Mark the candidates that contain every term of the question's subject."""
    question, keywords = comparison.question, comparison.keywords
    topic = question.topic
    if question.period:
        topic = topic.replace(normalize_text(question.period.text), " ")
    subject_terms = extract_terms(query_analysis.extract_subject(topic))
    if not subject_terms:  # "what did mia say yesterday?" has no subject, so every message is relevant
        return np.full(
            len(comparison.matches), set(query_analysis.detect_requested_kinds(topic)) <= {Kind.SUMMARY}
        )
    # A Chinese bigram that no message contains usually straddles two words, so it is not required.
    columns = [
        index
        for index, term in enumerate(keywords.query_terms)
        if term in subject_terms and (keywords.term_counts[term] or not contains_cjk(term))
    ]
    return np.asarray((comparison.matches[:, columns] > 0).all(axis=1) & bool(columns))


def compute_features(comparison: Comparison) -> dict[str, CandidateArray]:
    semantic_features = (
        _compute_semantic_features(comparison, comparison.similarities) if comparison.similarities else {}
    )
    return _compute_keyword_features(comparison) | _compute_surface_features(comparison) | semantic_features


def _compute_keyword_features(comparison: Comparison) -> dict[str, CandidateArray]:
    keywords, conversations = comparison.keywords, comparison.conversations
    idf = keywords.compute_idf(keywords.query_terms)
    term_weights = idf / math.sqrt(idf[keywords.get_presence_mask()].sum() + 1)
    window_scores = np.maximum.reduce(conversations.build_window(comparison.matches)) @ term_weights
    return {
        "term_window_score": window_scores,
        "term_conversation_score": conversations.compute_conversation_max(window_scores),
        "term_reply_score": comparison.merge_preceding_question(comparison.matches) @ term_weights,
    }


def _compute_surface_features(comparison: Comparison) -> dict[str, CandidateArray]:
    question, rows, texts = comparison.question, comparison.candidates.rows, comparison.texts
    phrase_pattern = None if ends_in_question_mark(question.text) else build_name_pattern(question.text)
    return {
        "phrase_match": np.array([bool(phrase_pattern and phrase_pattern.search(text)) for text in texts]),
        "speaker_match": np.array([row.author_id in question.speaker_ids for row in rows]),
        "period_score": np.array([_compute_period_score(row.sent_at, question.period) for row in rows]),
        "answer_type_match": np.array(
            [bool(question.answer_pattern and question.answer_pattern.search(text)) for text in texts]
        ),
        "question_ratio": np.array([_compute_question_ratio(text) for text in texts]),
        "log_length": np.log1p([len(text.encode()) for text in texts]),
        "has_entities": np.array([bool(_ENTITY.search(row.text)) for row in rows]),
        "log_depth": np.log1p(comparison.conversations.compute_depths()),
    }


def _compute_period_score(sent_at: datetime, period: Period | None) -> float:
    if period is None or sent_at < period.start:
        return 0
    return math.exp(min((period.end - sent_at) / _PERIOD_DECAY_TIME, 0))


def _compute_question_ratio(text: str) -> float:
    if "?" not in text:
        return 0
    return sum(len(sentence) for sentence in _SENTENCE.findall(text) if "?" in sentence) / len(text)


def _compute_semantic_features(
    comparison: Comparison, similarities: Similarities
) -> dict[str, CandidateArray]:
    conversations, embedded_mask = comparison.conversations, similarities.embedded_mask

    def standardize_values(
        values: CandidateArray, *, noise: float, estimate: CandidateArray = 3 * comparison.coverage
    ) -> CandidateArray:
        """Return z-scores, with `noise` added to the deviation. Unembedded rows get `estimate`."""
        embedded_values = values[embedded_mask]
        return similarities.fill_unembedded_rows(
            (values - embedded_values.mean(axis=0)) / np.hypot(embedded_values.std(axis=0), noise), estimate
        )

    token_scores = standardize_values(
        _center_by_script(similarities.token_scores, embedded_mask, comparison.cjk_mask), noise=0.05
    )
    lengths = np.log1p(similarities.token_counts)
    length_bias = _LENGTH_BIAS * embedded_mask * (lengths - lengths[embedded_mask].mean())
    token_scores = np.clip(token_scores - length_bias[:, None], 0, _MAX_TOKEN_SCORE)
    window_scores = standardize_values(
        np.maximum.reduce(conversations.build_window(token_scores)) @ similarities.token_weights, noise=0.3
    )
    return {
        "passage_similarity": standardize_values(similarities.passage_scores, noise=0.06),
        "token_window_score": window_scores,
        "token_conversation_score": conversations.compute_conversation_max(window_scores),
        "token_reply_score": standardize_values(
            comparison.merge_preceding_question(token_scores) @ similarities.token_weights, noise=0.3
        ),
        "neighbor_similarity": standardize_values(
            _compute_neighbor_similarity(similarities.vectors), noise=0.03, estimate=0 * lengths
        ),
    }


def _center_by_script(
    token_scores: CandidateArray, embedded_mask: CandidateArray, cjk_mask: CandidateArray
) -> CandidateArray:
    """Center `token_scores` per script, because same-language tokens are always more similar."""
    centered_scores: CandidateArray = token_scores - token_scores[embedded_mask].mean(axis=0)
    for group in (embedded_mask & cjk_mask, embedded_mask & ~cjk_mask):
        centered_scores[group] -= centered_scores[group].sum(axis=0) / (group.sum() + 2)
    return centered_scores


def _compute_neighbor_similarity(vectors: CandidateArray) -> CandidateArray:
    """Return each vector's mean similarity to its nearest neighbors. Generic messages score high."""
    sample = vectors[:: len(vectors) // _MAX_SAMPLE_SIZE + 1]
    nearest = np.sort(vectors @ sample.T)[:, -_NEIGHBOR_COUNT - 1 :]  # includes the vector itself
    return np.asarray(nearest.mean(axis=1))
