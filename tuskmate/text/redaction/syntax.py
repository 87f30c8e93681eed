"""Finds secrets identified by their position: in a URL, a command line, an HTTP header or a table column."""

import re
from collections.abc import Iterator

from tuskmate.text.redaction.keywords import find_keywords, is_credential_name
from tuskmate.text.redaction.values import PATTERN_FLAGS, Shape, Span, classify_value

_ARGUMENT = r"""["']?(?P<value>(?<=["'])[^"'\n]{1,200}+(?=["']) | (?!-)[!\#-&(-_a-~]++)"""
# Each rule is a substring that the text must contain, a pattern, and the minimum shape of its `value`.
_RULES = [
    (substring, re.compile(pattern, PATTERN_FLAGS), min_shape)
    for substring, pattern, min_shape in (
        (
            "@",
            r"://[^\s:/\[]{0,100}:(?!\d{1,5}[/?\#])(?P<value>(?:(?!//)[!\#-;=?-{}~]){1,200})@(?=[\w\[])",
            Shape.WORD,
        ),
        ("@", r"://(?P<value>[\w-]{16,200}+)@", Shape.HEXADECIMAL),
        ("@tcp(", r"\w:(?P<value>[!-9;-~]{1,100})@tcp\(", Shape.WORD),
        (
            "=",
            r"[?&;](?i:sig(?==[^&]{40})|(?:x-amz-)?signature)=(?P<value>[\w%+/=-]{16,}+)",
            Shape.HEXADECIMAL,
        ),
        (
            "uthorization",
            r"""uthorization["']?[:=][ ]?["']?(?i:bearer|basic|token)[ ](?P<value>[\w.~+/-]{8,}+=*)""",
            Shape.NAME,
        ),
        (
            " -",
            r"""\bcurl\b[^\n]{0,200}?[ ](?:-u|--user)[ =]?
            ["']?[\w.@-]{1,60}:(?!\d+\b)(?P<value>[!\#-&(-_a-~]++)""",
            Shape.NAME,
        ),
        (" -p", rf"\b(?:mysql|mariadb)[^\n|;]{{0,120}}?[ ]-p{_ARGUMENT}", Shape.WORD),
        (
            " -p",
            rf"\b(?:sshpass|login|mongo[a-z]*)\b[^\n|;]{{0,120}}?[ ]-p[ ]?(?!\d+\b){_ARGUMENT}",
            Shape.WORD,
        ),
        (" -", rf"[ ]-[uU][ ]?[\w.@-]{{1,60}}[ ]-[pP][ ]?(?!\d+\b){_ARGUMENT}", Shape.NUMBERED_WORD),
        (" -a", rf"\bredis-cli\b[^\n|;]{{0,120}}?[ ]-a[ ]{_ARGUMENT}", Shape.WORD),
        ("-stdin", rf"\becho[ ](?=[^\n]{{1,200}}-stdin){_ARGUMENT}", Shape.WORD),
    )
]
_COLUMN_SEPARATORS = "|\t,"
_MAX_HEADER_CELL_WORDS = 2
_MIN_COLUMN_SHAPES = {"password": Shape.NAME, "token": Shape.HEXADECIMAL}


def find_positional_secrets(text: str) -> Iterator[Span]:
    for substring, pattern, min_shape in _RULES:
        if substring in text:
            for match in pattern.finditer(text):
                value = match["value"]
                if classify_value(value, is_literal=True) >= min_shape and not is_credential_name(value):
                    yield match.span("value")


def find_table_secrets(text: str) -> Iterator[Span]:
    """Find cells under a header that names a credential, in Markdown, TSV and CSV tables."""
    if "\n" in text and any(find_keywords(text)):
        for separator in _COLUMN_SEPARATORS:
            if separator in text:
                yield from _find_column_secrets(text, separator)


def _get_min_column_shape(header_cell: str) -> Shape | None:
    """Return the minimum shape of a secret under `header_cell`, or None unless it ends in a keyword."""
    header = header_cell.strip(' \r*`"')
    keyword_types = [keyword.lastgroup for keyword in find_keywords(header) if keyword.end() == len(header)]
    return _MIN_COLUMN_SHAPES.get(keyword_types[0] or "") if keyword_types else None


def _find_column_secrets(text: str, separator: str) -> Iterator[Span]:
    min_shapes: dict[int, Shape] = {}
    offset = column_count = 0
    for line in text.split("\n"):
        cells = line.split(separator)
        if min_shapes and len(cells) == column_count:
            cell_offset = offset
            for index, cell in enumerate(cells):
                value = cell.strip(" \r`\"'")
                if index in min_shapes and classify_value(value) >= min_shapes[index]:
                    start = cell_offset + cell.index(value)
                    yield start, start + len(value)
                cell_offset += len(cell) + 1
        else:
            column_count = len(cells)
            is_header = sum(bool(cell.strip()) for cell in cells) > 1 and all(
                len(cell.split()) <= _MAX_HEADER_CELL_WORDS for cell in cells
            )
            min_shapes = {
                index: shape
                for index, cell in enumerate(cells if is_header else ())
                if (shape := _get_min_column_shape(cell))
            }
        offset += len(line) + 1
