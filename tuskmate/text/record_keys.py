"""Parsing of record keys, such as D-12."""

import re

from tuskmate.text.normalization import normalize_text

KEY_PATTERN = re.compile(r"(?<![a-z0-9])([dtofs])[-‐–—]?(\d{1,9})(?![a-z0-9])", re.IGNORECASE)


def find_keys(text: str, *, hyphen_optional: bool = False) -> list[str]:
    """Return the keys in `text`. Set `hyphen_optional` only for command arguments: in prose, S3 is no key."""
    matches = KEY_PATTERN.finditer(normalize_text(text))
    return [f"{key[1].upper()}-{int(key[2])}" for key in matches if hyphen_optional or not key[0].isalnum()]
