"""`tuskmate chat`."""

import sys
from collections.abc import Iterator, Sequence
from functools import partial

import click
from pydantic import ValidationError

from bot.terminal import listener
from bot.terminal.client import PLATFORM
from bot.terminal.console import ChatSession
from bot.terminal.parser import InputLine, format_validation_error
from bot.terminal.renderer import TerminalReply, build_plain_text
from cli import dependencies, local_models
from cli.indexing import resume_restore_indexing
from tuskmate.core.errors import OperatorError
from tuskmate.core.events import UserInfo
from tuskmate.memory import directory
from workers.in_process import Worker

OPERATOR_NAME = "you"


@click.command("chat")
@click.option(
    "--json", "as_json", is_flag=True, help="Read one event a line; write one line of replies for each."
)
@click.option("--project", help="Talk in this project, such as one that you imported.")
def start_chat(as_json: bool, project: str | None) -> None:
    """Talk to the bot in the terminal, through the same intake, jobs, skills and outbox as Slack."""
    services = dependencies.open_services()
    with services.database.begin_transaction() as session:
        if (named_project := dependencies.get_named_project(session, project)) and not as_json:
            # Lets the operator confirm or dismiss an import's proposals.
            directory.add_project_admin(
                session,
                named_project,
                directory.upsert_person(session, PLATFORM, UserInfo(id=OPERATOR_NAME, guest=False)),
            )
    with dependencies.start_command_worker(services) as worker:
        if as_json:
            local_models.prepare_for_answers(worker)
            resume_restore_indexing(worker)
            _replay_json(worker, project)
        else:
            channel = f"{project}-chat" if project else "general"
            run_chat(
                worker,
                ChatSession(partial(send_line, worker), user=OPERATOR_NAME, channel=channel, project=project),
            )


def send_line(worker: Worker, line: InputLine) -> list[TerminalReply]:
    """Ingest `line`, and return the replies once all of its jobs have finished."""
    services = worker.services
    with services.database.begin_transaction() as session:
        last_post_id = listener.get_last_post_id(session)
    listener.ingest_line(services, line, correlation_id=worker.correlation_id)
    worker.wait_for_jobs(worker.correlation_id)
    with services.database.begin_transaction() as session:
        posts = listener.list_posts_after(session, last_post_id, worker.correlation_id)
        return [reply for post in posts if (reply := TerminalReply.from_post(post))]


def run_chat(worker: Worker, chat_session: ChatSession, *, suggestions: Sequence[str] = ()) -> None:
    services = worker.services
    chat_session.console.print(
        build_plain_text(f"{dependencies.describe_llm(services)}\n:help shows how to get around.", "dim")
    )
    if sys.stdin.isatty():
        local_models.prepare_in_background(services)
        lines = _read_typed_lines(chat_session, suggestions)
    else:
        local_models.prepare_for_answers(worker)
        resume_restore_indexing(worker)
        lines = _read_piped_lines(chat_session)
    for line in lines:
        if not chat_session.handle_line(line):
            break


def _read_typed_lines(chat_session: ChatSession, suggestions: Sequence[str]) -> Iterator[str]:
    from prompt_toolkit import PromptSession
    from prompt_toolkit.completion import WordCompleter

    prompt: PromptSession[str] = PromptSession(
        completer=WordCompleter([*suggestions, "@tuskmate "], sentence=True), complete_while_typing=False
    )
    while True:
        try:
            yield prompt.prompt(chat_session.prompt)
        except EOFError:
            return
        except KeyboardInterrupt:
            if not prompt.default_buffer.text:  # otherwise it only clears the line
                return


def _read_piped_lines(chat_session: ChatSession) -> Iterator[str]:
    for line in dependencies.read_input_lines():
        chat_session.console.print(
            build_plain_text(chat_session.prompt, "bold") + build_plain_text(line.strip(), "not bold")
        )
        yield line


def _replay_json(worker: Worker, project: str | None) -> None:
    """Print an error for each invalid line and continue. Raise `OperatorError` at the end if any failed."""
    errors = []
    for line_number, text in enumerate(dependencies.read_input_lines(), start=1):
        if not text.strip():
            continue
        try:
            line = InputLine.model_validate_json(text)
        except ValidationError as error:
            errors.append(f"line {line_number}: {format_validation_error(error)}")
            dependencies.print_json({"replies": [], "error": errors[-1]})
        else:
            replies = send_line(worker, line.model_copy(update={"project": line.project or project}))
            dependencies.print_json({"replies": [reply.to_json() for reply in replies]})
    if errors:
        raise OperatorError("\n".join(errors[:20]))
