"""The platform-independent test driver for simulating a team's conversation."""

import os
import re
from abc import ABC, abstractmethod
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pkgutil import resolve_name
from unittest import mock

from sqlalchemy import select

from cli import dependencies
from tests.caching import COMPILED_STATEMENTS
from tests.servers import wait_until
from tuskmate.core.clock import get_utc_now
from tuskmate.core.settings import Settings
from tuskmate.memory import directory
from tuskmate.services import Services
from tuskmate.storage.models.jobs import Job, JobState
from tuskmate.storage.models.records import Record
from workers.binding import bind_services
from workers.in_process import start_in_process_worker
from workers.tasks import PERIODIC_TASKS

ADMIN = "lead"  # an admin of every channel that this user is in
MENTION_PATTERN = re.compile(r"(?<![A-Za-z0-9_.+-])@(\w+)")


@dataclass(frozen=True)
class ButtonHandle:
    action: str
    target: str
    handle: object  # driver-specific data for `click_button`


@dataclass(frozen=True)
class SentMessage:
    """A message or card update from the bot, as rendered for users."""

    text: str
    channel: str | None  # None in a direct chat
    thread: str | None = None
    only_to: str | None = None  # the recipient of an ephemeral or direct message
    sources: list[str] = field(default_factory=list)  # the ids of the messages that it cites
    buttons: list[ButtonHandle] = field(default_factory=list)


@dataclass(frozen=True)
class Turn:
    """One user action and all the replies that it caused."""

    replies: list[SentMessage]
    id: str | None = None
    user: str | None = None
    channel: str | None = None

    @property
    def text(self):
        return "\n".join(reply.text for reply in self.replies)

    @property
    def sources(self):
        return [source for reply in self.replies for source in reply.sources]

    @property
    def actions(self):
        return [button.action for reply in self.replies for button in reply.buttons]

    def get_button(self, action, target=None):
        buttons = [button for reply in self.replies for button in reply.buttons]
        matches = [
            button for button in buttons if button.action == action and target in (None, button.target)
        ]
        assert matches, f"no {action} button in: {self.text!r}"
        return matches[0]


def get_zone_name(time):
    return getattr(time.tzinfo, "key", None) or f"UTC{time.isoformat()[-6:]}"


class Team(ABC):
    """Users and channels have short names and are created on first use. "@name" is a mention.

    Each method returns after all the jobs that it caused have finished.
    """

    platform: str

    def __init__(self, installation):
        self.installation = installation
        self.departures = set()  # (user, channel): a click does not make these users members again

    @property
    def services(self):
        return self.installation.services

    def start_fake_server(self):
        """Start the platform's fake server, and return the environment variables that point to it."""
        return {}

    def start_listener(self, cleanup):  # noqa: B027
        """Start the listener. Called on every start of the bot."""

    @abstractmethod
    def set_channel(self, name, *, private=False, members=(), guests=(), project=None):
        """Create or update a channel with the bot in it, shared with `project` unless `private`."""

    @abstractmethod
    def leave_channel(self, user, channel): ...

    @abstractmethod
    def send_message(self, user, text, *, channel="dev", thread=None, at=None) -> Turn:
        """Send `text`, adding `user` to `channel`. `thread` is the root's Turn; `at` sets the user's zone."""

    @abstractmethod
    def send_direct_message(self, user, text, *, at=None) -> Turn: ...

    @abstractmethod
    def click_button(self, user, button, text="") -> Turn: ...

    @abstractmethod
    def edit_message(self, turn, text) -> Turn: ...

    @abstractmethod
    def delete_message(self, turn) -> Turn: ...

    @abstractmethod
    def get_new_messages(self) -> list[SentMessage]:
        """Return the messages that the bot has sent since the previous call."""

    def mention_bot(self, user, text, **options):
        return self.send_message(user, f"@tuskmate {text}", **options)

    def wait_until_idle(self, **turn_fields) -> Turn:
        self.installation.wait_until_idle()
        return Turn(self.get_new_messages(), **turn_fields)

    def run_periodic_task(self, payload_type, *, at=None):
        with self.services.database.session_factory() as session:
            task = next(task for task in PERIODIC_TASKS if task.payload_type is payload_type)
            services = bind_services(self.services, session)
            session.commit_at_each_yield(task.run(services, session, at or get_utc_now()))
            session.commit()
        return self.wait_until_idle()

    def list_records(self, kind=None):
        """Return (key, status, text) of every record of `kind`, oldest first."""
        with self.services.database.begin_transaction() as session:
            records = session.scalars(select(Record).order_by(Record.id))
            return [
                (record.key, record.status, record.text) for record in records if kind in (None, record.kind)
            ]

    def link_channel(self, channel_id, project, *, share):
        """Link the channel to `project` with the operator's rights."""
        with self.services.database.begin_transaction() as session:
            channel = directory.find_channel(session, self.platform, channel_id)
            directory.link_channel(
                session,
                channel,
                directory.get_or_create_project(session, project) if project else channel.project,
                share=share,
            )


class Installation:
    """A bot in this process, with the in-process worker."""

    def __init__(self, variables, embedder, cleanup):
        self.variables, self.cleanup, self._embedder = variables, cleanup, embedder
        self._running = ExitStack()

    def start(self, *teams):
        """Start the bot for `teams`, each a platform name or a `Team` instance."""
        self.teams = [self._create_team(team) if isinstance(team, str) else team for team in teams]
        for team in self.teams:
            self.variables |= team.start_fake_server()
        self.cleanup.callback(self._running.close)
        self.restart_bot()
        return self.teams

    def stop(self):
        self._running.close()

    def restart_bot(self):
        self.stop()
        with mock.patch.dict(os.environ, self.variables):
            services = Services.from_settings(Settings())
        services.database.engine.update_execution_options(compiled_cache=COMPILED_STATEMENTS)
        can_reuse_embedder = (
            services.embedder.name == self._embedder.name and not services.settings.embedding_url
        )
        self.services = replace(services, embedder=self._embedder) if can_reuse_embedder else services
        self._running.callback(self.services.database.engine.dispose)
        bot = dependencies.build_bot(self.services)
        is_bot = len(bot.platforms) > 1
        self.worker = self._running.enter_context(start_in_process_worker(bot, is_bot=is_bot))
        for team in self.teams:
            team.start_listener(self._running)
        self.wait_until_idle()

    def wait_until_idle(self, *, failures_expected=False):
        """Wait until no job is running or due."""

        def is_idle():
            # Polling the database competes with jobs for the GIL. A failed job's thread may still be running.
            if not failures_expected and self.worker.executor.list_running_job_ids():
                return False
            with self.services.database.begin_transaction() as session:
                jobs = session.scalars(select(Job)).all()
            failures = [(job.task, job.error) for job in jobs if job.error]
            assert failures_expected or not failures, failures
            due_threshold = get_utc_now().timestamp() + 2
            busy_flags = (
                job.state == JobState.RUNNING or job.due_at.timestamp() < due_threshold
                for job in jobs
                if job.state != JobState.FAILED
            )
            return not any(busy_flags)

        wait_until(is_idle)

    def _create_team(self, platform):
        return resolve_name(f"tests.drivers.{platform}:{platform.title()}Team")(self)
