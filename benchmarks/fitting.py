"""A temporary in-process installation for the programs that fit weights."""

import argparse
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from benchmarks import practice
from benchmarks.installation import Installation, create_installation
from benchmarks.recall import Dataset
from tuskmate.core.clock import get_utc_now
from tuskmate.core.events import ChannelInfo, MessageEvent, UserInfo
from tuskmate.core.settings import Settings
from tuskmate.memory import access, directory, ingestion, search
from tuskmate.memory.search.weights import WEIGHTS_PATH
from tuskmate.services import Services
from tuskmate.storage.session import Session

Weights = dict[str, float]


@dataclass(frozen=True)
class Sample:
    """A question that weights are fitted to."""

    export: str

    @property
    def family(self) -> str:
        return self.export.partition("-")[0]


class ChatMessage(NamedTuple):
    time_offset: timedelta  # from the first message
    author: str
    text: str


@dataclass(frozen=True)
class FittingEnvironment:
    bot: Installation
    services: Services

    def import_exports(self, exports: Sequence[Path]) -> dict[str, Dataset]:
        """Import `exports` and the practice chats, each into a project with its name."""
        exports = [*exports, *practice.write_exports(self.bot.home / "chats")]
        for export in exports:
            self.bot.run_command("import", export.resolve(), "--project", export.stem)
        return {export.stem: Dataset.load_for_export(export) for export in exports}

    def store_chat(self, project: str, messages: Sequence[ChatMessage]) -> None:
        """Store and embed `messages` in `project`. Each message's id is its index."""
        channel_info, start_time = (
            ChannelInfo(id=project),
            get_utc_now() - messages[-1].time_offset - timedelta(days=1),
        )
        events = [
            MessageEvent(
                platform="terminal",
                channel=channel_info,
                id=str(index),
                author=UserInfo(id=message.author, name=message.author),
                text=message.text,
                at=start_time + message.time_offset,
            )
            for index, message in enumerate(messages)
        ]
        with self.services.database.begin_transaction() as session:
            channel = directory.upsert_channel(session, "terminal", channel_info)
            directory.link_channel(
                session, channel, directory.get_or_create_project(session, project), share=True
            )
            ingestion.store_messages(session, self.services.settings, channel, events)
        with self.services.database.session_factory() as session:
            while search.count_unembedded_items(session, self.services):
                session.commit_at_each_yield(search.embed_pending_items(session, self.services, limit=100))


@contextmanager
def create_fitting_environment() -> Iterator[FittingEnvironment]:
    with create_installation() as bot:
        services = Services.from_settings(Settings.model_construct(home=bot.home))
        services.database.run_migrations()
        services.embedder.prepare_model()
        yield FittingEnvironment(bot, services)


def list_channel_ids(session: Session, project: str) -> list[int]:
    return list(
        access.build_operator_scope(session, directory.get_or_create_project(session, project)).channel_ids
    )


def fit_and_report[SampleT: Sample](
    title: str,
    samples: Sequence[SampleT],
    fit_weights: Callable[[Sequence[SampleT]], Weights],
    format_score: Callable[[Sequence[SampleT], Weights], str],
) -> Weights:
    print(title)
    weights = fit_weights(samples)
    for family in dict.fromkeys(sample.family for sample in samples):
        family_samples = [sample for sample in samples if sample.family == family]
        held_out_weights = fit_weights([sample for sample in samples if sample.family != family])
        exports = {
            sample.export: [
                other_sample for other_sample in family_samples if other_sample.export == sample.export
            ]
            for sample in family_samples
        }
        for name, group in (exports | {family: family_samples}).items():
            print(
                f"{name:24} {format_score(group, weights)}; left out: {format_score(group, held_out_weights)}"
            )
    return weights


def parse_options(description: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("exports", nargs="+", type=Path)
    parser.add_argument("--write", action="store_true", help=f"put the weights in {WEIGHTS_PATH.name}")
    return parser.parse_args()


def write_weights(section: str, weights_by_mode: Mapping[str, Weights]) -> None:
    WEIGHTS_PATH.write_text(
        json.dumps(json.loads(WEIGHTS_PATH.read_bytes()) | {section: weights_by_mode}, indent=2) + "\n"
    )
