"""A temporary deployment on either stack, its processes, and the statistics that every part reports."""

import os
import shutil
import subprocess
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import psutil
from sqlalchemy import exists, or_, select

from benchmarks.cpu import get_cpu_seconds
from benchmarks.speed import corpus
from benchmarks.speed.corpus import Corpus
from tests.processes import Daemon
from tests.servers import find_program, get_free_port, start_private_servers
from tuskmate.core.clock import get_utc_now
from tuskmate.core.settings import load_settings
from tuskmate.jobs.payloads import FetchHistoryPage
from tuskmate.services import Services
from tuskmate.storage.database import Database
from tuskmate.storage.models.jobs import Job, JobState

STACKS = ("embedded", "servers")
TIMEOUT_SECONDS = 300

Row = dict[str, Any]


class Deployment:
    """Replaces the test drivers' `Installation`, with the bot in separate processes."""

    def __init__(self, directory: Path, urls: dict[str, str], cleanup: ExitStack) -> None:
        self.directory, self.cleanup, self.port = directory, cleanup, get_free_port()
        self.variables = {"TUSKMATE_HOME": str(directory / "home"), "PORT": str(self.port), **urls}
        self.variables |= {"TUSKMATE_TIMEZONE": "UTC", "TUSKMATE_RATE_LIMIT": "1000000"}
        self.services = Services.from_settings(load_settings(home=directory / "home", **urls))
        cleanup.callback(self.services.database.engine.dispose)

    @contextmanager
    def start_bot(self, *, worker_count: int = 1) -> Iterator[list[Any]]:
        commands = (
            ["run"] if self.services.database.is_embedded else ["listen", "beat", *["worker"] * worker_count]
        )
        log_directory = Path(mkdtemp(dir=self.directory))
        programs = [
            Daemon(command, self.variables, log_directory / str(index))
            for index, command in enumerate(commands)
        ]
        with ExitStack() as exit_stack:
            for daemon in programs:
                daemon.start()
                exit_stack.callback(daemon.stop)
            for daemon in programs:
                daemon.wait_until_ready()
            self.wait_until_idle()
            yield programs

    @contextmanager
    def start_command(self, *arguments: object, **streams: Any) -> Iterator[Any]:
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE} | streams
        argv = [find_program("tuskmate"), *map(str, arguments)]
        with psutil.Popen(argv, env=os.environ | self.variables, text=True, bufsize=1, **streams) as process:
            try:
                yield process
            finally:
                if process.poll() is None:
                    process.kill()

    def wait_until_idle(self) -> None:
        """Wait until no job is running or due, except history fetches, which are rate limited."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            is_pending = or_(
                Job.state == JobState.RUNNING, (Job.state == JobState.QUEUED) & (Job.due_at <= get_utc_now())
            )
            with self.services.database.begin_transaction() as session:
                if not session.scalar(select(exists().where(is_pending, Job.task != FetchHistoryPage.task))):
                    return
            time.sleep(0.05)
        raise TimeoutError(f"jobs are still pending after {TIMEOUT_SECONDS} seconds")


@dataclass(frozen=True)
class BenchmarkContext:
    corpus: Corpus
    stack: str
    temporary_directory: Path
    seconds: int

    @contextmanager
    def create_deployment(self, *, empty: bool = False, tenfold: bool = False) -> Iterator[Deployment]:
        """Create a deployment that holds the indexed export, unless `empty`."""
        directory = Path(mkdtemp(dir=self.temporary_directory))
        with ExitStack() as cleanup:
            servers = (
                cleanup.enter_context(start_private_servers(durable=True))
                if self.stack == "servers"
                else None
            )
            deployment = Deployment(directory, servers.get_urls("postgres") if servers else {}, cleanup)
            if not empty:
                self._load_corpus(deployment, servers, tenfold=tenfold)
            deployment.services.database.run_migrations()
            os.sync()  # pending writeback would slow the first commits
            yield deployment

    def _load_corpus(self, deployment: Deployment, servers: Any, *, tenfold: bool) -> None:
        indexed_home, database = self.corpus.get_indexed_home(), deployment.services.database
        if servers:
            cached_directory = self.corpus.get_chroma_directory(tenfold=tenfold)
            corpus.copy_to_postgresql(Database(indexed_home / "tuskmate.db"), database)
            servers.chroma.stop()
            data_directory = servers.chroma.command[servers.chroma.command.index("--path") + 1]
            shutil.rmtree(data_directory)
            shutil.copytree(cached_directory, data_directory)
            servers.chroma.start()
            servers.chroma.wait_until_listening()
        else:
            for path in indexed_home.glob("tuskmate.db*"):
                shutil.copy(path, deployment.services.settings.home)
        if tenfold:
            corpus.replicate_rows(database)
        if servers:
            servers.execute_sql("VACUUM ANALYZE")  # as autovacuum would within minutes


def wait_until_cpu_is_idle() -> None:
    """Return once the programs use under a tenth of a core, as they do after loading the vector index."""
    while True:
        start_cpu_seconds = get_cpu_seconds()
        time.sleep(2)
        if get_cpu_seconds() - start_cpu_seconds < 0.2:
            return


def compute_percentiles(seconds: Sequence[float]) -> Row:
    percentiles = {"p50_ms": 50, "p95_ms": 95, "p99_ms": 99, "max_ms": 100}
    return {"n": len(seconds)} | {
        name: round(1000 * float(np.percentile(seconds, percentile)))
        for name, percentile in percentiles.items()
    }


def get_rss_megabytes(processes: Collection[psutil.Process]) -> int:
    """Return the total RSS. Shared pages count once per process."""
    return round(sum(process.memory_info().rss for process in processes) / 2**20)
