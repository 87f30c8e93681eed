"""Render the README's image from a real run of the demo: python -m benchmarks.picture"""

import os
import subprocess
import sys
from collections.abc import Iterator
from html import escape
from pathlib import Path

from rich.cells import cell_len
from rich.console import Console
from rich.terminal_theme import SVG_EXPORT_THEME
from rich.text import Text

from cli.demo import TOUR

OUTPUT_PATH = Path(__file__).parent.parent / "docs" / "demo.svg"
COLUMNS, CELL_WIDTH, LINE_HEIGHT, MARGIN = 100, 8.4, 17, 16
TOUR_STEP_INDICES = (0, 3)


def run_demo() -> list[Text]:
    input_text = "\n".join(list(TOUR)[step] for step in TOUR_STEP_INDICES)
    environment = {**os.environ, "FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": str(COLUMNS)}
    command = [str(Path(sys.executable).with_name("tuskmate")), "demo"]
    output = subprocess.run(
        command, input=input_text, env=environment, capture_output=True, text=True, check=True
    )
    lines = list(Text.from_ansi(output.stdout).split())
    return lines[next(index for index, line in enumerate(lines) if "›" in line.plain) :]


def render_line(line: Text, row: int) -> Iterator[str]:
    """Position each character in its cell, because rich's SVG export compresses Chinese text."""
    column = 0
    for text, style, _ in line.render(Console()):
        x_offsets = [MARGIN + CELL_WIDTH * (column + cell_len(text[:end])) for end in range(len(text))]
        column += cell_len(text)
        colour = style.color.get_truecolor(SVG_EXPORT_THEME).hex if style and style.color else "#e8e8e2"
        weight, opacity = "bold" if style and style.bold else "normal", 0.7 if style and style.dim else 1
        y = MARGIN + LINE_HEIGHT * (row + 1)
        yield f'<g fill="{colour}" font-weight="{weight}" opacity="{opacity}" transform="translate(0 {y})">'
        yield from (
            f'<text x="{x:.1f}">{escape(character)}</text>'
            for character, x in zip(text, x_offsets, strict=True)
            if character != " "
        )
        yield "</g>"


if __name__ == "__main__":
    lines = run_demo()
    width, height = 2 * MARGIN + CELL_WIDTH * COLUMNS, 2 * MARGIN + LINE_HEIGHT * (len(lines) + 0.5)
    OUTPUT_PATH.write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width:.0f} {height:.0f}" font-size="14"'
        ' font-family="Menlo, Consolas, DejaVu Sans Mono, monospace">'
        '<rect width="100%" height="100%" rx="8" fill="#1b1d23"/>'
        + "".join(fragment for row, line in enumerate(lines) for fragment in render_line(line, row))
        + "</svg>\n",
        encoding="utf-8",
    )
