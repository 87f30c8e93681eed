"""Fixtures. `team` drives a bot in this process; `command` runs a subcommand in this process, which is fast;
`tuskmate` runs the installed program.

By default a test runs on the embedded stack, in the terminal, with no LLM. Mark it `both_stacks` or
`every_platform`, or request `fake_llm`; `@pytest.mark.settings(NAME="value")` sets variables.
"""

import logging
import os
import secrets
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
from click.testing import CliRunner

from cli.main import main
from tests.caching import cache_hidden_states
from tests.drivers.base import Installation
from tests.fakes.llm import FakeLLM
from tests.servers import find_program, list_missing_programs, start_private_servers
from tuskmate.core.settings import Settings
from tuskmate.inference.embeddings import LocalEmbedder
from tuskmate.inference.reranker import Reranker
from tuskmate.storage.database import Database

PLATFORMS = ("terminal", "slack", "feishu")


def pytest_generate_tests(metafunc):
    get_marker = metafunc.definition.get_closest_marker
    if get_marker("both_stacks") and "stack" in metafunc.fixturenames:
        metafunc.parametrize("stack", ["embedded", "servers"], indirect=True)
    if get_marker("every_platform") and "platform" in metafunc.fixturenames:
        metafunc.parametrize("platform", PLATFORMS, indirect=True)


@pytest.fixture(autouse=True)
def _isolated_environment(monkeypatch, tmp_path):
    setting_names = {Settings.get_variable_name(field) for field in Settings.model_fields}
    for name in [name for name in os.environ if name.upper() in setting_names]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)  # so that no .env file is read


@pytest.fixture(scope="session")
def embedder():
    Reranker().prepare_model()
    local_embedder = LocalEmbedder()
    local_embedder.prepare_model()
    with pytest.MonkeyPatch.context() as monkeypatch:
        cache_hidden_states(monkeypatch)
        yield local_embedder


@pytest.fixture(scope="session")
def servers():
    if missing_programs := list_missing_programs():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            f"the server stack needs {', '.join(missing_programs)}"
        )
    with start_private_servers() as running_servers:
        running_servers.execute_sql("CREATE DATABASE migrated")
        _migrate_database(running_servers.get_database_url("migrated"))
        yield running_servers


@pytest.fixture(scope="session")
def migrated_sqlite(tmp_path_factory):
    return _migrate_database(tmp_path_factory.mktemp("migrated") / "tuskmate.db")


@pytest.fixture
def stack(request, tmp_path):
    """The variables of an empty installation."""
    home = tmp_path / "home"
    home.mkdir(mode=0o700)
    variables = {"TUSKMATE_HOME": str(home), "TUSKMATE_TIMEZONE": "UTC"}
    if getattr(request, "param", "embedded") == "embedded":
        shutil.copy(request.getfixturevalue("migrated_sqlite"), home)
        yield variables
        return
    servers, database = request.getfixturevalue("servers"), f"test_{secrets.token_hex(4)}"
    servers.execute_sql(f"CREATE DATABASE {database} TEMPLATE migrated")
    yield variables | servers.get_urls(database)
    servers.execute_sql(f"DROP DATABASE {database} WITH (FORCE)")
    servers.flush_redis()
    servers.flush_chroma()


@pytest.fixture
def fake_llm():
    with FakeLLM() as fake:
        yield fake


@pytest.fixture
def variables(request, stack):
    """All of the test's settings, as environment variables."""
    merged_variables = dict(stack)
    if "fake_llm" in request.fixturenames:
        merged_variables |= {
            "TUSKMATE_MODEL": "fake",
            "OPENAI_BASE_URL": request.getfixturevalue("fake_llm").url,
        }
    for mark in reversed(list(request.node.iter_markers("settings"))):
        merged_variables |= mark.kwargs
    return merged_variables


@pytest.fixture
def installation(variables, embedder):
    """A bot that is not yet started. `installation.start("slack", "feishu")` gives a team on each."""
    with ExitStack() as cleanup:
        yield Installation(variables, embedder, cleanup)


@pytest.fixture
def platform(request):
    return getattr(request, "param", "terminal")


@pytest.fixture
def team(installation, platform):
    (started_team,) = installation.start(platform)
    return started_team


@pytest.fixture
def services(team):
    return team.services


@pytest.fixture
def command(variables):
    def run_command(*arguments, stdin="", check=True, **extra_variables):
        handlers = logging.root.handlers[:]
        environment = {**variables, **extra_variables}
        result = CliRunner().invoke(
            main, list(map(str, arguments)), stdin, environment, catch_exceptions=False
        )
        logging.root.handlers = handlers  # the command's handlers write to a closed stream
        assert not check or result.exit_code == 0, result.output
        return result

    return run_command


@pytest.fixture
def tuskmate(variables):
    def run_process(*arguments, stdin="", check=True, **extra_variables):
        result = subprocess.run(
            [find_program("tuskmate"), *map(str, arguments)],
            input=stdin,
            env={**os.environ, **variables, **extra_variables},
            capture_output=True,
            text=True,
        )
        assert "Traceback" not in result.stderr, result.stderr
        assert not check or result.returncode == 0, result.stderr
        return result

    return run_process


def _migrate_database(location: Path | str):
    database = Database(location)
    database.run_migrations()
    database.engine.dispose()
    return location
