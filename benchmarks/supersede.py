"""Measure how often a changed decision gets a Replace offer for its predecessor, and an unrelated one any.

    python -m benchmarks.supersede PAIRS.jsonl

A line is {"old", "new", "replaces"}. Every old decision is saved in one project, with no LLM set. Each
new one is saved and then deleted, so that the ledger is the same for the next. The unrelated decisions are
those of data/changed_decisions.jsonl (model-written and model-labelled), which is then measured too.
"""

import json
import subprocess
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import click

from benchmarks.installation import TUSKMATE_PATH, create_installation, read_rows

DEVELOPMENT_PAIRS_PATH = Path(__file__).parent / "data" / "changed_decisions.jsonl"


@dataclass(frozen=True)
class Pair:
    old: str
    new: str
    replaces: bool


class ChatClient:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process, self._ids = process, count()

    def send_event(self, **event: str) -> list[dict[str, Any]]:
        """Send `event`, and return the buttons of the replies."""
        assert self._process.stdin and self._process.stdout
        line = {"id": next(self._ids), "channel": "dev", "user": "lead", "admin": True}
        print(json.dumps(line | event), file=self._process.stdin, flush=True)
        replies = json.loads(self._process.stdout.readline())["replies"]
        return [button for reply in replies for button in reply["buttons"]]

    def save_decision(self, text: str) -> str:
        return str(_filter_buttons("delete", self.send_event(text=f"/save {text}"))[0]["target"])

    def get_offered_keys(self, text: str) -> set[str]:
        buttons = self.send_event(text=f"/save {text}")
        self.send_event(click=_filter_buttons("delete", buttons)[0]["id"])
        return {button["target"] for button in _filter_buttons("replace", buttons)}


@click.command(help=__doc__)
@click.argument("path", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def main(path: Path) -> None:
    input_pairs, development_pairs = _read_pairs(path), _read_pairs(DEVELOPMENT_PAIRS_PATH)
    for name, pairs, other_pairs in (
        (path.name, input_pairs, development_pairs),
        (DEVELOPMENT_PAIRS_PATH.name, development_pairs, input_pairs),
    ):
        unrelated_texts = list(dict.fromkeys(text for pair in other_pairs for text in (pair.old, pair.new)))
        click.echo(json.dumps({"pairs": name, **measure_offers(pairs, unrelated_texts)}))


def measure_offers(pairs: list[Pair], unrelated: list[str]) -> dict[str, str | int]:
    with create_installation() as bot:
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(
            [TUSKMATE_PATH, "chat", "--json"], env=bot.variables, cwd=bot.home, text=True, **pipes
        ) as process:
            chat = ChatClient(process)
            keys = {pair.old: chat.save_decision(pair.old) for pair in pairs}
            true_positives = [
                keys[pair.old] in chat.get_offered_keys(pair.new) for pair in pairs if pair.replaces
            ]
            false_positives = [bool(chat.get_offered_keys(text)) for text in unrelated]
        active_keys = {row["key"] for row in bot.run_command("list", "--kind", "decision")}
    return {
        "replaced one offered": _format_rate(true_positives),
        "unrelated with an offer": _format_rate(false_positives),
        "retired without a click": len(set(keys.values()) - active_keys),
    }


def _read_pairs(path: Path) -> list[Pair]:
    return [Pair(row["old"], row["new"], row["replaces"]) for row in read_rows(path)]


def _filter_buttons(action: str, buttons: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [button for button in buttons if button["action"] == action]


def _format_rate(outcomes: list[bool]) -> str:
    return f"{sum(outcomes)}/{len(outcomes)} ({sum(outcomes) / len(outcomes):.0%})"


if __name__ == "__main__":
    main()
