"""Splits a long reply into parts that each fit in one message."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence

from tuskmate.core.replies import Block, Span

SizeFunction = Callable[[Block], int]

_SEPARATORS = ("\n", "。", ". ", "；", "，", " ")  # in order of preference


def split_blocks(
    blocks: Sequence[Block], *, size: SizeFunction, limit: int, max_blocks: int
) -> list[list[Block]]:
    """Group all `blocks` into parts of at most `max_blocks` blocks and a total size of at most `limit`.

    `size` measures a block as the platform does, and must count at least 1 per character.
    """
    parts: list[list[Block]] = []
    remaining_size = 0
    for block in blocks:
        for chunk in split_block(block, size=size, limit=limit):
            chunk_size = size(chunk)
            if not parts or chunk_size > remaining_size or len(parts[-1]) == max_blocks:
                parts.append([])
                remaining_size = limit
            parts[-1].append(chunk)
            remaining_size -= chunk_size
    return parts


def split_block(block: Block, *, size: SizeFunction, limit: int) -> Iterator[Block]:
    """Yield chunks of `block` within `limit`, split at line or word boundaries if possible."""
    text = block.text
    length = len(block.buttons) or len(text)
    start = 0
    while start < length:
        end = _find_max_end(block, start, min(length, start + limit), size=size, limit=limit)
        if end < length and not block.buttons:
            end = _find_last_separator(text, start, end)
        yield _slice_block(block, start, end)
        start = end


def _find_max_end(block: Block, start: int, end: int, *, size: SizeFunction, limit: int) -> int:
    def measure_slice(stop: int) -> int:
        return size(_slice_block(block, start, stop))

    if measure_slice(end) <= limit:
        return end
    return start + max(1, bisect_right(range(start + 1, end), limit, key=measure_slice))


def _find_last_separator(text: str, start: int, end: int) -> int:
    for separator in _SEPARATORS:
        if (index := text.rfind(separator, (start + end) // 2, end)) >= 0:
            return index + len(separator)
    return end


def _slice_block(block: Block, start: int, end: int) -> Block:
    """Return a copy of `block` with only its buttons, or characters, from `start` to `end`."""
    if block.buttons:
        return Block(kind=block.kind, buttons=block.buttons[start:end])
    spans: list[Span] = []
    for span in block.spans:
        if text := span.text[max(start, 0) : max(end, 0)]:
            spans.append(span.model_copy(update={"text": text}))
        start -= len(span.text)
        end -= len(span.text)
    return Block(kind=block.kind, spans=tuple(spans))
