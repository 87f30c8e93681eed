"""Command-line benchmarks: startup, import and search."""

import json
import os
import pty
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from sqlalchemy import func, select

from benchmarks.cpu import compute_cpu_ms_per_operation, get_cpu_seconds
from benchmarks.installation import send_line
from benchmarks.speed.deployment import (
    BenchmarkContext,
    Deployment,
    Row,
    compute_percentiles,
    get_rss_megabytes,
    wait_until_cpu_is_idle,
)
from tuskmate.storage.embedded_vector_store import LOAD_REQUEST_THRESHOLD
from tuskmate.storage.models.messages import Message

START_COUNT = 5
QUERY_COUNT = 200


def measure_startup(context: BenchmarkContext) -> Iterator[Row]:
    with context.create_deployment(empty=True) as deployment:
        commands: dict[str, Callable[[Deployment], None]] = {
            "--help": _run_help,
            "demo, to its prompt": _run_demo,
            "chat --json, to its first reply": _run_chat,
        }
        for name, function in commands.items():
            function(deployment)  # the demo prepares its sample on the first run
            yield {
                "operation": name,
                **compute_percentiles(
                    [_time_call(partial(function, deployment)) for _ in range(START_COUNT)]
                ),
            }


def measure_import(context: BenchmarkContext) -> Iterator[Row]:
    """Import a tenth of the export and all of it, to show whether memory grows with its size."""
    for share in (0.1, 1):
        export = context.corpus.write_copy(context.temporary_directory / "copy.zip", share=share)
        with (
            context.create_deployment(empty=True) as deployment,
            deployment.start_command("import", export, stderr=subprocess.PIPE) as process,
        ):
            start_time, start_cpu_seconds = time.perf_counter(), get_cpu_seconds()
            wait_until_keywords_indexed(process)
            seconds, message_count = time.perf_counter() - start_time, _count_messages(deployment)
            yield {
                "operation": "import, until keyword search works",
                "messages": message_count,
                "seconds": round(seconds, 1),
                "messages_per_second": round(message_count / seconds),
                "messages_per_cpu_second": round(message_count / (get_cpu_seconds() - start_cpu_seconds)),
                "mb": get_rss_megabytes([process]),
            }


def wait_until_keywords_indexed(importer: Any) -> None:
    if not any("Keyword search works" in line for line in importer.stderr):
        raise RuntimeError("the import failed")


def measure_search(context: BenchmarkContext) -> Iterator[Row]:
    with context.create_deployment() as deployment:
        yield _run_queries(context, deployment)


def measure_tenfold_search(context: BenchmarkContext) -> Iterator[Row]:
    with context.create_deployment(tenfold=True) as deployment:
        yield _run_queries(context, deployment)


def _run_queries(context: BenchmarkContext, deployment: Deployment) -> Row:
    with deployment.start_command("search", "--json") as process:
        _, first_seconds = send_line(process, "anything to start with")
        cold_seconds = [
            send_line(process, text)[1] for text in context.corpus.build_questions(LOAD_REQUEST_THRESHOLD)
        ]
        wait_until_cpu_is_idle()
        start_cpu_seconds = get_cpu_seconds()
        warm_seconds = [
            send_line(process, question)[1] for question in context.corpus.build_questions(QUERY_COUNT)
        ]
        metrics = {
            "messages": _count_messages(deployment),
            "cpu_ms": compute_cpu_ms_per_operation(start_cpu_seconds, QUERY_COUNT),
            "start_and_first_s": round(first_seconds, 1),
            "cold_p50_ms": compute_percentiles(cold_seconds)["p50_ms"],
            "mb": get_rss_megabytes([process]),
        }
    return {"operation": "search", **compute_percentiles(warm_seconds), **metrics}


def _count_messages(deployment: Deployment) -> int:
    with deployment.services.database.begin_transaction() as session:
        return session.scalars(select(func.count(Message.id))).one()


def _time_call(function: Callable[[], None]) -> float:
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def _run_help(deployment: Deployment) -> None:
    with deployment.start_command("--help") as process:
        process.stdout.read()


def _run_chat(deployment: Deployment) -> None:
    with deployment.start_command("chat", "--json") as process:
        send_line(
            process, json.dumps({"channel": "dev", "user": "mia", "text": "@tuskmate who owns billing?"})
        )


def _run_demo(deployment: Deployment) -> None:
    master_fd, slave_fd = pty.openpty()
    deployment.variables["TMPDIR"] = str(deployment.directory)  # the process is killed before its cleanup
    with deployment.start_command("demo", stdin=slave_fd, stdout=slave_fd, stderr=slave_fd):
        os.close(slave_fd)
        output = b""
        while b"(admin)" not in output:
            output += os.read(master_fd, 4096)
    os.close(master_fd)
