"""Write the practice chats as Slack exports with questions: python -m benchmarks.practice OUTPUT_DIRECTORY

data/projects holds three model-written, model-labelled team chats, each in English and in Chinese.
practice-NAME-en-zh.zip is the English chat, with questions in Chinese.
"""

import argparse
import json
import zipfile
from datetime import UTC, datetime
from itertools import groupby, product
from pathlib import Path

from benchmarks.installation import Row, read_rows

PROJECTS_DIRECTORY = Path(__file__).with_name("data") / "projects"
LANGUAGES = ("en", "zh")


def write_exports(output_directory: Path) -> list[Path]:
    output_directory.mkdir(parents=True, exist_ok=True)
    names = sorted({path.name.partition(".")[0] for path in PROJECTS_DIRECTORY.iterdir()})
    return [
        _write_export(output_directory, *combination) for combination in product(names, LANGUAGES, LANGUAGES)
    ]


def _write_export(output_directory: Path, name: str, chat_language: str, question_language: str) -> Path:
    export_path = output_directory / f"practice-{name}-{chat_language}-{question_language}.zip"
    messages = read_rows(PROJECTS_DIRECTORY / f"{name}.messages.jsonl")
    _write_chat(export_path, messages, LANGUAGES.index(chat_language))
    timestamps = {message["id"]: _format_timestamp(message) for message in messages}
    answerable, unanswerable = [], []
    for row in read_rows(PROJECTS_DIRECTORY / f"{name}.questions.jsonl"):
        question, evidence = (
            row["question"][LANGUAGES.index(question_language)],
            [timestamps[message_id] for message_id in row["evidence"]],
        )
        if evidence:
            answerable.append(json.dumps({"question": question, "evidence": evidence}, ensure_ascii=False))
        else:
            unanswerable.append(question)
    export_path.with_suffix(".questions.jsonl").write_text("\n".join(answerable), encoding="utf-8")
    export_path.with_suffix(".unanswerable.txt").write_text("\n".join(unanswerable), encoding="utf-8")
    return export_path


def _write_chat(export_path: Path, messages: list[Row], language_index: int) -> None:
    """Prefix ids with the export's name, so that one installation can import every export."""

    def get_author_id(message: Row) -> str:
        return f"U-{export_path.stem}-{message['user'][0]}"

    user_names = {get_author_id(message): message["user"][language_index] for message in messages}
    with zipfile.ZipFile(export_path, "w") as archive:
        archive.writestr(
            "channels.json", json.dumps([{"id": f"C-{export_path.stem}", "name": export_path.stem}])
        )
        archive.writestr(
            "users.json", json.dumps([{"id": id, "name": name} for id, name in user_names.items()])
        )
        for day, day_messages in groupby(messages, key=lambda message: message["at"][:10]):
            posts = [
                {
                    "type": "message",
                    "user": get_author_id(message),
                    "text": message["text"][language_index],
                    "ts": _format_timestamp(message),
                }
                for message in day_messages
            ]
            archive.writestr(f"{export_path.stem}/{day}.json", json.dumps(posts))


def _format_timestamp(message: Row) -> str:
    return f"{datetime.fromisoformat(message['at']).replace(tzinfo=UTC).timestamp():.0f}.{message['id']:06}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    print(*write_exports(parser.parse_args().output_directory), sep="\n")
