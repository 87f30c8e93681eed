"""Train the reranker, and replace its adapter: python -m benchmarks.fit_reader PYTHON

PYTHON is the interpreter that reranker_training.py describes. Run `benchmarks.fit_confidence` next.

The only training data is data/lessons: model-written, model-labelled chats. A line is
`Name: text`, `+ a question that the message above answers` or `- a question that the chat never answers`.
A blank line ends a conversation.
"""

import argparse
import json
import re
import subprocess
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

from benchmarks.fitting import ChatMessage, FittingEnvironment, create_fitting_environment, list_channel_ids
from benchmarks.installation import Row
from tuskmate.core.clock import get_utc_now
from tuskmate.core.settings import DEFAULT_RERANKER_MODEL
from tuskmate.inference.reranker import ADAPTER_PATH, Reranker
from tuskmate.memory import search
from tuskmate.memory.search import reranking

TRAINING_DATA_DIRECTORY = Path(__file__).with_name("data") / "lessons"
MAX_ANSWER_RANK = 30  # a question whose answer ranks lower is skipped


def parse_training_file(path: Path) -> tuple[list[ChatMessage], dict[str, int | None]]:
    """Return the messages, and the index of each question's answer (None if unanswerable)."""
    messages: list[ChatMessage] = []
    questions: dict[str, int | None] = {}
    for day, conversation in enumerate(path.read_text(encoding="utf-8").split("\n\n")):
        for minute, line in enumerate(conversation.splitlines()):
            if line.startswith(("+ ", "- ")):
                questions[line[2:]] = len(messages) - 1 if line[0] == "+" else None
            elif line:
                author, text = re.split(": |：", line, maxsplit=1)
                messages.append(ChatMessage(timedelta(days=day, minutes=minute), author, text))
    return messages, questions


def build_examples(environment: FittingEnvironment, reranker: Reranker, path: Path) -> Iterator[Row]:
    """Yield an example per question: its answer, if any, then the other hits that would be reranked."""
    messages, questions = parse_training_file(path)
    environment.store_chat(path.stem, messages)
    with environment.services.database.begin_transaction() as session:
        channel_ids = list_channel_ids(session, path.stem)
        for question, answer_index in questions.items():
            result = search.search_messages(
                session,
                environment.services,
                question,
                channel_ids=channel_ids,
                now=get_utc_now(),
                limit=MAX_ANSWER_RANK,
            )
            ids = [int(hit.message.external_id) for hit in result.hits]
            passages = dict(zip(ids, reranking.build_passages(result), strict=True))
            if answer_index is None or answer_index in passages:
                selected_passages = [
                    passages[message_id]
                    for message_id in dict.fromkeys([answer_index, *ids[: reranking.RERANKED_HIT_COUNT]])
                    if message_id is not None
                ]
                yield {
                    "pairs": reranker.tokenize_pairs(question, selected_passages),
                    "answered": answer_index is not None,
                }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("python", type=Path)
    options = parser.parse_args()
    reranker = Reranker()
    reranker.prepare_model()
    with create_fitting_environment() as environment:
        rows = [
            json.dumps(row)
            for path in sorted(TRAINING_DATA_DIRECTORY.iterdir())
            for row in build_examples(environment, reranker, path)
        ]
    command = [
        options.python,
        Path(__file__).with_name("reranker_training.py"),
        DEFAULT_RERANKER_MODEL,
        ADAPTER_PATH,
    ]
    subprocess.run(command, input="\n".join(rows), env=environment.bot.variables, text=True, check=True)


if __name__ == "__main__":
    main()
