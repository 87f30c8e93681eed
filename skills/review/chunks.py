"""Splitting of a diff into chunks that fit an LLM prompt, without binary and generated files."""

from dataclasses import dataclass, field
from fnmatch import fnmatch

from tuskmate.llm.client import estimate_token_count
from tuskmate.text.diffs import Diff, DiffFile, DiffLine

MAX_CHUNK_TOKENS = 2200
MAX_LINE_CHARACTERS = 400
_GENERATED_PATHS = (
    "*.lock", "*-lock.json", "*-lock.yaml", "*go.sum", "*.min.*", "*.map", "*.snap",
    "*.svg", "*_pb2.py", "*.pb.go", "vendor/*", "*/vendor/*", "*node_modules/*",
)  # fmt: skip


@dataclass
class Chunk:
    lines: dict[str, list[DiffLine]] = field(default_factory=dict)  # by path
    token_count: int = 0

    def build_prompt_data(self) -> dict[str, str]:
        return {path: "\n".join(map(_format_line, lines)) for path, lines in self.lines.items()}

    def contains_line(self, path: str, line_number: int) -> bool:
        return any(get_line_number(line) == line_number for line in self.lines.get(path, []))

    def list_changed_code(self) -> list[str]:
        changed_lines = (line.text for lines in self.lines.values() for line in lines if line.marker != " ")
        return [*self.lines, *changed_lines]


def get_line_number(line: DiffLine) -> int:
    """Return the number of `line` in the new file, or in the old file if it was removed."""
    return line.new_number or line.old_number or 0


def get_skip_reason(file: DiffFile) -> str | None:
    if file.binary:
        return "binary"
    if any(fnmatch(file.path, pattern) for pattern in _GENERATED_PATHS):
        return "generated"
    return None


def split_diff(diff: Diff) -> list[Chunk]:
    chunks = [Chunk()]
    for file in diff.files:
        for line in () if get_skip_reason(file) else file.lines:
            token_count = estimate_token_count(_format_line(line))
            if chunks[-1].token_count + token_count > MAX_CHUNK_TOKENS:
                chunks.append(Chunk())
            chunks[-1].lines.setdefault(file.path, []).append(line)
            chunks[-1].token_count += token_count
    return [chunk for chunk in chunks if chunk.lines]


def _format_line(line: DiffLine) -> str:
    return f"{get_line_number(line)} {line.marker}{line.text[:MAX_LINE_CHARACTERS]}"
