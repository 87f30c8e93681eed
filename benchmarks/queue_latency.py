"""Time `help` and Confirm while questions wait on a blocked LLM: python -m benchmarks.queue_latency STACK"""

import json
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from statistics import median

import click

from tuskmate.inference.embeddings import LocalEmbedder
from tuskmate.inference.reranker import Reranker
from tuskmate.storage.database import Database

SAMPLE_COUNT = 10


@click.command()
@click.argument("stack", type=click.Choice(["embedded", "servers"]))
@click.option("--questions", "question_count", default=40, show_default=True)
def main(stack: str, question_count: int) -> None:
    """Run with no Tuskmate setting and no .env file. The benchmark starts its own servers."""
    wait_until, embedder, release_event = (
        resolve_name("tests.servers:wait_until"),
        LocalEmbedder(),
        threading.Event(),
    )
    embedder.prepare_model()
    Reranker().prepare_model()
    with ExitStack() as cleanup:
        home = cleanup.enter_context(tempfile.TemporaryDirectory())
        llm = cleanup.enter_context(resolve_name("tests.fakes.llm:FakeLLM")())
        variables = {"TUSKMATE_HOME": home, "TUSKMATE_MODEL": "fake", "OPENAI_BASE_URL": llm.url}
        variables["TUSKMATE_MODEL_TIMEOUT"] = "600"  # no question may stop waiting during the samples
        llm.set_response("Relations", {"relations": []})
        if stack == "servers":
            variables |= cleanup.enter_context(
                resolve_name("tests.servers:start_private_servers")()
            ).get_urls("postgres")
        Database(variables.get("DATABASE_URL") or Path(home, "tuskmate.db")).run_migrations()
        (team,) = resolve_name("tests.drivers.base:Installation")(variables, embedder, cleanup).start("slack")
        cleanup.callback(release_event.set)
        team.set_channel("dev", members=["mia", "lead"])
        cards = [
            team.send_message("mia", f"/save We deploy service {index} on Tuesdays")
            for index in range(SAMPLE_COUNT)
        ]
        llm.set_response("Answer", lambda _: release_event.wait() and {"answered": False})
        send_message = partial(team.slack.send_message, team.get_channel_id("dev"), team.get_user_id("mia"))
        mention = f"<@{team.get_user_id('tuskmate')}>"

        def time_reply(send: Callable[[], object]) -> float:
            post_count, start_time = len(team.slack.sent_messages), time.monotonic()
            send()
            wait_until(lambda: len(team.slack.sent_messages) > post_count)
            return time.monotonic() - start_time

        threads = [send_message(f"{mention} when do we deploy?") for _ in range(question_count)]
        ask_help = partial(send_message, f"{mention} help", thread_ts=threads[0])
        timings = {"help_during_retrieval": [time_reply(ask_help)]}
        wait_until(lambda: sum(call.schema_name == "Answer" for call in llm.calls) == question_count)
        timings["help"] = [time_reply(ask_help) for _ in range(SAMPLE_COUNT)]
        timings["confirm"] = [
            time_reply(partial(team.slack.click_button, team.get_user_id("lead"), element, card))
            for card, element in (turn.get_button("confirm").handle for turn in cards)
        ]
    for name, seconds in timings.items():
        click.echo(
            json.dumps(
                {
                    "request": name,
                    "median_seconds": round(median(seconds), 2),
                    "max_seconds": round(max(seconds), 2),
                }
            )
        )


if __name__ == "__main__":
    main()
