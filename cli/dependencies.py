"""Builds the services for a command, and reads and writes its standard streams."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from functools import partial

import click

from bot.platform import Bot, Platform
from bot.terminal.client import PLATFORM as TERMINAL_PLATFORM
from bot.terminal.client import TerminalClient
from tuskmate.core.errors import OperatorError
from tuskmate.core.logging import configure_logging
from tuskmate.core.settings import Settings, load_settings
from tuskmate.memory import access, directory, problems
from tuskmate.services import Services
from tuskmate.storage.models.directory import Project
from tuskmate.storage.session import Session
from tuskmate.text.redaction import redact_text
from workers.in_process import Worker, start_in_process_worker

MAX_LINE_CHARACTERS = 8_000_000  # the longest message, with every character escaped


def open_services(settings: Settings | None = None) -> Services:
    settings = settings or load_settings()
    configure_logging(settings.log_level, redact=redact_text)
    problems.load_dictionary(settings.synonyms_file)  # reports an invalid file at start-up
    services = Services.from_settings(settings)
    services.database.run_migrations()
    return services


def build_bot(services: Services) -> Bot:
    """Return a bot with a client for each configured platform."""
    settings, call_counts = services.settings, Counter[str]()
    platforms: dict[str, Platform] = {TERMINAL_PLATFORM: TerminalClient()}
    if settings.slack_bot_token:
        from bot.slack.client import SlackClient

        platforms["slack"] = SlackClient(settings, on_call=partial(call_counts.update, ["slack"]))
    if settings.feishu_app_id:
        from bot.feishu.client import FeishuClient

        platforms["feishu"] = FeishuClient(settings, on_call=partial(call_counts.update, ["feishu"]))
    return Bot(services, platforms, call_counts)


def start_command_worker(services: Services) -> AbstractContextManager[Worker]:
    """Start a short command's worker, which runs no Slack or Feishu job."""
    return start_in_process_worker(Bot(services, {TERMINAL_PLATFORM: TerminalClient()}))


def describe_llm(services: Services) -> str:
    if services.llm:
        return f"Language model: {services.llm.name} at {services.llm.host}."
    return (
        "No language model, so replies quote the evidence. For one, set TUSKMATE_MODEL and OPENAI_BASE_URL."
    )


def get_named_project(session: Session, name: str | None) -> Project | None:
    project = directory.find_project(session, name) if name else None
    if name and project is None:
        raise OperatorError(f'There is no project called "{name}". `tuskmate project list` shows them.')
    return project


def build_principal(session: Session, project_name: str | None) -> access.Principal:
    """Return the operator's principal, limited to `project_name` if that is given."""
    return access.build_operator_principal(session, get_named_project(session, project_name))


def read_input_lines() -> Iterator[str]:
    stdin = click.open_file("-", encoding="utf-8-sig")
    try:
        while line := stdin.readline(MAX_LINE_CHARACTERS + 1):
            if len(line) > MAX_LINE_CHARACTERS:
                raise OperatorError(
                    f"A line of standard input is longer than {MAX_LINE_CHARACTERS:,} characters."
                )
            yield line
    except UnicodeDecodeError:
        raise OperatorError("Standard input is not UTF-8: save it with that encoding.") from None


def print_json(row: Mapping[str, object]) -> None:
    click.echo(json.dumps(row, ensure_ascii=False, default=str).encode(errors="replace"))
