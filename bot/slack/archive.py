"""Reads the JSON files of a zip archive or a directory one at a time, with size and depth limits."""

import json
import lzma
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any
from zipfile import BadZipFile, ZipFile, ZipInfo

from tuskmate.core.errors import OperatorError

MAX_FILE_MB = 100
MAX_COMPRESSION_RATIO = 200  # applies only if the uncompressed total exceeds MAX_FILE_MB
MAX_DIRECTORY_DEPTH = 8
MAX_JSON_DEPTH = 50

_MAX_FILE_BYTES = MAX_FILE_MB * 1_000_000
_UTF8_NAME_FLAG, _ENCRYPTED_FLAG = 0x800, 0x1


class InvalidFileError(Exception):
    """A file is unusable. The message gives the reason and never quotes the file's content."""


@dataclass(frozen=True)
class ArchiveEntry:
    path: PurePosixPath
    size: int
    read: Callable[[], bytes]

    def load_json_list(self) -> list[Any]:
        """Parse the file, which must contain a JSON list like every export file."""
        if self.size > _MAX_FILE_BYTES:
            raise InvalidFileError(f"larger than {MAX_FILE_MB} MB")
        depth_error = InvalidFileError(f"nested more than {MAX_JSON_DEPTH} levels deep")
        try:
            # `parse_float=str` preserves the digits of an unquoted `ts`.
            content = json.loads(self.read(), parse_float=str, strict=False)
        except json.JSONDecodeError as error:
            raise InvalidFileError(f"not valid JSON at line {error.lineno}, column {error.colno}") from None
        except UnicodeDecodeError:
            raise InvalidFileError("not saved as UTF-8 or UTF-16") from None
        except RecursionError:
            raise depth_error from None
        except OSError, EOFError, ValueError, NotImplementedError, BadZipFile, zlib.error, lzma.LZMAError:
            raise InvalidFileError("unreadable") from None
        if not isinstance(content, list):
            raise InvalidFileError("not a JSON list")
        if _exceeds_max_depth(content):
            raise depth_error
        return content


@contextmanager
def open_archive(path: Path) -> Iterator[list[ArchiveEntry]]:
    """Yield the JSON entries of `path`. Nothing is extracted to disk, which rules out path traversal."""
    if path.is_dir():
        yield _select_json_entries(_walk_directory(path.resolve()))
        return
    try:
        archive = ZipFile(path)
    except BadZipFile, ValueError, NotImplementedError:
        raise OperatorError(
            f"{path} is not a Slack export: it is neither a directory nor a complete zip"
        ) from None
    except OSError as error:
        raise OperatorError(f"{path} cannot be opened: {error.strerror}") from None
    with archive:
        members = archive.infolist()
        if any(member.flag_bits & _ENCRYPTED_FLAG for member in members):
            raise OperatorError(f"{path} is encrypted. Extract it, and import the directory.")
        if sum(member.file_size for member in members) > max(
            _MAX_FILE_BYTES, MAX_COMPRESSION_RATIO * path.stat().st_size
        ):
            raise OperatorError(
                f"{path} unpacks to more than {MAX_COMPRESSION_RATIO} times its size, which exceeds the limit"
            )
        root = PurePosixPath(path.stem)
        yield _select_json_entries(
            ArchiveEntry(
                root / _decode_member_name(member), member.file_size, partial(_read_member, archive, member)
            )
            for member in members
        )


def _select_json_entries(entries: Iterator[ArchiveEntry]) -> list[ArchiveEntry]:
    json_entries = [
        entry
        for entry in entries
        if entry.path.suffix.lower() == ".json"
        and "__MACOSX" not in entry.path.parts
        and not entry.path.name.startswith(".")
    ]
    if deep_entry := next(
        (entry for entry in json_entries if len(entry.path.parents) > MAX_DIRECTORY_DEPTH + 2), None
    ):
        raise OperatorError(
            f"{deep_entry.path} is more than {MAX_DIRECTORY_DEPTH} directories deep. Import its root."
        )
    return sorted(json_entries, key=lambda entry: entry.path)


def _walk_directory(root: Path) -> Iterator[ArchiveEntry]:
    def raise_walk_error(error: OSError) -> None:
        raise OperatorError(f"{error.filename} cannot be opened: {error.strerror}")

    for directory, subdirectories, filenames in os.walk(root, onerror=raise_walk_error):
        subdirectories[:] = [name for name in subdirectories if not name.startswith(".")]
        for file in filter(Path.is_file, (Path(directory, name) for name in filenames)):
            name = _decode_filename(os.fsencode(file.relative_to(root.parent).as_posix()))
            yield ArchiveEntry(PurePosixPath(name), file.stat().st_size, file.read_bytes)


def _read_member(archive: ZipFile, member: ZipInfo) -> bytes:
    with archive.open(member) as file:
        return file.read(member.file_size + 1)  # bounded, even if the declared size is false


def _decode_member_name(member: ZipInfo) -> str:
    name = member.filename
    if not member.flag_bits & _UTF8_NAME_FLAG:  # Slack omits the flag, so Python decoded as cp437
        with suppress(UnicodeEncodeError):
            name = _decode_filename(name.encode("cp437"))
    return name.replace("\\", "/").lstrip("/")


def _decode_filename(name: bytes) -> str:
    try:
        return name.decode()
    except UnicodeDecodeError:
        return name.decode("gb18030", errors="replace")  # re-zipped on Chinese Windows


def _exceeds_max_depth(content: list[Any]) -> bool:
    nodes: list[Any] = [content]
    for _ in range(MAX_JSON_DEPTH):
        children = (child for node in nodes for child in (node.values() if isinstance(node, dict) else node))
        nodes = [child for child in children if isinstance(child, (dict, list))]
    return bool(nodes)
