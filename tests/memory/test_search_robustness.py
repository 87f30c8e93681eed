"""Search on arbitrary text, and ranking guarantees that hold for any embeddings."""

from datetime import timedelta
from unittest import mock

import numpy as np
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from tests.memory import test_search
from tests.memory.test_search import CHAT, NOW
from tuskmate.memory import search
from tuskmate.memory.search.ranking import PRIORITY_MARGIN
from tuskmate.text.normalization import strip_invalid_characters
from tuskmate.text.tokenization import MAX_TERM_LENGTH, extract_terms

history = test_search.history

FRAGMENTS = st.sampled_from(
    [*"/._-'’?% \n\0\ud800", "abc", "n't", "'s", "9", "灰度", "🙂", "ﷺ", "İ", "lin ", "in May ", " years ago"]
)
PHRASES = st.lists(FRAGMENTS, max_size=6).map("".join)
TEXTS = st.text() | st.builds(
    lambda prefix, phrase, count: prefix + phrase * count, PHRASES, PHRASES, st.integers(1, 300)
)
LONG_URL = "https://builds.example.test/" + "run/" * 90


@settings(derandomize=True, max_examples=500, database=None, deadline=None)
@given(TEXTS)
@example(LONG_URL)
def test_tokenizer_returns_nonempty_bounded_terms_for_any_text(text):
    assert all(0 < len(term) <= MAX_TERM_LENGTH for term in extract_terms(text))


def test_indexing_and_search_accept_any_text(history):
    history.send_message(*CHAT)
    history.embed_all_messages()

    @settings(
        derandomize=True, max_examples=60, database=None, deadline=None, suppress_health_check=HealthCheck
    )
    @given(TEXTS)
    @example("abc/" * 100)
    @example("2025 years ago")
    def check_search(text):
        history.send_message(strip_invalid_characters(text))
        hits = history.search_messages(text).hits
        assert np.isfinite([hit.score for hit in hits]).all()
        assert hits or not extract_terms(text[:100])

    check_search()


def test_question_with_a_long_url_is_answered(team):
    url_variants = [LONG_URL.replace("builds", "builds" + "x" * padding) for padding in range(4)]
    message = team.send_message("mia", f"The nightly report is at {LONG_URL}")
    assert message.id in team.mention_bot("tom", f"what is at {LONG_URL}?").sources
    for url in url_variants[1:]:  # one of the four lengths is truncated right after a slash
        assert "went wrong" not in team.mention_bot("tom", f"what is at {url}?").text


@pytest.mark.parametrize(
    "query",
    [
        "what did priya say about the migration?",
        "what happened to the migration last week?",
        "what did priya say last week?",
    ],
)
def test_relevant_message_matching_the_filters_ranks_first_by_a_margin(history, query):
    (expected,) = history.send_message("migration postponed", user="priya", at=NOW - timedelta(days=5))
    history.send_message("lunch is here", user="priya", at=NOW - timedelta(days=60))
    history.send_message(
        "I would say the migration to Postgres 18 is what happened to our latency",
        "The migration runbook says that the Frankfurt migration takes 40 minutes",
        at=NOW - timedelta(days=1),
        interval=timedelta(minutes=1),
    )
    history.embed_all_messages()
    result = history.search_messages(query)
    first_hit, second_hit, *_ = result.hits
    assert first_hit.message.id == expected.id
    assert first_hit.score - second_hit.score >= PRIORITY_MARGIN - 1e-6

    reranker = mock.Mock(compute_logits=lambda _question, passages: 100.0 * np.arange(len(passages)))
    assert search.rerank_hits(result, reranker).messages[0].id == expected.id


def test_irrelevant_message_matching_the_filters_gets_no_priority(history):
    history.send_message("lunch is here", user="priya", at=NOW - timedelta(days=60))
    history.send_message("The migration is postponed")
    comparison = history.search_messages(
        "what did priya say about lunch or the migration being postponed?"
    ).comparison
    assert not search.ranking.get_priority_mask(comparison).any()
