"""`tuskmate search`."""

from typing import Any

import click
from rich.console import Console

from bot.terminal.renderer import build_plain_text
from cli import dependencies, local_models
from cli.indexing import resume_restore_indexing
from tuskmate.core.clock import get_utc_now
from tuskmate.memory import access
from tuskmate.memory.answering import message_search
from tuskmate.memory.search import Hit
from tuskmate.text.normalization import truncate_text
from workers.binding import bind_services


@click.command("search")
@click.argument("query", nargs=-1)
@click.option("--project", help="Search only this project's channels.")
@click.option("--limit", default=10, show_default=True, type=click.IntRange(1, 1000))
@click.option("--json", "as_json", is_flag=True, help="One JSON line a query.")
def search_messages(query: tuple[str, ...], project: str | None, limit: int, as_json: bool) -> None:
    """Search the messages, with the ranking that answers use.

    Without QUERY, reads one query a line from standard input.
    """
    services = dependencies.open_services()
    with services.database.begin_transaction() as session:
        named_project = dependencies.get_named_project(session, project)
    has_warned = False
    with dependencies.start_command_worker(services) as worker:
        local_models.prepare_embedder(worker.services)
        resume_restore_indexing(worker)
        for text in (
            [" ".join(query)] if query else filter(None, map(str.strip, dependencies.read_input_lines()))
        ):
            if not worker.data_lock.try_acquire():
                # Only the process that runs jobs sees changes to vectors, so any other scans them in SQL.
                services.vector_store.close()
            with services.database.session_factory() as session:
                result = message_search.find_messages(
                    session,
                    access.build_operator_principal(session, named_project),
                    bind_services(services, session),
                    text,
                    now=get_utc_now().astimezone(services.settings.zone),
                    limit=limit,
                )
                hits = list(map(_serialize_hit, result.hits))
            if result.keyword_only and not has_warned:
                click.echo(
                    "Vectors are missing or unavailable: some or all messages were searched by keyword only.",
                    err=True,
                )
                has_warned = True
            if as_json:
                dependencies.print_json({"query": text, "hits": hits})
            else:
                _print_hits(hits)


def _serialize_hit(hit: Hit) -> dict[str, Any]:
    message = hit.message
    return {
        "message_id": message.external_id,
        "channel": message.channel.name,
        "author": message.author_name,
        "time": message.sent_at.isoformat(),
        "text": message.text,
        "score": round(float(hit.score), 4),
    }


def _print_hits(hits: list[dict[str, Any]]) -> None:
    console = Console()
    for hit in hits:
        console.print(
            build_plain_text(f"#{hit['channel']}  {hit['author']}  {hit['time'][:10]}", style="dim")
        )
        console.print(build_plain_text(f"  {truncate_text(hit['text'], 400)}"))
    if not hits:
        console.print("Nothing found.")
