"""Hashed word and character n-gram features."""

import re
import zlib
from functools import lru_cache
from itertools import pairwise

from tuskmate.text.normalization import normalize_text

BUCKETS = 2**16
MAX_CHARACTERS = 2_000

# The value of a URL, mention or number does not predict the label.
_PLACEHOLDERS = (
    (re.compile(r"https?://[!-~]+"), " http "),
    (re.compile(r"@(?!(?:channel|here|everyone|all|所有人)\b)(?:[a-z0-9_.-]+|\w{1,4}\b)?"), "@"),
    (re.compile(r"\d+"), "0"),
)
# A Latin word, or any other single character: Chinese needs no segmenter.
_TOKEN = re.compile(r"[a-z0]+(?:'[a-z]+)?|\S")


def hash_ngrams(text: str) -> list[int]:
    """Return the sorted buckets of the unigrams, bigrams and character 4-grams of `text`. Never empty."""
    tokens = _tokenize_text(text)
    bigram_buckets = {
        _hash_ngram(f"{first_token} {second_token}")
        for first_token, second_token in pairwise(["<start>", *tokens, "<end>"])
    }
    return sorted(bigram_buckets.union(*map(_hash_token_ngrams, tokens)))


def _tokenize_text(text: str) -> list[str]:
    text = normalize_text(text[:MAX_CHARACTERS])
    for pattern, placeholder in _PLACEHOLDERS:
        text = pattern.sub(placeholder, text)
    return _TOKEN.findall(text)


@lru_cache(maxsize=10_000)
def _hash_token_ngrams(token: str) -> tuple[int, ...]:
    padded_token = f"<{token}>"
    return tuple(
        map(
            _hash_ngram, [token, *(padded_token[start : start + 4] for start in range(len(padded_token) - 3))]
        )
    )


def _hash_ngram(ngram: str) -> int:
    return zlib.crc32(ngram.encode(errors="replace")) % BUCKETS
