"""Parses a unified diff in a chat message, and repairs damage from chat formatting."""

import codecs
import html
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Literal

from unidiff import PatchSet

MAX_DIFF_BYTES = 2 * 1024 * 1024

Status = Literal["added", "removed", "renamed", "modified"]

_FENCE = "```"
_NO_FILE = "/dev/null"
_MARKERS = ("+", "-", " ", "\\")
_HUNK = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")
_START = re.compile(rf"diff --git \S.{{0,999}} \S|--- .{{0,999}}\n *\+\+\+ |{_HUNK.pattern}")
_GIT_PATHS = re.compile(r'diff --git ("[^"]+"|a/.+?(?= "?b/)|\S+) (.+)')
_ENTITY = re.compile(r"&(?:amp|lt|gt|quot|nbsp|#39|#x27);")


class DiffError(ValueError):
    """The text cannot be reviewed as a diff."""

    def __init__(self, reason: Literal["no_diff", "no_file_header", "too_large"]) -> None:
        super().__init__(reason)
        self.reason = reason


@dataclass(frozen=True, slots=True)
class DiffLine:
    """`marker` is "+", "-" or " ". An added line has no old number, and a removed line no new one."""

    marker: str
    text: str
    old_number: int | None
    new_number: int | None


@dataclass(frozen=True)
class DiffFile:
    path: str
    status: Status
    binary: bool
    lines: tuple[DiffLine, ...]

    @property
    def added(self) -> int:
        return sum(line.marker == "+" for line in self.lines)

    @property
    def removed(self) -> int:
        return sum(line.marker == "-" for line in self.lines)


@dataclass(frozen=True)
class Diff:
    """`is_truncated` is True if the text ends before the line count that a hunk header declares."""

    files: tuple[DiffFile, ...]
    is_truncated: bool


@dataclass
class _PartialFile:
    """A partially parsed file, with repaired hunks."""

    old_header: str
    new_header: str
    expects_paths: bool = False
    extended_headers: list[str] = field(default_factory=list)
    hunks: list[str] = field(default_factory=list)

    def has_header(self, *prefixes: str) -> bool:
        return any(header.startswith(prefixes) for header in self.extended_headers)


def contains_diff(text: str) -> bool:
    """Return True if `text` contains a diff header or a hunk header, valid or not."""
    return _START.search(_normalize_whitespace(text[:MAX_DIFF_BYTES])) is not None


def parse_diff(text: str) -> Diff:
    """Parse the diff in `text`, or raise `DiffError`."""
    if len(text) > MAX_DIFF_BYTES or len(text.encode(errors="replace")) > MAX_DIFF_BYTES:
        raise DiffError("too_large")
    partial_files: list[_PartialFile] = []
    is_truncated = False
    for (header, *section_lines), terminator in _split_sections(
        _extract_diff_lines(_normalize_whitespace(text))
    ):
        if hunk := _HUNK.match(header):
            if not partial_files:
                raise DiffError("no_file_header")
            body, is_incomplete = _extract_hunk_body(
                section_lines, _parse_line_counts(hunk), is_terminated=terminator is not None
            )
            partial_files[-1].hunks += _rebuild_hunk(hunk, body)
            partial_files[-1].expects_paths = False
            is_truncated |= is_incomplete and (
                terminator in (None, _FENCE) or any(section_lines[len(body) :])
            )
        elif paths := _GIT_PATHS.match(header[:2000]):
            partial_files.append(
                _PartialFile(paths[1], paths[2], expects_paths=True, extended_headers=section_lines)
            )
        elif header.startswith("--- ") and section_lines and section_lines[0].startswith("+++ "):
            extended_headers = (
                partial_files.pop().extended_headers
                if partial_files and partial_files[-1].expects_paths
                else []
            )
            partial_files.append(
                _PartialFile(header[4:], section_lines[0][4:], extended_headers=extended_headers)
            )
    if not partial_files:
        raise DiffError("no_diff")
    last_file = partial_files[-1]
    needs_no_hunks = last_file.has_header(
        "Binary files", "GIT binary", "rename ", "copy ", "new ", "deleted "
    )
    is_truncated |= not last_file.hunks and not (last_file.expects_paths and needs_no_hunks)
    return Diff(tuple(map(_build_diff_file, partial_files)), is_truncated)


def _normalize_whitespace(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\xa0", " ")


def _extract_diff_lines(text: str) -> list[str]:
    """Return the lines of `text` from the first header, without chat indentation and HTML escaping."""
    if not (start := _START.search(text)):
        raise DiffError("no_diff")
    prefix = text[: start.start()]
    indentation = prefix.rpartition("\n")[2]
    lines = text[start.start() :].split("\n")
    if indentation.isspace():
        lines = [line.removeprefix(indentation) for line in lines]
    if _FENCE in prefix:
        lines = list(_split_fences(lines))
    code = "\n".join(line for line in lines if line.startswith(_MARKERS))
    # Escaped text has no literal <, > or &. If one occurs, the entities are part of the code.
    if not re.search("[<>&]", _ENTITY.sub("", code)):
        lines = [
            _ENTITY.sub(lambda entity: _normalize_whitespace(html.unescape(entity[0])), line)
            for line in lines
        ]
    return lines


def _split_fences(lines: list[str]) -> Iterator[str]:
    """Move code fences to separate lines: Slack joins them to the first and last lines of code."""
    last_fence_index = max((index for index, line in enumerate(lines) if _FENCE in line), default=0)
    has_own_line = lines[last_fence_index].startswith(_FENCE)
    for index, line in enumerate(lines):
        prefix, fence, suffix = line.rpartition(_FENCE)
        if fence and not line.startswith(_MARKERS) and suffix.startswith(("diff --git ", "--- ")):
            yield from (_FENCE, suffix)
        elif (
            fence and not has_own_line and (index == last_fence_index or (not suffix and prefix[1:].strip()))
        ):
            yield from (prefix, _FENCE)
        else:
            yield line


def _parse_line_counts(hunk: re.Match[str]) -> tuple[int, int]:
    return int(hunk[2] or 1), int(hunk[4] or 1)


def _count_lines(body: list[str]) -> tuple[int, int]:
    """Return the numbers of old-file lines and new-file lines in the hunk `body`."""
    markers = [line[:1] for line in body if not line.startswith("\\")]
    return len(markers) - markers.count("+"), len(markers) - markers.count("-")


def _split_sections(lines: list[str]) -> Iterator[tuple[list[str], str | None]]:
    """Split `lines` at each header or fence. Yield each section with its terminator, or None at the end."""
    section_start = 0
    for index, line in enumerate(lines[1:], 1):
        if (
            line.startswith(("diff ", _FENCE))
            or _HUNK.match(line)
            or _is_file_header(lines, index, section_start=section_start)
        ):
            yield lines[section_start:index], _FENCE if line.startswith(_FENCE) else line
            section_start = index
    yield lines[section_start:], None


def _is_file_header(lines: list[str], index: int, *, section_start: int) -> bool:
    """Return True if `index` starts a ---/+++ header, rather than a change from "-- a" to "++ b"."""
    old_header, new_header, next_line = [*lines[index : index + 3], "", ""][:3]
    if not (old_header.startswith("--- ") and new_header.startswith("+++ ")):
        return False
    if not (hunk := _HUNK.match(lines[section_start])) or (
        old_header.startswith("--- a/") and new_header.startswith("+++ b/")
    ):
        return True
    return bool(_HUNK.match(next_line)) and _count_lines(
        lines[section_start + 1 : index + 2]
    ) != _parse_line_counts(hunk)


def _extract_hunk_body(
    lines: list[str], declared_counts: tuple[int, int], *, is_terminated: bool
) -> tuple[list[str], bool]:
    """Return the hunk's lines, and whether they are fewer than `declared_counts`, which may be wrong."""
    marked_lines = list(takewhile(lambda line: not line or line.startswith(_MARKERS), lines))
    declared_lines = lines[: _find_declared_length(lines, declared_counts)]
    # Lines without a marker are context lines if changes follow them, and otherwise prose.
    if any(line.startswith(("+", "-")) for line in declared_lines[len(marked_lines) :]):
        return declared_lines, False
    if declared_lines and len(declared_lines) <= len(marked_lines):
        extra_lines = marked_lines[len(declared_lines) :]
        is_signature = extra_lines[:1] in (["-- "], ["--"])
        if is_signature or not (is_terminated and len(marked_lines) == len(lines)):
            marked_lines = declared_lines + ([] if is_signature else list(takewhile(bool, extra_lines)))
    while marked_lines and not marked_lines[-1] and len(marked_lines) != len(declared_lines):
        marked_lines.pop()
    old_count, new_count = _count_lines(marked_lines)
    return marked_lines, old_count < declared_counts[0] or new_count < declared_counts[1]


def _find_declared_length(lines: list[str], declared_counts: tuple[int, int]) -> int:
    """Return the length of the prefix of `lines` that matches `declared_counts`, or 0 if none does."""
    old_remaining, new_remaining = declared_counts
    for length, line in enumerate(lines, 1):
        old_remaining -= not line.startswith(("+", "\\"))
        new_remaining -= not line.startswith(("-", "\\"))
        if old_remaining == new_remaining == 0:
            return length
    return 0


def _rebuild_hunk(hunk: re.Match[str], body: list[str]) -> list[str]:
    lines = [line if line.startswith(_MARKERS) else f" {line}" for line in body if not line.startswith("\\")]
    old_count, new_count = _count_lines(lines)
    return [f"@@ -{hunk[1]},{old_count} +{hunk[3]},{new_count} @@", *lines] if lines else []


def _parse_path(header: str) -> str:
    path = re.split(r"\t| \d{4}-\d\d-\d\d ", header[:1000])[0].strip()
    if path.startswith('"'):  # Git escapes non-ASCII paths as octal bytes.
        escaped_path = path.strip('"').encode(errors="replace")
        return codecs.escape_decode(escaped_path.rstrip(b"\\"), "replace")[0].decode(errors="replace")
    return path


def _build_diff_file(partial_file: _PartialFile) -> DiffFile:
    old_path, new_path = _parse_path(partial_file.old_header), _parse_path(partial_file.new_header)
    if (old_path.startswith("a/") or old_path == _NO_FILE) and (
        new_path.startswith("b/") or new_path == _NO_FILE
    ):
        old_path, new_path = old_path.removeprefix("a/"), new_path.removeprefix("b/")
    status: Status = "renamed" if partial_file.has_header("rename ") else "modified"
    if old_path == _NO_FILE or partial_file.has_header("new file", "copy "):
        old_path, status = new_path, "added"
    elif new_path == _NO_FILE or partial_file.has_header("deleted file"):
        new_path, status = old_path, "removed"
    [patched_file] = PatchSet(f"{line}\n" for line in ["--- old", "+++ new", *partial_file.hunks])
    lines = tuple(
        DiffLine(line.line_type, line.value[:-1], line.source_line_no, line.target_line_no)
        for hunk in patched_file
        for line in hunk
    )
    return DiffFile(
        new_path or old_path, status, partial_file.has_header("Binary files", "GIT binary"), lines
    )
