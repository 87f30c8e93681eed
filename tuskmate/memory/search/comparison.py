"""Query-candidate measurements, shared by the ranking and confidence features."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from tuskmate.memory.search import semantic
from tuskmate.memory.search.candidates import Candidates, retrieve_candidates
from tuskmate.memory.search.conversation import CandidateArray, Conversations
from tuskmate.memory.search.keywords import Keywords
from tuskmate.memory.search.question import Question
from tuskmate.memory.search.tokens import QueryTokens
from tuskmate.memory.search.weights import Mode
from tuskmate.services import Services
from tuskmate.storage.models.index import MessagePosting
from tuskmate.storage.session import Session
from tuskmate.text.normalization import ends_in_question_mark, normalize_text
from tuskmate.text.tokenization import contains_cjk


@dataclass(frozen=True)
class Similarities:
    """Cosine similarities to the query. Only rows in `embedded_mask` are valid."""

    embedded_mask: CandidateArray
    vectors: CandidateArray
    message_scores: CandidateArray
    passage_scores: CandidateArray  # of the message combined with its neighbors
    token_scores: CandidateArray  # a column for each token of the question
    token_weights: CandidateArray
    token_counts: CandidateArray

    def fill_unembedded_rows(self, values: CandidateArray, estimates: CandidateArray) -> CandidateArray:
        """Return `values`, with `estimates` in the rows of messages that are not embedded yet."""
        return np.where(self.embedded_mask, values.T, estimates).T


@dataclass(frozen=True)
class Comparison:
    question: Question
    candidates: Candidates
    keywords: Keywords
    matches: CandidateArray  # a column for each of the question's terms
    query_embedding: semantic.QueryEmbedding | None
    tokens: QueryTokens | None

    @cached_property
    def conversations(self) -> Conversations:
        return Conversations.from_candidates(self.candidates)

    @cached_property
    def texts(self) -> list[str]:
        return [normalize_text(row.text) for row in self.candidates.rows]

    @cached_property
    def statement_mask(self) -> CandidateArray:
        return np.array([not ends_in_question_mark(text) for text in self.texts])

    @cached_property
    def cjk_mask(self) -> CandidateArray:
        return np.array([contains_cjk(text) for text in self.texts])

    @cached_property
    def coverage(self) -> CandidateArray:
        return self.keywords.compute_coverage(self.matches)

    @cached_property
    def similarities(self) -> Similarities | None:
        rows, query_embedding = self.candidates.rows, self.query_embedding
        embedded_mask = np.array([row.vector is not None for row in rows])
        if query_embedding is None or not embedded_mask.any():
            return None
        vectors = query_embedding.unpack_vectors([row.vector for row in rows])
        message_scores = vectors @ query_embedding.direction
        passage_vectors = semantic.normalize_rows(reduce(np.add, self.conversations.build_window(vectors)))
        passage_scores = passage_vectors @ query_embedding.direction
        token_weights: CandidateArray
        token_counts: CandidateArray
        if self.tokens:
            token_scores, token_counts = self.tokens.compute_matches([row.tokens for row in rows])
            token_weights = self.tokens.weights
        else:  # each text counts as one token
            token_scores, token_weights, token_counts = (
                message_scores[:, None],
                np.ones(1),
                np.ones(len(rows)),
            )
        return Similarities(
            embedded_mask, vectors, message_scores, passage_scores, token_scores, token_weights, token_counts
        )

    @property
    def mode(self) -> Mode:
        return "with_embeddings" if self.similarities else "keywords_only"

    def merge_preceding_question(self, values: CandidateArray) -> CandidateArray:
        """Return the maximum of each row of `values` and the row of the question that it follows.

        A reply rarely repeats the terms of its question.
        """
        merged_scores: CandidateArray = np.maximum(
            values, self.conversations.get_previous_values(values * ~self.statement_mask[:, None])
        )
        return merged_scores


def compare_candidates(
    session: Session, services: Services, question: Question, *, hit_count: int, exclude: Collection[int] = ()
) -> Comparison:
    keywords = Keywords.from_query(
        session, MessagePosting, question.topic, channel_ids=question.channel_ids, aliases=question.aliases
    )
    # In this order, the embedding model runs once: the second call hits the cache.
    tokens = QueryTokens.from_query(services.embedder, question.topic)
    query_embedding = semantic.embed_query(services.embedder, question.topic)
    candidates = retrieve_candidates(
        session, services, question, keywords, query_embedding, hit_count=hit_count, exclude=exclude
    )
    matches = keywords.compute_matches(session, [row.id for row in candidates.rows])
    return Comparison(question, candidates, keywords, matches, query_embedding, tokens)
