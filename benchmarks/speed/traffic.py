"""Benchmarks of a running bot on Slack: reply latency, idle usage, an event burst and worker scaling."""

import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import takewhile
from typing import Any

from sqlalchemy import func, select

from benchmarks.cpu import compute_cpu_ms_per_operation, get_cpu_seconds, list_child_processes
from benchmarks.speed.commands import wait_until_keywords_indexed
from benchmarks.speed.deployment import (
    TIMEOUT_SECONDS,
    BenchmarkContext,
    Deployment,
    Row,
    compute_percentiles,
    get_rss_megabytes,
    wait_until_cpu_is_idle,
)
from tests.fakes.slack_api import BOT
from tests.processes import start_slack_workspace
from tests.servers import wait_until
from tuskmate.storage.embedded_vector_store import LOAD_REQUEST_THRESHOLD
from tuskmate.storage.models.messages import Message

CHANNELS = [f"C{index}" for index in range(10)]
USERS = [f"U{index}" for index in range(23)]
MENTION_COUNT = 100
PAUSE_SECONDS = 0.1  # between one reply and the next mention
EVENTS_PER_SECOND = 100


class Workspace:
    """Users of the fake Slack server, whose clock timestamps both their messages and the bot's."""

    def __init__(self, slack: Any) -> None:
        self.slack = slack
        for user in USERS:
            slack.add_user(user, user.lower())
        for channel in CHANNELS:
            slack.add_channel(channel, channel.lower(), creator=USERS[0], members=[*USERS, BOT])

    def send_message(self, index: int, text: str) -> str:
        return str(self.slack.send_message(CHANNELS[index % len(CHANNELS)], USERS[index % len(USERS)], text))

    def mention_bot(self, index: int, question: str) -> str:
        return self.send_message(index, f"<@{BOT}> {question}")

    def get_reply_times(self, thread_ts: str) -> list[float]:
        return [float(post["ts"]) for post in self.slack.sent_messages if post.get("thread_ts") == thread_ts]

    def measure_latency(self, thread_ts: str) -> float:
        """Return the seconds from the mention at `thread_ts` to its reply."""
        return float(wait_until(lambda: self.get_reply_times(thread_ts), TIMEOUT_SECONDS)[0]) - float(
            thread_ts
        )

    def ask_questions(
        self, questions: Iterator[str], *, should_continue: Callable[[], bool] = lambda: True
    ) -> list[float]:
        latencies = []
        for index, question in enumerate(takewhile(lambda _: should_continue(), questions)):
            latencies.append(self.measure_latency(self.mention_bot(index, question)))
            time.sleep(PAUSE_SECONDS)
        return latencies


@contextmanager
def _start_workspace(deployment: Deployment) -> Iterator[Workspace]:
    """Connect by Socket Mode on the embedded stack, and by HTTP on servers."""
    with start_slack_workspace() as slack:
        deployment.variables |= slack.get_environment(
            "socket" if deployment.services.database.is_embedded else "http"
        )
        slack.events_port = None if deployment.services.database.is_embedded else deployment.port
        yield Workspace(slack)


def measure_mentions(context: BenchmarkContext) -> Iterator[Row]:
    questions, export_copy = (
        context.corpus.build_questions(10 * MENTION_COUNT),
        context.corpus.write_copy(context.temporary_directory / "copy.zip"),
    )
    with (
        context.create_deployment() as deployment,
        _start_workspace(deployment) as workspace,
        deployment.start_bot(),
    ):
        first_seconds, *_ = workspace.ask_questions(iter(questions[:1] * LOAD_REQUEST_THRESHOLD))
        wait_until_cpu_is_idle()
        start_cpu_seconds = get_cpu_seconds()
        latencies = workspace.ask_questions(iter(questions[1 : MENTION_COUNT + 1]))
        metrics = {
            "cpu_ms": compute_cpu_ms_per_operation(start_cpu_seconds, MENTION_COUNT),
            "first_ms": round(1000 * first_seconds),
        }
        yield {"operation": "mention to reply", **compute_percentiles(latencies), **metrics}
        deployment.wait_until_idle()
        yield _measure_idle_usage(context.seconds)

        remaining_questions = iter(questions[MENTION_COUNT + 1 :])
        with (
            ThreadPoolExecutor() as executor,
            deployment.start_command("import", export_copy, stderr=subprocess.PIPE) as importer,
        ):
            import_future = executor.submit(wait_until_keywords_indexed, importer)
            latencies = workspace.ask_questions(
                remaining_questions, should_continue=lambda: not import_future.done()
            )
            import_future.result()
            yield {"operation": "mention to reply, while an import stores", **compute_percentiles(latencies)}
            deadline = time.monotonic() + context.seconds / 2
            latencies = workspace.ask_questions(
                remaining_questions, should_continue=lambda: time.monotonic() < deadline
            )
            yield {
                "operation": "mention to reply, while an import is embedded",
                **compute_percentiles(latencies),
            }


def _measure_idle_usage(seconds: int) -> Row:
    start_cpu_seconds = get_cpu_seconds()
    time.sleep(seconds)
    cpu_utilization = (get_cpu_seconds() - start_cpu_seconds) / seconds
    return {
        "operation": "at rest",
        "mb": get_rss_megabytes(list_child_processes()),
        "percent_of_a_core": round(100 * cpu_utilization, 1),
    }


def measure_burst(context: BenchmarkContext) -> Iterator[Row]:
    """Time each event from its scheduled time, to avoid coordinated omission."""
    texts = context.corpus.texts[: EVENTS_PER_SECOND * context.seconds]
    with (
        context.create_deployment() as deployment,
        _start_workspace(deployment) as workspace,
        deployment.start_bot(),
        ThreadPoolExecutor(200) as executor,
    ):
        workspace.ask_questions(iter(context.corpus.build_questions(1)))

        def send_event(index: int, due_time: float) -> float:
            workspace.send_message(index, texts[index])
            return time.monotonic() - due_time

        initial_count, start_cpu_seconds, start_time, futures = (
            _count_live_messages(deployment),
            get_cpu_seconds(),
            time.monotonic(),
            [],
        )
        for index in range(len(texts)):
            due_time = start_time + index / EVENTS_PER_SECOND
            time.sleep(max(0, due_time - time.monotonic()))
            futures.append(executor.submit(send_event, index, due_time))
        latencies = [future.result() for future in futures]
        lost_count = len(texts) - (_count_live_messages(deployment) - initial_count)
        deployment.wait_until_idle()
        yield {
            "operation": f"acknowledgement, at {EVENTS_PER_SECOND} events a second",
            **compute_percentiles(latencies),
            "lost": lost_count,
            "all_read_after_s": round(time.monotonic() - start_time),
            "cpu_ms": compute_cpu_ms_per_operation(start_cpu_seconds, len(texts)),
        }


def _count_live_messages(deployment: Deployment) -> int:
    with deployment.services.database.begin_transaction() as session:
        return session.scalars(select(func.count()).where(Message.live)).one()


def measure_worker_scaling(context: BenchmarkContext) -> Iterator[Row]:
    if context.stack == "embedded":
        return
    questions = context.corpus.build_questions(6 * MENTION_COUNT)
    with context.create_deployment() as deployment, _start_workspace(deployment) as workspace:
        deployment.variables["TUSKMATE_LOG_LEVEL"] = "debug"  # logs each job start
        for worker_count in (1, 2, 3):
            with deployment.start_bot(worker_count=worker_count) as programs:
                _ask_concurrently(workspace, [questions.pop() for _ in range(10)])
                metrics = _ask_concurrently(workspace, [questions.pop() for _ in range(MENTION_COUNT)])
                deployment.wait_until_idle()
                attempts_by_worker = [attempts for daemon in programs if (attempts := daemon.list_attempts())]
            attempt_counts = Counter(attempt for attempts in attempts_by_worker for attempt in attempts)
            distribution = {
                "jobs_by_worker": list(map(len, attempts_by_worker)),
                "started_twice": attempt_counts.total() - len(attempt_counts),
            }
            yield {
                "operation": f"{MENTION_COUNT} mentions at once",
                "workers": worker_count,
                **metrics,
                **distribution,
            }


def _ask_concurrently(workspace: Workspace, questions: Sequence[str]) -> Row:
    start_time = time.monotonic()
    timestamps = [workspace.mention_bot(index, question) for index, question in enumerate(questions)]
    for thread_ts in timestamps:
        workspace.measure_latency(thread_ts)
    return {
        "replies_per_second": round(len(timestamps) / (time.monotonic() - start_time), 1),
        "answered_twice": sum(len(workspace.get_reply_times(thread_ts)) > 1 for thread_ts in timestamps),
    }
