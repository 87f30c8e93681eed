"""Kill the bot and its servers under traffic, and count lost events: python -m benchmarks.chaos STACK"""

import json
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from pkgutil import resolve_name

import click

from tuskmate.inference.embeddings import LocalEmbedder
from tuskmate.inference.reranker import Reranker


@click.command()
@click.argument("stack", type=click.Choice(["embedded", "servers"]))
@click.option("--events", "event_count", default=2000, show_default=True)
@click.option("--seed", default=1, show_default=True)
@click.option(
    "--logs",
    "log_directory",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="An empty directory.",
)
def main(stack: str, event_count: int, seed: int, log_directory: Path | None) -> None:
    """Run with no Tuskmate setting and no .env file. The benchmark starts its own servers."""
    run_trial, start_private_servers = map(
        resolve_name, ("tests.chaos:run_trial", "tests.servers:start_private_servers")
    )
    LocalEmbedder().prepare_model()
    Reranker().prepare_model()
    with ExitStack() as cleanup:
        directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        servers = cleanup.enter_context(start_private_servers(durable=True)) if stack == "servers" else None
        variables = {
            "TUSKMATE_HOME": str(directory / "home"),
            **(servers.get_urls("postgres") if servers else {}),
        }
        start_time = time.monotonic()
        # The embedded bot reloads its local models after each kill, so its faults are further apart.
        outcome = run_trial(
            variables,
            servers,
            log_directory or directory,
            min_event_count=event_count,
            seed=seed,
            max_outage_seconds=6,
            replies_between_faults=1 if servers else 30,
            with_beat=True,
        )
    click.echo(json.dumps({"stack": stack, "seconds": round(time.monotonic() - start_time), **vars(outcome)}))
    raise SystemExit(bool(outcome.violations))


if __name__ == "__main__":
    main()
