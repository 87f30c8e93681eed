"""Query-dependent excerpts of long texts."""

import re

from tuskmate.text.normalization import truncate_text
from tuskmate.text.tokenization import extract_terms

_CLAUSE = re.compile(r".{1,60}(?:[\s，。；！？]|$)|.{1,60}")


def extract_excerpt(text: str, query: str, width: int) -> str:
    """Return one line of `text`, of at most `width` characters, around the densest match with `query`."""
    line = " ".join(text.split())
    if len(line) <= width:
        return line
    query_terms = set(extract_terms(query))
    clauses = list(_CLAUSE.finditer(line))
    clause_terms = [query_terms.intersection(extract_terms(clause[0])) for clause in clauses]
    window_size = max(1, width // 60 - 1)
    best_index = max(
        range(len(clauses)),
        key=lambda index: (
            len(set().union(*clause_terms[index : index + window_size])),
            bool(clause_terms[index]),
        ),
    )
    start = (
        clauses[max(0, best_index - 1)].start()
        if clauses[min(best_index + window_size, len(clauses)) - 1].end() > width
        else 0
    )
    return truncate_text(("…" if start else "") + line[start : start + width + 1], width)
