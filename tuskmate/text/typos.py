"""Detects edits that only correct typos. It is conservative, because one word can reverse a decision."""

import re
import unicodedata
from itertools import groupby

from rapidfuzz.distance import OSA, Levenshtein

MAX_TYPO_COUNT = 6
MIN_WORD_LENGTH = 6  # shorter words are often one edit from another word or name

# A Chinese character, a number, a word, or any symbol except insignificant punctuation.
_TOKEN = re.compile(
    r"!(?=[=\w])|[\u3400-\u9fff]|\d+(?:[.,:]\d+)*|@?[^\W\d\u3400-\u9fff]+|[^\s.,:;!\"“”。、`*]"
)
_ARTICLES = ("a", "an", "the", "The")
# Characters that input methods confuse. Any other substitution may change a date, a number or a name.
_HOMOPHONES = [
    "的地得",
    "在再",
    "做作",
    "录陆",
    "部布",
    "账帐",
    "须需",
    "象像",
    "即既",
    "复覆",
    "定订",
    "式试",
    "度渡",
]


def is_typo_correction(old: str, new: str) -> bool:
    old_tokens, new_tokens = _tokenize_text(old), _tokenize_text(new)
    casefolded_tokens = [[token.casefold() for token in tokens] for tokens in (old_tokens, new_tokens)]
    if (
        Levenshtein.distance(casefolded_tokens[0], casefolded_tokens[1], score_cutoff=MAX_TYPO_COUNT)
        > MAX_TYPO_COUNT
    ):
        return False
    opcodes = Levenshtein.opcodes(casefolded_tokens[0], casefolded_tokens[1], score_hint=MAX_TYPO_COUNT)
    return len(old_tokens) == len(new_tokens) and all(
        opcode.tag == "replace"
        and all(
            map(
                _is_typo,
                old_tokens[opcode.src_start : opcode.src_end],
                new_tokens[opcode.dest_start :],
                strict=False,
            )
        )
        for opcode in opcodes
        if opcode.tag != "equal"
    )


def correct_quote(quote: str, *, old: str, new: str) -> str:
    """Return the substring of the text `new` that corresponds to `quote` in the text `old`."""
    start = old.find(quote)
    if start < 0:
        return new[: 2 * len(quote)]
    end = start + len(quote)
    length_changes = [
        (edit.src_pos, {"insert": 1, "delete": -1}.get(edit.tag, 0))
        for edit in Levenshtein.editops(old, new, score_hint=MAX_TYPO_COUNT)
    ]
    start += sum(delta for offset, delta in length_changes if offset < start)
    end += sum(delta for offset, delta in length_changes if offset < end or (offset == end and delta > 0))
    return new[start:end].strip()


def _tokenize_text(text: str) -> list[str]:
    """Return the tokens of `text`, without articles and consecutive duplicate words."""
    tokens = _TOKEN.findall(re.sub("['’]", "", unicodedata.normalize("NFKC", text)))
    runs = groupby(token for token in tokens if token not in _ARTICLES)
    return [kept_token for token, run in runs for kept_token in ([token] if _is_word(token) else run)]


def _is_word(token: str) -> bool:
    return len(token) > 1 and token.isalpha()


def _is_typo(old_token: str, new_token: str) -> bool:
    if not (_is_word(old_token) and _is_word(new_token)):
        return any(old_token in group and new_token in group for group in _HOMOPHONES)
    may_be_name = not (old_token.islower() and new_token.islower())
    shorter, longer = sorted([old_token.casefold(), new_token.casefold()], key=len)
    if OSA.distance(shorter, longer) > 1:
        return False
    if sorted(shorter) == sorted(longer):
        return len(longer) >= (5 if may_be_name else 3)
    if len(longer) < MIN_WORD_LENGTH or shorter[0] != longer[0]:
        return False
    if len(shorter) == len(longer):
        return shorter[-1] == longer[-1] and not may_be_name
    return longer[-1] in (shorter[-1], "s") or not may_be_name
