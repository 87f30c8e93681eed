"""Masks secrets, and optionally contact details, before text is stored, logged or sent to an LLM."""

import re
from collections.abc import Iterable

from tuskmate.text.redaction.contacts import find_emails, find_phone_numbers
from tuskmate.text.redaction.context import find_values_near_keywords
from tuskmate.text.redaction.formats import find_private_keys, find_tokens
from tuskmate.text.redaction.syntax import find_positional_secrets, find_table_secrets
from tuskmate.text.redaction.values import MASK, Span

__all__ = ["MASK", "list_placeholders", "redact_file_name", "redact_text"]

_MAX_PASSES = 6  # A replacement can create the word boundary that an adjacent match needs.
_SECRET_DETECTORS = [
    (detector, MASK)
    for detector in (
        find_private_keys,
        find_tokens,
        find_positional_secrets,
        find_table_secrets,
        find_values_near_keywords,
    )
]
_CONTACT_DETECTORS = [(find_emails, "[email]"), (find_phone_numbers, "[phone]")]
_LINE_CONTENT = re.compile(r"(?:^(?!-----[BE])[+ -])?+([^\r\n]*)", re.MULTILINE)
_EXTENSION = re.compile(r"(?:\.[A-Za-z][A-Za-z0-9]{0,4})?\Z")


def redact_text(text: str, *, contacts: bool = False) -> str:
    """Replace secrets with `MASK` and, if `contacts` is True, emails and phone numbers with placeholders.

    Line breaks and diff markers are preserved, so a redacted diff still parses.
    """
    detectors = _SECRET_DETECTORS + _CONTACT_DETECTORS if contacts else _SECRET_DETECTORS
    for _ in range(_MAX_PASSES):
        previous_text = text
        for find_spans, placeholder in detectors:
            if spans := sorted(find_spans(text)):
                text = _replace_spans(text, spans, placeholder)
        if text == previous_text:
            break
    return text


def redact_file_name(name: str, *, contacts: bool = False) -> str:
    """Redact `name` and preserve its extension, which determines how the file is read."""
    stem = _EXTENSION.sub("", name, count=1)
    redacted_name = redact_text(stem, contacts=contacts) + name[len(stem) :]
    return redact_text(redacted_name, contacts=contacts)  # an email's domain resembles an extension


def list_placeholders(text: str) -> list[str]:
    """Return the distinct redaction placeholders that occur in `text`."""
    placeholders = dict.fromkeys(placeholder for _, placeholder in _SECRET_DETECTORS + _CONTACT_DETECTORS)
    return [placeholder for placeholder in placeholders if placeholder in text]


def _replace_spans(text: str, sorted_spans: Iterable[Span], placeholder: str) -> str:
    """Replace each line of each span with `placeholder`, except for a diff marker in the first column."""
    parts, offset = [], 0
    for start, end in sorted_spans:
        for line in _LINE_CONTENT.finditer(text, max(start, offset), end):
            if line[1]:
                parts += [text[offset : line.start(1)], placeholder]
                offset = line.end(1)
    return "".join(parts) + text[offset:]
