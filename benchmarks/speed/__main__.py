"""python -m benchmarks.speed DATA [--stack embedded|servers] [--only PART ...]"""

import json
import os
import tempfile
from contextlib import chdir
from pathlib import Path

import click
from platformdirs import user_cache_path

from benchmarks.speed import commands, features, traffic
from benchmarks.speed.corpus import Corpus
from benchmarks.speed.deployment import STACKS, BenchmarkContext
from tuskmate.core.settings import Settings
from tuskmate.inference.embeddings import LocalEmbedder
from tuskmate.inference.reranker import Reranker

PARTS = {
    "start": commands.measure_startup,
    "import": commands.measure_import,
    "search": commands.measure_search,
    "search-tenfold": commands.measure_tenfold_search,
    "mention": traffic.measure_mentions,
    "burst": traffic.measure_burst,
    "workers": traffic.measure_worker_scaling,
    "features": features.measure_features,
}


@click.command()
@click.argument("data", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.option("--stack", "stacks", type=click.Choice(STACKS), multiple=True, default=STACKS)
@click.option("--only", type=click.Choice(list(PARTS)), multiple=True, default=list(PARTS))
@click.option(
    "--cache",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default=user_cache_path("tuskmate") / "speed",
    help="Keeps the indexed export between runs. Empty it after a change to the index.",
)
@click.option(
    "--seconds", default=60, show_default=True, help="Duration of the burst and of the idle period."
)
def main(data: Path, stacks: list[str], only: list[str], cache: Path, seconds: int) -> None:
    """Print one JSON line per measurement. DATA is a Slack export, or a directory with exports/ami.zip."""
    for setting in Settings.model_fields:
        os.environ.pop(Settings.get_variable_name(setting), None)
    LocalEmbedder().prepare_model()
    Reranker().prepare_model()
    export_path = data if data.is_file() else data / "exports" / "ami.zip"
    corpus = Corpus(export_path, cache / export_path.stem)
    for stack in stacks:
        for part in only:
            with (
                tempfile.TemporaryDirectory() as temporary_directory,
                chdir(temporary_directory),
            ):  # away from any .env
                for row in PARTS[part](BenchmarkContext(corpus, stack, Path(temporary_directory), seconds)):
                    load = round(os.getloadavg()[0], 1)
                    click.echo(json.dumps({"stack": stack, **row, "load": load}, ensure_ascii=False))


if __name__ == "__main__":
    main()
