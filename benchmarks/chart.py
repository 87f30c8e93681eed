"""Render the README's chart from the first table of docs/benchmarks.md: python -m benchmarks.chart"""

import re
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

DOCS_DIRECTORY = Path(__file__).parent.parent / "docs"
TUSKMATE_COLOUR, PEER_COLOUR = "#1f6feb", "#8c959f"
BAR_HEIGHT, GROUP_GAP, MAX_BAR_WIDTH = 15, 12, 190
RECALL_X, CPU_X = 270, 520
_TABLE_ROW_PATTERN = re.compile(
    r"^\| ([^|]*?) ?\| ([A-Za-z]\w+) \| (0\.\d+) \|[^|]+\| ([\d,]+)", re.MULTILINE
)


class Bar(NamedTuple):
    dataset: str  # empty if equal to that of the previous bar
    system: str
    recall: str
    cpu_ms: str

    @property
    def milliseconds(self) -> int:
        return int(self.cpu_ms.replace(",", ""))


def render_text(x: float, y: float, content: str, weight: str = "normal") -> str:
    return f'<text x="{x:.0f}" y="{y}" font-weight="{weight}">{content}</text>'


def render_row(bar: Bar, y: int, *, max_milliseconds: int) -> Iterator[str]:
    yield render_text(16, y + 12, bar.dataset, "bold") + render_text(190, y + 12, bar.system)
    colour = TUSKMATE_COLOUR if bar.system == "Tuskmate" else PEER_COLOUR
    for x, ratio, label in (
        (RECALL_X, float(bar.recall), bar.recall),
        (CPU_X, bar.milliseconds / max_milliseconds, bar.cpu_ms),
    ):
        width = MAX_BAR_WIDTH * ratio
        yield f'<rect x="{x}" y="{y}" width="{width:.1f}" height="{BAR_HEIGHT}" fill="{colour}"/>'
        yield render_text(x + width + 6, y + 12, label)


def render_chart(bars: list[Bar]) -> Iterator[str]:
    y_offsets = list(
        accumulate((BAR_HEIGHT + 2 + GROUP_GAP * bool(bar.dataset) for bar in bars[1:]), initial=40)
    )
    yield f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 770 {y_offsets[-1] + 60}"'
    yield ' font-family="sans-serif" font-size="13">'
    yield '<rect width="100%" height="100%" rx="8" fill="white"/>'
    yield render_text(RECALL_X, 26, "Evidence in the top ten", "bold")
    yield render_text(CPU_X, 26, "CPU milliseconds a query", "bold")
    for bar, y in zip(bars, y_offsets, strict=True):
        yield from render_row(bar, y, max_milliseconds=max(other_bar.milliseconds for other_bar in bars))
    yield render_text(16, y_offsets[-1] + 44, "Retrieval alone, with no language model. Both peers rerank.")
    yield "</svg>\n"


if __name__ == "__main__":
    table_rows = _TABLE_ROW_PATTERN.findall((DOCS_DIRECTORY / "benchmarks.md").read_text(encoding="utf-8"))
    (DOCS_DIRECTORY / "recall.svg").write_text(
        "".join(render_chart([Bar(*row) for row in table_rows])), encoding="utf-8"
    )
