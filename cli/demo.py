"""`tuskmate demo`: the terminal chat on a sample project."""

import hashlib
import json
import shutil
import tempfile
from datetime import datetime, time, timedelta
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import click
from filelock import FileLock
from platformdirs import user_cache_path
from rich.console import Console
from rich.progress import track

from bot.terminal.console import ChatSession
from bot.terminal.parser import InputLine
from bot.terminal.renderer import build_plain_text
from cli import dependencies, local_models
from cli.chat import run_chat, send_line
from tuskmate.core.clock import get_utc_now
from tuskmate.core.settings import Settings, load_settings

SAMPLE_PATH = files("cli") / "demo.jsonl"
WELCOME = "This is Lantern, an imagined shop built in Shanghai and San Francisco. Try these (Tab completes):"
TOUR = {
    "@tuskmate what did we decide about login sessions, and why?": "answered from Chinese, with history",
    "> who owns that?": "a follow-up in the thread",
    "@tuskmate 我们定过 Kafka 的保留时间吗？": "it says when it does not know",
    "Decided: we release on Thursdays from now on": "no mention: it notices, and offers to replace",
    "@tuskmate the staging database is down": "the fourth report goes to its owner",
    "@tuskmate review": "reviews the diff that Sam pasted, against your decisions",
    "/summarize last 14 days": "",
}


@click.command("demo")
def run_demo() -> None:
    """Try Tuskmate on a sample project. Each run starts afresh, and leaves your own data alone."""
    with tempfile.TemporaryDirectory(prefix="tuskmate-demo-") as home:
        _copy_sample(Path(home))
        with dependencies.start_command_worker(
            dependencies.open_services(_load_embedded_settings(Path(home)))
        ) as worker:
            chat_session = ChatSession(
                partial(send_line, worker), user="lin", channel="dev", project="lantern"
            )
            chat_session.console.print(build_plain_text(WELCOME, "bold"))
            for command, description in TOUR.items():
                chat_session.console.print(
                    build_plain_text(f"  {command}", "green")
                    + build_plain_text(f"  {description}", "dim default")
                )
            run_chat(worker, chat_session, suggestions=list(TOUR))


def _load_embedded_settings(home: Path, **overrides: Any) -> Settings:
    platform_fields = [name for name in Settings.model_fields if name.startswith(("slack_", "feishu_"))]
    ignored_fields = [*platform_fields, "database_url", "redis_url", "chroma_url"]
    defaults = {
        Settings.get_variable_name(name): Settings.model_fields[name].default for name in ignored_fields
    }
    return load_settings(home=home, **defaults, **overrides)


def _copy_sample(home: Path) -> None:
    """Copy the cached sample to `home`. Rebuild it after an upgrade, and daily for its relative dates."""
    source_paths = (path for name in ("skills", "tuskmate") for path in Path(str(files(name))).rglob("*.py"))
    cache_inputs = [
        SAMPLE_PATH.read_bytes(),
        get_utc_now().date(),
        max(path.stat().st_mtime for path in source_paths),
    ]
    cache_directory = user_cache_path("tuskmate", ensure_exists=True)
    sample_directory = cache_directory / "demo" / hashlib.sha256(repr(cache_inputs).encode()).hexdigest()[:16]
    with FileLock(cache_directory / "demo.lock"):
        if not sample_directory.exists():
            shutil.rmtree(sample_directory.parent, ignore_errors=True)
            _replay_sample(sample_directory.with_suffix(".new"))
            sample_directory.with_suffix(".new").rename(sample_directory)
        shutil.copytree(sample_directory, home, dirs_exist_ok=True)


def _replay_sample(home: Path) -> None:
    click.echo("Preparing the sample project. Later runs today start at once.", err=True)
    services = dependencies.open_services(_load_embedded_settings(home, model=None))
    day_start = datetime.combine(
        get_utc_now().astimezone(services.settings.zone), time(), services.settings.zone
    )
    events = [json.loads(line) for line in SAMPLE_PATH.read_text(encoding="utf-8").splitlines()]
    with dependencies.start_command_worker(services) as worker:
        local_models.prepare_embedder(worker.services)
        for event in track(
            events, "Playing the sample project", console=Console(stderr=True), transient=True
        ):
            age_hours, button_action = event.pop("hours_before_today"), event.pop("press", None)
            line = InputLine(
                **event,
                project="lantern",
                admin=event["user"] == "lin",
                time=day_start - timedelta(hours=age_hours),
            )
            button_ids = [
                button.id
                for terminal_reply in send_line(worker, line)
                for button in terminal_reply.reply.buttons
                if button.action == button_action
            ]
            for button_id in button_ids[:1]:
                send_line(
                    worker,
                    InputLine(channel=line.channel, user="lin", admin=True, click=button_id, time=line.time),
                )
    services.database.engine.dispose()
