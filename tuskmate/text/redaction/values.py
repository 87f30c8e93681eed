"""Classifies a value by how much its shape resembles a secret, without regard to its context."""

import re
import unicodedata
from enum import IntEnum
from functools import cache

type Span = tuple[int, int]

MASK = "[secret]"
# With re.ASCII, a Chinese character is a word boundary. To keep matching linear, every unbounded
# repetition in this package is possessive or cannot start again inside its own match.
PATTERN_FLAGS = re.ASCII | re.VERBOSE
MAX_CLASSIFIED_LENGTH = 80


class Shape(IntEnum):
    """In ascending order of evidence: the lower the shape, the more explicit its context must be."""

    NOT_SECRET = 0  # a reference, placeholder, expression, path, URL, version, date or quantity
    WORD = 1  # swordfish, db_host, SHA256
    NAME = 2  # hunter2, Argon2id, maple-river-stone, purpleteapot, 480913
    NUMBERED_WORD = 3  # Autumn2031
    HEXADECIMAL = 4  # random, but also the shape of a commit hash or a UUID
    RANDOM = 5  # b7Kq2mZp, Falcon#88


_PLACEHOLDER = re.compile(
    r"""\$(?:[a-z_]+\d?|[A-Z_\d]+|[a-z]+(?:[A-Z][a-z]+)+|env:\w+)$ | %\w+%$ | %\w$ | &lt;
      | [$%\#]?[{(<\[][^!@\#^&*]*$
      | (?i:your|my[ _-]|.*[_-]here$) | .*(?:[*?]{3}|[xX]{4}|\.{3}|\[secret\]) | (.)\1*$""",
    PATTERN_FLAGS,
)
_STRUCTURED_VALUE = re.compile(
    r"""[a-z][a-z+]*:// | arn: | (?:~|\.\.?)/ | [A-Z]:\\   # URL or path
      | /(?:[a-z_.-]{2,}\d*/)+[\w.-]*$ | (?:[a-z_.-]{2,}\d*/)+(?:[a-z\d_.-]*|[A-Za-z_.-]*)$
      | [\w.+-]+@[\w.-]+\.[a-z]{2,}$ | [\w./-]+\.[a-z]{2,5}(?::\d+)?$           # email, host or file name
      | (?:[A-Za-z@/_-]*[=<>~^@]*)\d{1,4}(?:\.[\dx]{1,4})+(?:[-+:]?[a-z\d.]+)?$  # version or IP address
      | \d{4}[-/]\d\d?[-/]\d\d?(?:T.*)?$ | \d\d?:\d\d[:\d]*(?:[ap]m)?$           # date or time
      | [$\#~]?\d{1,4}(?:[-,/]\d{1,3})*(?:[%+]|-[a-z]+|[A-Za-z]{1,2}|min|bits?)$ | \#\d+$  # quantity
      | \d{1,3}(?:[-,/]\d{1,3})*$ | [A-Z]{2,10}(?:-\d{1,5})+$                    # range or issue key""",
    PATTERN_FLAGS,
)
_EXPRESSION = re.compile(
    r"""[*&!@\#:]{0,2}[A-Za-z_]+(?:(?:\??\.|->|::)[A-Za-z_]+\d{0,2})+!?$
      | (?:[*&!@\#:]{1,2}|--)[A-Za-z_.-]+(?:\(|$)
      | [A-Za-z_][\w.:]*[(\[](?:[\w.,:()\[\]-]*[)\]]|[A-Za-z_.(\[]*)$
      | (?:[A-Za-z_]+(?:\.\w+)+|[a-z_]{4,})[(\[]""",
    PATTERN_FLAGS,
)
_HEXADECIMAL = re.compile(r"(?:0x)?(?:[0-9a-f-]{7,}|[0-9A-F-]{16,})")
_CHARACTER_RUN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_SEGMENT = re.compile(r"[A-Za-z0-9]+")
_PRONOUNCEABLE = re.compile(r"(?=.{3})(?!.*[^aeiouy]{5})(?=.*[aeiouy])[a-z]+", re.IGNORECASE)
_PASSWORD_SYMBOL = re.compile(r"[!@#$%^&*?~+]")
_BIT_SIZE = re.compile(r"(?<=[A-Za-z_-])(?:32|64|128|192|256|384|512|1024|2048|3072|4096|25519)(?!\d)")
_NUMBERED_WORD = re.compile(r"[a-z]_?\d{3}|\d{3}[A-Za-z]{3}|[A-Z]\d{6}")
_UNINFLECTED_WORD = re.compile(r"[a-z]+(?<!ed|ly)(?<!ing|ble|ion|ive)")
_MIN_COMPOUND_LENGTH = 10
_LAST_LATIN_LETTER = "\u024f"
_PASSPHRASE = re.compile(r"[A-Za-z]{3,}(?:-[A-Za-z]{4,}){2,}")


def classify_value(value: str, *, is_literal: bool = False) -> Shape:
    """Return the shape of `value`. If `is_literal` is True, `value` cannot be a code expression."""
    value = unicodedata.normalize("NFKC", value[:MAX_CLASSIFIED_LENGTH])
    if len(value) < 4 or max(value) > _LAST_LATIN_LETTER or not _SEGMENT.search(value):
        return Shape.NOT_SECRET
    if value.isdigit():
        return Shape.NAME
    if _PLACEHOLDER.match(value) or _STRUCTURED_VALUE.match(value):
        return Shape.NOT_SECRET
    if not is_literal and _EXPRESSION.match(value):
        return Shape.NOT_SECRET
    if " " in value:
        return Shape.NOT_SECRET if value[0].isupper() else Shape.WORD  # a sentence or a passphrase
    has_digit = any(map(str.isdigit, value))
    if _PASSWORD_SYMBOL.search(value if has_digit else value.rstrip("!?").replace("+", "")):
        return Shape.RANDOM if len(value) >= 6 else Shape.NAME
    if is_random(value):
        return Shape.HEXADECIMAL if _HEXADECIMAL.fullmatch(value) else Shape.RANDOM
    value = _BIT_SIZE.sub("", value)
    if _NUMBERED_WORD.search(value):
        return Shape.NUMBERED_WORD
    is_compound = len(value) >= _MIN_COMPOUND_LENGTH and is_uncommon_word(value)
    if is_compound or any(map(str.isdigit, value)) or _PASSPHRASE.fullmatch(value):
        return Shape.NAME
    return Shape.WORD


def is_uncommon_word(value: str) -> bool:
    """Return True if `value` is one word that is neither common English nor inflected like English."""
    word = value.lower() if value.isupper() else value[:1].lower() + value[1:]
    return bool(_UNINFLECTED_WORD.fullmatch(word)) and word not in _load_common_words()


def is_common_word(value: str) -> bool:
    """Return True if `value` is one ordinary or very short word, such as "false", "null" or "REDACTED"."""
    is_one_word = value.isalpha() and (value.isupper() or value[1:].islower())
    return is_one_word and (len(value) <= 4 or not is_uncommon_word(value))


def is_random(value: str) -> bool:
    """Return True if `value` switches character class too often, or has too few syllables, to be words."""
    segments = [_CHARACTER_RUN.findall(part) for part in _SEGMENT.findall(value[:MAX_CLASSIFIED_LENGTH])]
    runs = [run for segment in segments for run in segment]
    length = sum(map(len, runs))
    word_length = sum(len(run) for run in runs if _PRONOUNCEABLE.fullmatch(run))
    if max(map(len, segments), default=0) < 4 and len(runs) - len(segments) < 5:
        return (
            any(len(run) >= 16 and run.isalpha() and len(set(run)) >= 8 for run in runs) and not word_length
        )
    return word_length < length / 2 or sum(map(str.isdigit, runs)) >= 3


@cache
def _load_common_words() -> frozenset[str]:
    """Load zxcvbn's English word lists on first use: importing them takes 50 ms and 12 MB."""
    from zxcvbn.frequency_lists import FREQUENCY_LISTS

    return frozenset(FREQUENCY_LISTS["english_wikipedia"] + FREQUENCY_LISTS["us_tv_and_film"])
