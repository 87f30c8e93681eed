"""Measure how often pairs of reports are merged, sent for confirmation, or kept as separate problems.

    python -m benchmarks.problems PAIRS.jsonl

A line is {"a", "b", "same"}. Two users send each pair to the bot in a separate private channel, with no
LLM set. An unrelated pair is one line's `a` with another's `b`. The rules were developed on
data/problem_pairs.jsonl (model-written and model-labelled).
"""

import random
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import click

from benchmarks.installation import create_installation, read_rows


class Pair(NamedTuple):
    group: str
    first_text: str
    second_text: str


@click.command(help=__doc__)
@click.argument("path", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def main(path: Path) -> None:
    pairs = _build_pairs(read_rows(path))
    events = [
        {
            "id": f"{user}{index}",
            "channel": f"c{index}",
            "private": True,
            "user": user,
            "text": f"@tuskmate {text}",
        }
        for index, pair in enumerate(pairs)
        for user, text in (("a", pair.first_text), ("b", pair.second_text))
    ]
    with create_installation() as bot:
        second_turns = bot.run_command("chat", lines=events)[1::2]
        merged_channels = {
            row["channel"] for row in bot.run_command("list", "--kind", "problem") if row["reports"] == 2
        }
    counts: dict[str, Counter[str]] = {pair.group: Counter() for pair in pairs}
    for index, (pair, turn) in enumerate(zip(pairs, second_turns, strict=True)):
        actions = [button["action"] for reply in turn["replies"] for button in reply["buttons"]]
        outcome = (
            "merged"
            if f"c{index}" in merged_channels
            else "asked"
            if "same_problem" in actions
            else "kept apart"
        )
        counts[pair.group][outcome] += 1
    for group, outcome_counts in counts.items():
        percentages = (
            f"{outcome} {outcome_counts[outcome] / outcome_counts.total():.1%}"
            for outcome in ("merged", "asked", "kept apart")
        )
        click.echo(f"{group} ({outcome_counts.total()} pairs): {', '.join(percentages)}")


def _build_pairs(rows: list[dict[str, Any]]) -> list[Pair]:
    shuffled_rows = random.Random(0).sample(rows, len(rows))
    adjacent_rows = zip(shuffled_rows, [*shuffled_rows[1:], shuffled_rows[0]], strict=True)
    return [
        *(Pair("same" if row["same"] else "look-alike", row["a"], row["b"]) for row in rows),
        *(Pair("unrelated", row["a"], next_row["b"]) for row, next_row in adjacent_rows),
    ]


if __name__ == "__main__":
    main()
