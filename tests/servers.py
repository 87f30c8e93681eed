"""Private PostgreSQL, Redis and Chroma servers, started from the installed programs."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx2
import psycopg
import redis


def get_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"condition was not met within {seconds} seconds"
        time.sleep(0.01)
    return result


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def find_program(name):
    """Also search Debian's PostgreSQL directories, which are not on the PATH."""
    directories = [
        Path(sys.executable).parent,
        *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True),
    ]
    return shutil.which(name, path=os.pathsep.join([*map(str, directories), os.environ["PATH"]]))


def list_missing_programs():
    return [name for name in ("initdb", "postgres", "redis-server", "chroma") if not find_program(name)]


class Server:
    def __init__(self, command, port, *, user=None, stop_signal=9):
        self.command, self.port, self.user, self.stop_signal = command, port, user, stop_signal

    def start(self):
        null_streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        environment = {**os.environ, "ANONYMIZED_TELEMETRY": "False"}
        self.process = subprocess.Popen(
            self.command, user=self.user, cwd="/", env=environment, **null_streams
        )

    def wait_until_listening(self):
        wait_until(lambda: is_listening(self.port))

    def stop(self):
        self.process.send_signal(self.stop_signal)
        self.process.wait()


@dataclass
class Servers:
    postgres: Server
    redis: Server
    chroma: Server

    def get_database_url(self, name):
        return f"postgres://tuskmate@127.0.0.1:{self.postgres.port}/{name}"

    def execute_sql(self, statement):
        with psycopg.connect(self.get_database_url("postgres"), autocommit=True) as connection:
            return connection.execute(statement)

    def is_postgres_ready(self):
        with suppress(psycopg.OperationalError):
            return bool(self.execute_sql("SELECT 1"))

    def flush_redis(self):
        with redis.Redis("127.0.0.1", self.redis.port) as client:
            client.flushall()

    def flush_chroma(self):
        database = (
            f"http://127.0.0.1:{self.chroma.port}/api/v2/tenants/default_tenant/databases/default_database"
        )
        for collection in httpx2.get(f"{database}/collections", timeout=60).json():
            httpx2.delete(f"{database}/collections/{collection['name']}", timeout=60)

    def get_urls(self, database):
        return {
            "DATABASE_URL": self.get_database_url(database),
            "REDIS_URL": f"redis://127.0.0.1:{self.redis.port}",
            "CHROMA_URL": f"http://127.0.0.1:{self.chroma.port}",
        }


@contextmanager
def start_private_servers(*, durable=False):
    """Unless `durable`, PostgreSQL runs without fsync."""
    with ExitStack() as cleanup:
        directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="tuskmate-servers-")))
        servers = Servers(
            _create_postgres(directory, durable), _create_redis(directory), _create_chroma(directory)
        )
        for server in vars(servers).values():
            server.start()
            cleanup.callback(server.stop)
        for server in vars(servers).values():
            server.wait_until_listening()
        wait_until(servers.is_postgres_ready)
        yield servers


def _create_postgres(directory, durable):
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
    if user:
        shutil.chown(directory, user)
    data_directory, port = directory / "postgres", get_free_port()
    initdb = [
        find_program("initdb"),
        "-D",
        data_directory,
        "-U",
        "tuskmate",
        "-A",
        "trust",
        "-E",
        "UTF8",
        "--no-locale",
        "--no-sync",
    ]
    subprocess.run(initdb, user=user, cwd="/", check=True, capture_output=True)
    command = [find_program("postgres"), "-D", data_directory, "-h", "127.0.0.1", "-p", str(port), "-k", ""]
    return Server(command if durable else [*command, "-F"], port, user=user, stop_signal=3)


def _create_redis(directory):
    port = get_free_port()
    return Server(
        [
            find_program("redis-server"),
            "--bind",
            "127.0.0.1",
            "--port",
            str(port),
            "--save",
            "",
            "--dir",
            directory,
        ],
        port,
    )


def _create_chroma(directory):
    port = get_free_port()
    return Server(
        [
            find_program("chroma"),
            "run",
            "--path",
            directory / "chroma",
            "--host",
            "127.0.0.1",
            "--port",
            str(port),
        ],
        port,
    )
