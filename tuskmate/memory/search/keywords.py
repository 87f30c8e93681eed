"""BM25 in portable SQL. Every count is restricted to the searched channels, and is capped."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Select, bindparam, case, func, select

from tuskmate.storage.database import build_in_clause
from tuskmate.storage.models.index import Posting
from tuskmate.storage.session import Session
from tuskmate.text.tokenization import contains_cjk, extract_terms

MAX_TERMS = 48
# Counts are capped, so that the cost of a search is independent of the corpus size.
MAX_TERM_COUNT = 10_000
# The rarest terms select the candidates, up to this total number of postings.
MAX_POSTINGS_READ = 4_000

_UNIVERSAL_TERM = ""  # indexed for every item, so its document frequency is the item count
_MAX_ALIAS_TERMS = 8
_K1, _B, _AVERAGE_LENGTH = 1.2, 0.4, 14

Scores = NDArray[np.float64]


def compute_postings(text: str) -> dict[str, int]:
    """Return the BM25 term-frequency weight, in percent, of each term of `text`."""
    counts = Counter(extract_terms(text))
    length_norm = _K1 * (1 - _B + _B * counts.total() / _AVERAGE_LENGTH)
    # The lower bound keeps terms of very long texts significant.
    weights = {
        term: max(round(100 * frequency * (_K1 + 1) / (frequency + length_norm)), 50)
        for term, frequency in counts.items()
    }
    return {_UNIVERSAL_TERM: 0, **weights}


@dataclass(frozen=True)
class Keywords:
    """A query's terms, and their document frequencies in `channel_ids`."""

    table: type[Posting]
    channel_ids: Collection[int]
    item_count: int
    term_counts: Mapping[str, int]
    query_terms: Sequence[str]
    alias_terms: Sequence[tuple[Sequence[str], Sequence[str]]]  # (terms of a name, terms of its alias)

    @classmethod
    def from_query(
        cls,
        session: Session,
        table: type[Posting],
        query: str,
        *,
        channel_ids: Collection[int],
        aliases: Mapping[str, Sequence[str]],
    ) -> Self:
        query_terms = list(dict.fromkeys(extract_terms(query)))[:MAX_TERMS]
        pairs = [
            (extract_terms(name), extract_terms(alias)[:_MAX_ALIAS_TERMS])
            for name, name_aliases in aliases.items()
            for alias in name_aliases
        ]
        alias_terms = [(name, alias) for name, alias in pairs if name and alias][:MAX_TERMS]
        all_alias_terms = [term for _, alias in alias_terms for term in alias]
        terms = list(dict.fromkeys([_UNIVERSAL_TERM, *query_terms, *all_alias_terms]))
        parameters = {"channels": list(channel_ids)} | {
            f"term_{index}": term for index, term in enumerate(terms)
        }
        count_row = session.connection().execute(_select_term_counts(table, len(terms)), parameters).one()
        counts = dict(zip(terms, count_row, strict=True))
        return cls(table, channel_ids, counts.pop(_UNIVERSAL_TERM), counts, query_terms, alias_terms)

    def compute_idf(self, terms: Iterable[str]) -> Scores:
        """Return the BM25 inverse document frequency of each of `terms`."""
        return np.array([math.log((self.item_count + 1) / (self.term_counts[term] + 0.5)) for term in terms])

    def find_top_items(
        self, session: Session, *, limit: int, item_filter: Select[Any] | None = None
    ) -> list[int]:
        """Return the ids of the top items for the rarest terms, among those that satisfy `item_filter`."""
        table, rarest_terms = self.table, self._get_rarest_terms()
        if not rarest_terms:
            return []
        statement = select(table).where(
            table.term.in_(rarest_terms), build_in_clause(table.channel_id, self.channel_ids)
        )
        statement = statement if item_filter is None else statement.where(item_filter.exists())
        rows = statement.limit(MAX_TERM_COUNT).subquery()
        idf = case(
            dict(zip(rarest_terms, self.compute_idf(rarest_terms).tolist(), strict=True)), value=rows.c.term
        )
        order = (func.sum(idf * rows.c.weight).desc(), rows.c.item_id.desc())
        return list(
            session.scalars(select(rows.c.item_id).group_by(rows.c.item_id).order_by(*order).limit(limit))
        )

    def compute_matches(self, session: Session, item_ids: Sequence[int]) -> Scores:
        """Return an (item, query term) matrix: about 1 where the item has the term or an alias, else 0."""
        table, row_by_id = self.table, {item_id: row for row, item_id in enumerate(item_ids)}
        column_by_term = {term: column for column, term in enumerate(self.term_counts)}
        weights = np.zeros((len(item_ids), len(column_by_term)))
        # `+ ""` keeps SQLite off the term index, which would read every posting of the term.
        term_column = table.term + "" if session.get_bind().dialect.name == "sqlite" else table.term
        statement = select(table.item_id, table.term, table.weight)
        for item_id, term, weight in session.connection().execute(
            statement.where(build_in_clause(table.item_id, item_ids), term_column.in_(column_by_term))
        ):
            weights[row_by_id[item_id], column_by_term[term]] = weight / 100
        for name, alias in self.alias_terms:
            columns = [column_by_term[term] for term in name if term in self.query_terms]
            alias_weights = weights[:, [column_by_term[term] for term in alias]].min(axis=1, keepdims=True)
            weights[:, columns] = np.maximum(weights[:, columns], alias_weights)
        return weights[:, : len(self.query_terms)]

    def compute_coverage(self, matches: NDArray[Any]) -> Scores:
        """Return, for each row of `matches`, the fraction of query words matched, without IDF weighting."""
        # CJK bigrams overlap and many are not words, so count each character as half a word instead.
        unit_sets = [set(term) if contains_cjk(term) else {term} for term in self.query_terms]
        units = sorted({unit for unit_set in unit_sets for unit in unit_set})
        if not units:
            return np.zeros(len(matches))
        membership = np.array([[unit in unit_set for unit in units] for unit_set in unit_sets], dtype=bool)
        unit_weights = np.array([0.5 if contains_cjk(unit) else 1 for unit in units])
        return np.asarray(((matches > 0) @ membership * unit_weights).sum(axis=1) / unit_weights.sum())

    def get_presence_mask(self) -> NDArray[np.bool_]:
        """Return, for each query term, whether any item in `channel_ids` contains it."""
        return np.array([self.term_counts[term] > 0 for term in self.query_terms], dtype=bool)

    def _get_rarest_terms(self) -> list[str]:
        present_terms = sorted(
            (term for term, count in self.term_counts.items() if count), key=self.term_counts.__getitem__
        )
        cumulative_counts = np.cumsum([self.term_counts[term] for term in present_terms])
        return present_terms[: max(1, int((cumulative_counts <= MAX_POSTINGS_READ).sum()))]


@lru_cache(maxsize=64)
def _select_term_counts(table: type[Posting], term_count: int) -> Select[*tuple[Any, ...]]:
    in_channels = (
        select(table.item_id).where(build_in_clause(table.channel_id, "channels")).limit(MAX_TERM_COUNT)
    )
    subqueries = (
        in_channels.where(table.term == bindparam(f"term_{index}")).subquery() for index in range(term_count)
    )
    return select(*(select(func.count()).select_from(subquery).scalar_subquery() for subquery in subqueries))
