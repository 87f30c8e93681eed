"""Measure extraction through the command line: python -m benchmarks.extraction DATA [PART ...]"""

import argparse
import json
import zipfile
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path, PurePosixPath
from typing import Any

from benchmarks.installation import Installation, Row, create_installation, read_rows
from tests.fakes.llm import FakeLLM

KINDS = ("decision", "task", "owner")
DEVELOPMENT_DEADLINES_PATH = Path(__file__).parent.parent / "tests/data/due.jsonl"
AMI_MEETING_COUNT = 6  # a sample, since embedding all of them takes half an hour


def list_proposals(bot: Installation) -> list[Row]:
    return [row for row in bot.run_command("list", "--all") if row["kind"] in (*KINDS, "fact")]


def measure_kinds(data_directory: Path) -> Row:
    """Return F1 per record kind and language, with every message in one project."""
    rows = dict(enumerate(read_rows(data_directory / "labelled/messages.jsonl")))
    start_time = datetime.now(UTC) - timedelta(hours=5)
    with create_installation() as bot:
        times = {index: (start_time + timedelta(minutes=index)).isoformat() for index in rows}
        bot.run_command(
            "chat", lines=(build_event(index, row["text"], times[index]) for index, row in rows.items())
        )
        records = list_proposals(bot)
    metrics: Row = {"merged as restatements": sum(len(record["sources"]) - 1 for record in records)}
    for language in ("all", "en", "zh"):
        kinds_by_id = {
            str(index): row["kind"] for index, row in rows.items() if language in ("all", row["lang"])
        }
        scores = {
            kind: score_sets(
                collect_source_ids(records, kind) & kinds_by_id.keys(),
                {message_id for message_id in kinds_by_id if kinds_by_id[message_id] == kind},
            )["f1"]
            for kind in KINDS
        }
        metrics[language] = scores | {"mean": round(sum(scores.values()) / len(scores), 3)}
    return metrics


def measure_noise(data_directory: Path) -> Row:
    with create_installation() as bot:
        (counts,) = bot.run_command("import", data_directory / "exports/meetup-2016.zip")
        proposal_count = len(list_proposals(bot))
    return {
        "messages": counts["imported"],
        "proposals per 100": round(100 * proposal_count / counts["imported"], 2),
    }


def measure_deadlines(data_directory: Path) -> Row:
    """Score due dates of extracted tasks, which need a task classification, and of /todo commands."""
    files = {
        "due.jsonl": data_directory / "labelled/due.jsonl",
        "tests/data/due.jsonl": DEVELOPMENT_DEADLINES_PATH,
    }
    return {
        name: {
            "overheard": _score_deadlines(read_rows(path), ""),
            "/todo": _score_deadlines(read_rows(path), "/todo "),
        }
        for name, path in files.items()
    }


def _score_deadlines(rows: Sequence[Row], command: str) -> Row:
    with create_installation() as bot:
        bot.run_command(
            "chat",
            lines=(build_event(index, command + row["text"], row["time"]) for index, row in enumerate(rows)),
        )
        due_dates = {
            int(source_id): task["due"]
            for task in bot.run_command("list", "--kind", "task")
            for source_id in task["sources"]
        }
    correct_count = sum(due_dates[index] == rows[index]["due"] for index in due_dates)
    return {"messages": len(rows), "tasks": len(due_dates), "right": correct_count}


def measure_calls(data_directory: Path) -> Row:
    """Count LLM calls in the worst case: the fake LLM returns a decision for every new message."""

    def extract_all_messages(prompt_data: Row) -> Row:
        new_messages = [
            (row["number"], row["text"][:200]) for row in prompt_data["messages"] if row.get("new")
        ]
        quotes = ({"message": number, "quote": text} for number, text in new_messages)
        return {
            "items": [{"kind": "decision", "text": quote["quote"], "evidence": [quote]} for quote in quotes]
        }

    fake_llm: Any = FakeLLM()
    with fake_llm, create_installation(TUSKMATE_MODEL="fake", OPENAI_BASE_URL=fake_llm.url) as bot:
        fake_llm.set_response("ExtractionResponse", extract_all_messages)
        fake_llm.set_response("Relations", {"relations": []})
        (counts,) = bot.run_command("import", data_directory / "recall/team-zh.zip")
        calls_per_message = round(len(fake_llm.calls) / counts["imported"], 3)
        return {
            "messages": counts["imported"],
            "calls per message": calls_per_message,
            "records": len(list_proposals(bot)),
        }


def measure_meetings(data_directory: Path) -> Row:
    """Score proposals against labels. They match if they share an utterance."""
    meeting_labels = read_rows(data_directory / "exports/ami.labels.jsonl")
    sample = meeting_labels[:: len(meeting_labels) // AMI_MEETING_COUNT][:AMI_MEETING_COUNT]
    day_files = {f"{item['channel']}/{item['date']}.json" for item in sample}
    with create_installation() as bot, zipfile.ZipFile(data_directory / "exports/ami.zip") as archive:
        selected_names = [
            name for name in archive.namelist() if name in day_files or len(PurePosixPath(name).parts) == 1
        ]
        archive.extractall(bot.home / "export", selected_names)
        (counts,) = bot.run_command("import", bot.home / "export")
        records = list_proposals(bot)
    metrics: Row = {"meetings": f"{len(sample)} of {len(meeting_labels)}", "messages": counts["imported"]}
    for kind, field in (("decision", "decisions"), ("task", "actions")):
        labels = [
            {(item["channel"], ts) for ts in label["evidence"]} for item in sample for label in item[field]
        ]
        cited_ids = [
            {(item["channel"], ts) for ts in item["sources"]} for item in records if item["kind"] == kind
        ]
        metrics[kind] = {"labels": len(labels), "proposals": len(cited_ids)} | compute_scores(
            compute_overlap_rate(cited_ids, labels), compute_overlap_rate(labels, cited_ids)
        )
    return metrics


def compute_overlap_rate(id_sets: Sequence[set[Any]], reference_sets: Sequence[set[Any]]) -> float:
    return sum(any(ids & reference_ids for reference_ids in reference_sets) for ids in id_sets) / (
        len(id_sets) or 1
    )


def score_sets(actual_ids: set[str], expected_ids: set[str]) -> dict[str, float]:
    return compute_scores(
        len(actual_ids & expected_ids) / (len(actual_ids) or 1),
        len(actual_ids & expected_ids) / (len(expected_ids) or 1),
    )


def compute_scores(precision: float, recall: float) -> dict[str, float]:
    f1 = 2 * precision * recall / (precision + recall or 1)
    return {"precision": round(precision, 3), "recall": round(recall, 3), "f1": round(f1, 3)}


def collect_source_ids(records: Iterable[Row], kind: str) -> set[str]:
    return {source for record in records if record["kind"] == kind for source in record["sources"]}


def build_event(index: int, text: str, time: str) -> Row:
    return {"id": str(index), "channel": "dev", "user": "speaker", "text": text, "time": time}


PARTS: dict[str, Callable[[Path], Row]] = {
    "kinds": measure_kinds,
    "noise": measure_noise,
    "deadlines": measure_deadlines,
    "calls": measure_calls,
    "meetings": measure_meetings,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    options = parser.parse_args()
    for name in options.parts or PARTS:
        print(json.dumps({name: PARTS[name](options.data.resolve())}), flush=True)
