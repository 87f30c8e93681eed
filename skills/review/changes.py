"""Lookup of the code that a request refers to: pasted, attached, linked, or in a preceding message."""

from collections.abc import Iterator

from charset_normalizer import from_bytes

from skills.request import ArgumentMismatchError, CommandRequest
from skills.review import github
from tuskmate.core.errors import CommandError
from tuskmate.core.events import File
from tuskmate.memory import code_sources
from tuskmate.storage.models.messages import Message
from tuskmate.text.diffs import MAX_DIFF_BYTES, Diff, DiffError, contains_diff, parse_diff
from tuskmate.text.normalization import normalize_text
from tuskmate.text.sanitization import sanitize_text

_REFERENCE_WORDS = {
    "this", "that", "it", "the", "my", "diff", "patch", "pr", "change", "code", "above", "please",
}  # fmt: skip
_CHINESE_REFERENCE_CHARACTERS = "一下这个段份上面的代码改动补丁"


def iterate_candidates(request: CommandRequest) -> Iterator[tuple[Message, str]]:
    """Yield the messages and texts that may hold the code. Preceding ones need an argument like "this"."""
    assert request.message
    if request.target_message:
        yield request.target_message, request.target_message.text
    yield request.message, request.argument
    if _is_reference_only(request.argument):
        for message in code_sources.list_preceding_messages(
            request.session, request.principal, request.message
        ):
            yield message, message.text


def find_diff(request: CommandRequest) -> tuple[Message, Diff]:
    for message, text in iterate_candidates(request):
        try:
            if contains_diff(text):
                return message, parse_diff(text)
            if diff_text := _download_attached_diff(request, message) or _fetch_linked_diff(request, text):
                return message, parse_diff(diff_text)
        except DiffError as error:
            raise CommandError(f"review.{error.reason}", megabytes=MAX_DIFF_BYTES // 2**20) from None
    if request.slash or _is_reference_only(request.argument) or "```" in request.argument:
        raise CommandError("review.no_diff")
    raise ArgumentMismatchError


def _is_reference_only(argument: str) -> bool:
    words = normalize_text(argument).strip("?!.。:" + _CHINESE_REFERENCE_CHARACTERS).split()
    return _REFERENCE_WORDS.issuperset(words)


def _download_attached_diff(request: CommandRequest, message: Message) -> str:
    files = [
        file
        for file in map(File.model_validate, message.files)
        if normalize_text(file.name).endswith((".diff", ".patch"))
    ]
    if sum(file.size for file in files) > MAX_DIFF_BYTES:
        raise DiffError("too_large")
    contents = [request.download_file(file) for file in files]
    if None in contents:
        raise CommandError("review.no_download")
    return "\n".join(_decode_content(request, content) for content in contents if content)


def _fetch_linked_diff(request: CommandRequest, text: str) -> str:
    return _decode_content(request, github.fetch_linked_diff(request, text))


def _decode_content(request: CommandRequest, content: bytes) -> str:
    return sanitize_text(str(from_bytes(content).best() or ""), request.services.settings)
