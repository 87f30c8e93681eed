"""Measure search through the command line: python -m benchmarks.recall EXPORT.zip [EXPORT.zip ...]

Beside each Slack export NAME.zip, put NAME.questions.jsonl, with one `{"question", "evidence": [ts]}` per
line, and optionally NAME.unanswerable.txt, with one question per line. Each export is imported into a
temporary installation with no LLM. TUSKMATE_EMBEDDING_* and TUSKMATE_READER_* are inherited, for comparisons.
"""

import argparse
import json
import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import Any, Self

from benchmarks.cpu import get_cpu_seconds
from benchmarks.installation import Installation, Row, create_installation, send_line
from bot.slack.archive import open_archive
from bot.slack.export import Export, ImportStats
from tests.servers import start_private_servers
from tuskmate.core.events import MessageEvent
from tuskmate.core.locales import translate_string

PROJECT = "benchmark"
HIT_COUNT = 10
COMPARED_SETTINGS = ("TUSKMATE_EMBEDDING_", "TUSKMATE_READER_")


@dataclass(frozen=True)
class Dataset:
    export: Path
    questions: list[str]
    evidence: list[set[str]]
    unanswerable: list[str]

    @classmethod
    def load_for_export(cls, export: Path, *, every: int = 1) -> Self:
        rows = [json.loads(line) for line in _read_lines(export.with_suffix(".questions.jsonl"))][::every]
        unanswerable_path = export.with_suffix(".unanswerable.txt")
        return cls(
            export.resolve(),
            [" ".join(row["question"].split()) for row in rows],
            [set(row["evidence"]) for row in rows],
            _read_lines(unanswerable_path) if unanswerable_path.exists() else [],
        )

    def compute_recall(self, hits: Sequence[Sequence[str]], *, cutoff: int = HIT_COUNT) -> float:
        pairs = zip(self.evidence, hits, strict=True)
        return round(
            mean(
                len(expected_ids.intersection(hit_ids[:cutoff])) / len(expected_ids)
                for expected_ids, hit_ids in pairs
            ),
            3,
        )

    def compute_metrics(
        self, hits: Sequence[Sequence[str]], *, search_seconds: float, indexing_rate: float
    ) -> Row:
        return {
            "recall_at_10": self.compute_recall(hits),
            "recall_at_3": self.compute_recall(hits, cutoff=3),
            "query_cpu_ms": round(1000 * search_seconds, 1),
            "messages_per_cpu_s": round(indexing_rate, 1),
        }


def measure_tuskmate(dataset: Dataset, *, on_servers: bool) -> Row:
    """Count the CPU time of all processes, minus that of a command that starts and indexes one word."""
    with _create_installation(on_servers) as bot:

        def run_timed_command(*arguments: object, lines: Sequence[Row] = ()) -> tuple[list[Row], float]:
            start_cpu_seconds = get_cpu_seconds()
            return bot.run_command(*arguments, lines=lines), get_cpu_seconds() - start_cpu_seconds

        run_timed_command("search", "Create the database and fetch the model before the clock starts.")
        _, startup_seconds = run_timed_command(
            "chat", lines=[{"channel": "elsewhere", "user": "someone", "text": "hello"}]
        )
        (counts,), import_seconds = run_timed_command("import", dataset.export, "--project", PROJECT)
        with bot.start_command("search", "--project", PROJECT, "--limit", HIT_COUNT) as process:
            send_line(process, "ready")
            start_cpu_seconds = get_cpu_seconds()
            results = [send_line(process, question)[0] for question in dataset.questions]
            seconds = get_cpu_seconds() - start_cpu_seconds
        metrics = dataset.compute_metrics(
            [[hit["message_id"] for hit in result["hits"]] for result in results],
            search_seconds=seconds / len(dataset.questions),
            indexing_rate=counts["imported"] / max(import_seconds - startup_seconds, 0.01),
        )
        return metrics | (_measure_abstentions(bot, dataset) if dataset.unanswerable else {})


def measure_mem0(dataset: Dataset, *, python: Path, embedder: str, reranker: str) -> Row:
    with open_archive(dataset.export) as entries:
        export = Export(entries, ImportStats(), stored_users={})
        events = [
            event
            for directory in export.directories
            for event in export.read_events(directory, lambda _: None)
        ]
    messages = {
        event.id: f"{event.author.name}: {event.text}" for event in events if isinstance(event, MessageEvent)
    }
    command = [str(python), str(Path(__file__).with_name("mem0_peer.py"))]
    completed_process = subprocess.run(
        [*command, "--embedder", embedder, "--reranker", reranker],
        input=json.dumps({"messages": messages, "queries": dataset.questions}),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    result = json.loads(completed_process.stdout.splitlines()[-1])
    return dataset.compute_metrics(
        result["hits"],
        search_seconds=result["search_seconds"] / len(dataset.questions),
        indexing_rate=len(messages) / result["index_seconds"],
    )


def _measure_abstentions(bot: Installation, dataset: Dataset) -> Row:
    """Ask each question in a separate channel, so that none is treated as a follow-up."""
    numbered_questions = enumerate([*dataset.questions, *dataset.unanswerable])
    events = [
        {
            "id": f"q{index}",
            "channel": f"q{index}",
            "project": PROJECT,
            "user": "asker",
            "text": f"@tuskmate {text}",
        }
        for index, text in numbered_questions
    ]
    abstention_texts = [
        translate_string("en", "answer.nothing_project"),
        translate_string("zh", "answer.nothing_project"),
    ]
    replies = [
        " ".join(reply["text"] for reply in line["replies"]) for line in bot.run_command("chat", lines=events)
    ]
    abstention_flags = [
        any(abstention_text in reply for abstention_text in abstention_texts) for reply in replies
    ]
    return {
        "found_nothing_when_answerable": round(mean(abstention_flags[: len(dataset.questions)]), 2),
        "found_nothing_when_unanswerable": round(mean(abstention_flags[len(dataset.questions) :]), 2),
    }


@contextmanager
def _create_installation(on_servers: bool) -> Iterator[Installation]:
    variables = {name: value for name, value in os.environ.items() if name.startswith(COMPARED_SETTINGS)}
    with ExitStack() as cleanup:
        if on_servers:
            servers: Any = cleanup.enter_context(start_private_servers(durable=True))
            variables |= servers.get_urls("postgres")
        yield cleanup.enter_context(create_installation(**variables))


def _read_lines(path: Path) -> list[str]:
    return [line for line in path.read_text(encoding="utf-8-sig").split("\n") if line.strip()]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("exports", nargs="+", type=Path)
    parser.add_argument("--every", type=int, default=1, metavar="N", help="ask only every Nth question")
    parser.add_argument("--servers", action="store_true", help="on PostgreSQL, Redis and Chroma too")
    parser.add_argument("--mem0", type=Path, metavar="PYTHON", help="measure mem0 too; see mem0_peer.py")
    parser.add_argument("--mem0-embedder", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--mem0-reranker", default="cross-encoder/ms-marco-MiniLM-L6-v2")
    options = parser.parse_args()
    for dataset in [Dataset.load_for_export(export, every=options.every) for export in options.exports]:
        metrics = {"tuskmate": measure_tuskmate(dataset, on_servers=False)}
        if options.servers:
            metrics["on_servers"] = measure_tuskmate(dataset, on_servers=True)
        if options.mem0:
            models = {"embedder": options.mem0_embedder, "reranker": options.mem0_reranker}
            metrics["mem0"] = measure_mem0(dataset, python=options.mem0, **models)
        print(
            json.dumps({"export": dataset.export.stem, "questions": len(dataset.questions), **metrics}),
            flush=True,
        )


if __name__ == "__main__":
    main()
