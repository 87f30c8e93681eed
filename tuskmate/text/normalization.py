"""Text normalization, language detection and truncation."""

import re
import unicodedata
from collections.abc import Iterable

from tuskmate.core.locales import Language

LANGUAGE_NAMES = {"en": "English", "zh": "Chinese"}  # for LLM prompts

_INVALID_CHARACTER = re.compile(r"[\x00\ud800-\udfff]")
_HAN = re.compile(r"[\u3400-\u9fff]")
_WORD = re.compile(r"(?<![\w@/-])[a-z]{2,}(?![\w-])", re.ASCII)
_ENGLISH_GRAMMAR = re.compile(
    r"\b(?:the|is|are|was|do|does|did|we|what|who|when|why|how|where|which|about|for|to|of)\b", re.ASCII
)
_CHINESE_GRAMMAR = re.compile("[的了是吗呢么谁哪吧把被在不没用我你们个请]")


def normalize_text(text: str) -> str:
    """Normalize the case, character width, whitespace and apostrophes of `text`, for comparison."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("’", "'").split())


def strip_invalid_characters(text: str) -> str:
    """Remove NULs and lone surrogates from `text`: JSON allows them, but databases reject them."""
    return _INVALID_CHARACTER.sub("", text)


def detect_language(text: str) -> Language | None:
    """Return the language of the grammar of `text`, ignoring loanwords, or None if it has no words."""
    text = normalize_text(text)
    han_count, word_count = len(_HAN.findall(text)), len(_WORD.findall(text))
    if not han_count:
        return "en" if word_count else None
    chinese_score = (len(_CHINESE_GRAMMAR.findall(text)), han_count)
    english_score = (len(_ENGLISH_GRAMMAR.findall(text)), word_count)
    return "zh" if chinese_score >= english_score else "en"


def detect_main_language(texts: Iterable[str]) -> Language | None:
    """Return the most frequent language among the first 300 characters of each of `texts`."""
    languages = [language for text in texts if (language := detect_language(text[:300]))]
    return max(languages, key=languages.count, default=None)


def ends_in_question_mark(text: str) -> bool:
    return text.rstrip().endswith(("?", "？"))


def truncate_text(text: str, width: int) -> str:
    """Return `text` as one line of at most `width` characters. `textwrap` cannot break Chinese."""
    line = " ".join(text.split())
    return line if len(line) <= width else line[: width - 1].rstrip() + "…"
