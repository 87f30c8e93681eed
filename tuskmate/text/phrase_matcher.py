"""Phrase matching in English and Chinese text."""

import re
from collections.abc import Iterable


class PhraseMatcher:
    """Prefers the longest phrase. English phrases match whole words, also with -s, -ed and -ing."""

    def __init__(self, phrases: Iterable[str]) -> None:
        sorted_phrases = sorted(phrases, key=len, reverse=True)
        english = "|".join(re.escape(phrase) for phrase in sorted_phrases if phrase.isascii())
        non_ascii = "|".join(re.escape(phrase) for phrase in sorted_phrases if not phrase.isascii())
        self._pattern = re.compile(rf"({non_ascii})|(?<!\w)({english})(?:e?s|e?d|ing)?(?!\w)", re.ASCII)

    def remove_phrases(self, normalized_text: str) -> str:
        return self._pattern.sub(" ", normalized_text)

    def find_phrases(self, normalized_text: str) -> set[str]:
        return {non_ascii or english for non_ascii, english in self._pattern.findall(normalized_text)}
