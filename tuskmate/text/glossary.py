"""Maps common engineering terms to one English form, for comparison across languages."""

import re
import tomllib
from functools import cache
from importlib.resources import files

from tuskmate.text.normalization import normalize_text
from tuskmate.text.tokenization import extract_terms

MAX_COMPARED_CHARACTERS = 4000


def translate_terms(text: str) -> str:
    pattern, english_terms = _load_glossary()
    return pattern.sub(lambda match: f" {english_terms[match[0]]} ", normalize_text(text))


def extract_concepts(text: str) -> set[str]:
    """Return the terms of `text` with glossary terms in English, excluding single Chinese characters."""
    return {
        term
        for term in extract_terms(translate_terms(text[:MAX_COMPARED_CHARACTERS]))
        if len(term) > 1 or term.isascii()
    }


def compute_coverage(concepts: set[str], text: str) -> float:
    """Return the fraction of `concepts` that occur in `text`."""
    return len(concepts & extract_concepts(text)) / len(concepts) if concepts else 0


@cache
def _load_glossary() -> tuple[re.Pattern[str], dict[str, str]]:
    entries = tomllib.loads((files(__package__) / "glossary.toml").read_text(encoding="utf-8"))
    english_terms = {variant: word for word, variants in entries.items() for variant in variants}
    patterns = (
        rf"\b{variant}\b" if variant.isascii() else variant
        for variant in sorted(english_terms, key=len, reverse=True)
    )
    return re.compile("|".join(patterns), re.ASCII), english_terms
