"""Finds email addresses and phone numbers."""

import re
from collections.abc import Iterator

from tuskmate.text.redaction.values import PATTERN_FLAGS, Span

_EMAIL = re.compile(
    r"""(?<![\w.%+-])(?<!email\])(?<!phone\])(?!git@)
    [\w.%+-]++@(?:[A-Za-z0-9-]{1,63}\.){1,8}(?!png|jpg)[A-Za-z]{2,}\b""",
    PATTERN_FLAGS,
)
_PHONE_NUMBER = re.compile(
    r"""(?<![\w.+/=-])(?<!email\])(?<!phone\])(?m:^[+-])?(?P<number>
        (?:\+?86[ -]?)?1[3-9]\d[ -]?\d{4}[ -]?\d{4}               # Chinese mobile
      | 0\d{2,3}-\d{7,8}                                          # Chinese landline
      | (?:\+?1[ .-]?)?(?:\(\d{3}\)[ ]?|\d{3}[.-])\d{3}[.-]\d{4}  # North American
      | (?:\+|(?<=\+)(?=\d{1,3}[ ]\d{1,4}[ ]\d{3}))[1-9](?:[ ()-]{0,2}\d){8,14}
    )(?!\w|[.-]\d)""",
    PATTERN_FLAGS,
)


def find_emails(text: str) -> Iterator[Span]:
    if "@" in text:
        yield from (match.span() for match in _EMAIL.finditer(text))


def find_phone_numbers(text: str) -> Iterator[Span]:
    return (match.span("number") for match in _PHONE_NUMBER.finditer(text))
