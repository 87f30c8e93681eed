"""A temporary installation, isolated from the user's settings, and its command line."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tuskmate.core.settings import Settings

TUSKMATE_PATH = Path(sys.executable).with_name("tuskmate")

Row = dict[str, Any]


@dataclass(frozen=True)
class Installation:
    home: Path
    variables: dict[str, str]

    def run_command(self, *arguments: object, lines: Iterable[Row | str] = ()) -> list[Row]:
        """Run a command with `lines` on standard input, and return its JSON output lines."""
        result = subprocess.run(
            [TUSKMATE_PATH, *map(str, arguments), "--json"],
            input="".join(f"{line if isinstance(line, str) else json.dumps(line)}\n" for line in lines),
            env=self.variables,
            cwd=self.home,
            stdout=subprocess.PIPE,
            encoding="utf-8",
            check=True,
        )
        return [json.loads(line) for line in result.stdout.splitlines()]

    def start_command(self, *arguments: object) -> subprocess.Popen[str]:
        """Start a command for use with `send_line`."""
        return subprocess.Popen(
            [TUSKMATE_PATH, *map(str, arguments), "--json"],
            env=self.variables,
            cwd=self.home,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
            bufsize=1,
        )


def send_line(process: Any, line: str) -> tuple[Any, float]:
    """Write `line` to `process`, and return the JSON response and the elapsed seconds."""
    start_time = time.perf_counter()
    process.stdin.write(f"{line}\n")
    return json.loads(process.stdout.readline()), time.perf_counter() - start_time


@contextmanager
def create_installation(**variables: str) -> Iterator[Installation]:
    setting_names = {Settings.get_variable_name(field) for field in Settings.model_fields}
    inherited_variables = {
        name: value for name, value in os.environ.items() if name.upper() not in setting_names
    }
    overrides = {
        "ANONYMIZED_TELEMETRY": "False",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "TUSKMATE_LOG_LEVEL": "warning",
    }
    with tempfile.TemporaryDirectory() as home:
        yield Installation(
            Path(home), {**inherited_variables, **overrides, "TUSKMATE_HOME": home, **variables}
        )


def read_rows(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
