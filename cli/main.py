"""The `tuskmate` command. A subcommand's module is imported only when it runs, to keep `--help` quick."""

import os
import sys
from pkgutil import resolve_name
from typing import Any, override

import click

from tuskmate.core.errors import OperatorError

COMMANDS = {
    "demo": ("cli.demo:run_demo", "Try it on a sample project. Needs no account, key or server."),
    "init": ("cli.init:write_settings", "Answer a few questions and write .env."),
    "manifest": ("cli.manifest:print_manifest", "Print the app manifest for Slack or Feishu."),
    "doctor": ("cli.doctor:run_doctor", "Check the set-up, and name the fix for each failure."),
    "run": ("cli.run:run_bot", "Run the whole bot, for each configured platform."),
    "chat": ("cli.chat:start_chat", "Talk to the bot in the terminal."),
    "import": ("cli.importing:import_export", "Read a Slack export, zip or folder."),
    "search": ("cli.search:search_messages", "Search the messages, as answers do."),
    "list": ("cli.listing:list_records", "List decisions, tasks, owners, facts, summaries and problems."),
    "project": ("cli.projects:manage_projects", "List projects, link channels and name admins."),
    "status": ("cli.status:print_status", "Show the queue, failed jobs and index lag."),
    "stats": ("cli.stats:print_stats", "Show usage, cost and how well answers land."),
    "export": ("cli.export:export_data", "Write decisions as ADR files, and everything as JSON Lines."),
    "backup": ("cli.backup:write_backup", "Write everything to one file."),
    "restore": ("cli.restore:restore_database", "Read a backup into an empty database."),
    "reindex": ("cli.reindex:rebuild_index", "Rebuild the vectors."),
    "listen": ("cli.listen:run_listeners", "On servers: take events from the platforms."),
    "worker": ("cli.worker:run_worker", "On servers: run a Celery worker."),
    "beat": ("cli.beat:run_beat", "On servers: run the schedule."),
}


class LazyGroup(click.Group):
    @override
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    @override
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # Set before NumPy is imported: the matrices are small, and idle BLAS threads busy-wait.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        return resolve_name(COMMANDS[cmd_name][0]) if cmd_name in COMMANDS else None

    @override
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    @override
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except OperatorError as error:
            raise click.ClickException(str(error)) from None
        except BrokenPipeError:
            raise  # click exits without a message
        except OSError as error:
            raise click.ClickException(str(error)) from None
        except Exception as error:
            from sqlalchemy.exc import DatabaseError

            if isinstance(error, DatabaseError):
                raise click.ClickException(
                    f"The database failed: {str(error.orig).splitlines()[0]}"
                ) from None
            raise


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tuskmate")
def main() -> None:
    """A Slack and Feishu bot that gives a project team a memory."""
    os.umask(0o077)  # every file that it writes contains chat data
    # A writer releases the GIL at each database call, and must not wait 5 ms to reacquire it.
    sys.setswitchinterval(0.0005)
