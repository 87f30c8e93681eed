"""Extracts keyword search terms, identically for documents and queries."""

import re
from functools import lru_cache

import Stemmer

from tuskmate.text.normalization import normalize_text

MAX_TERM_LENGTH = 64

# Han, kana and hangul: scripts whose words are not delimited by spaces alone.
_CJK_RANGES = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7af\U00020000-\U000323af"
_WORD = rf"[^\W_{_CJK_RANGES}]+"
_TOKEN = re.compile(rf"([{_CJK_RANGES}]+)|({_WORD}(?:(?:_+|[-./']){_WORD})*)")
_CJK_CHARACTER = re.compile(f"[{_CJK_RANGES}]")
_SEPARATORS = re.compile(r"[-_./]+")

_ENGLISH_STOP_WORDS = """
    a about after again all also am an and any are as at be because been before being both but by can could
    did do does doing during each for from had has have having he her here hers herself him himself his how
    i if in into is it its itself just me might more most my myself no nor not of on once only or other our
    ours ourselves out over own s same shall she should so some such than that the their theirs them
    themselves then there these they this those through to too until up us very was we were what when where
    which while who whom whose why will with would you your yours yourself
"""
_CHINESE_STOP_WORDS = """
    什么 怎么 怎样 么样 么时 时候 为什 哪些 哪个 哪里 多少 如何 是否 是不 不是 有没 没有 我们 你们 他们 咱们
    这个 那个 这些 那些 一下 一个 请问 是什 是谁 是多 是哪 有哪 了什 的是 了吗 的 了 吗 呢 吧 啊 是 和 在 谁
"""
_STOP_WORDS = frozenset((_ENGLISH_STOP_WORDS + _CHINESE_STOP_WORDS).split())


def extract_terms(text: str) -> list[str]:
    """Return the word stems, CJK bigrams, and whole and split identifiers of `text`."""
    terms: list[str] = []
    for cjk_run, token in _TOKEN.findall(normalize_text(text)):
        terms += _extract_bigrams(cjk_run) if cjk_run else _extract_stems(token[: 4 * MAX_TERM_LENGTH])
    return terms


def contains_cjk(text: str) -> bool:
    """Return True if `text` contains a CJK character. Such scripts are indexed as bigrams."""
    return _CJK_CHARACTER.search(text) is not None


def _extract_bigrams(cjk_run: str) -> list[str]:
    bigrams = (cjk_run[start : start + 2] for start in range(max(len(cjk_run) - 1, 1)))
    return [bigram for bigram in bigrams if bigram not in _STOP_WORDS]


@lru_cache(maxsize=20_000)
def _extract_stems(token: str) -> tuple[str, ...]:
    parts = _SEPARATORS.split(token)
    words = [part.partition("'")[0] for part in parts if not part.endswith("n't")]
    # A stemmer is cheap to construct and is not thread-safe.
    stems = Stemmer.Stemmer("english", 0).stemWords([word for word in words if word not in _STOP_WORDS])
    identifiers = [token.removesuffix("'s")] if len(parts) > 1 else []
    return tuple(term[:MAX_TERM_LENGTH] for term in identifiers + stems if term)
