"""Runs the installed `tuskmate` program in subprocesses, against a fake Slack server."""

import json
import os
import signal
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from bot.slack.manifest import build_manifest
from tests.fakes.slack import FakeSlack
from tests.fakes.slack_api import BOT
from tests.servers import find_program, wait_until
from tuskmate.core.settings import Settings


@contextmanager
def start_slack_workspace():
    """Yield a fake Slack with the bot and one user, UMIA, in one channel, CDEV."""
    with FakeSlack(build_manifest(Settings())) as slack:
        slack.add_user("UMIA", "mia")
        slack.add_channel("CDEV", "dev", type="channel", creator="UMIA", members=["UMIA", BOT])
        yield slack


@contextmanager
def start_process(*command, variables, log_path: Path):
    """Run `command` in a new process group, and kill whatever remains of it on exit."""
    search_path = os.pathsep.join([str(Path(find_program("tuskmate")).parent), os.environ["PATH"]])
    with log_path.open("a") as output:
        environment = {**os.environ, **variables, "PATH": search_path}
        process = psutil.Popen(
            command, env=environment, stdout=output, stderr=subprocess.STDOUT, start_new_session=True
        )
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for child in process.children(recursive=True):
                child.kill()
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class Daemon:
    """A long-running subcommand that can be killed and restarted."""

    def __init__(self, command, variables, log_path):
        self.log_path, self._command, self._variables = log_path, command, variables
        self._stack, self._start_count = ExitStack(), 0

    def start(self):
        self.process = self._stack.enter_context(
            start_process("tuskmate", self._command, variables=self._variables, log_path=self.log_path)
        )
        self._start_count += 1

    def stop(self):
        """Send SIGKILL."""
        self._stack.close()

    def wait_until_ready(self):
        def is_ready():
            assert self.process.poll() is None, self.log_path.read_text()[-2000:]
            return self.count_in_log('"ready"') == self._start_count

        wait_until(is_ready, 300)

    def count_in_log(self, text):
        return self.log_path.read_bytes().count(text.encode())

    def list_attempts(self):
        entries = [
            json.loads(line) for line in self.log_path.read_text().splitlines() if '"job started"' in line
        ]
        return [(entry["job"], entry["attempt"]) for entry in entries]


def start_daemons(commands, variables, log_directory, cleanup):
    """Return ready daemons by name. The first word of each name in `commands` is its subcommand."""
    daemons = {name: Daemon(name.split()[0], variables, log_directory / f"{name}.log") for name in commands}
    for daemon in daemons.values():
        daemon.start()
        cleanup.callback(daemon.stop)
    for daemon in daemons.values():
        daemon.wait_until_ready()
    return daemons
