"""Sends steady Slack traffic to real processes, while killing them and their servers in a seeded order."""

import os
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from http.client import HTTPException
from itertools import count
from unittest import mock

from sqlalchemy import select
from websockets.exceptions import ConnectionClosed

from tests.fakes.slack_api import BOT
from tests.processes import Daemon, start_daemons, start_slack_workspace
from tests.servers import get_free_port, wait_until
from tests.vectors import load_vector_index
from tuskmate.core.clock import get_utc_now
from tuskmate.core.settings import Settings
from tuskmate.jobs import job_queue
from tuskmate.jobs.payloads import FetchHistoryPage, IndexMessages, RunWatchdog
from tuskmate.memory import access
from tuskmate.memory.answering import message_search
from tuskmate.memory.operations import health
from tuskmate.services import Services
from tuskmate.storage.models.jobs import Job, JobState
from tuskmate.storage.models.messages import Message
from tuskmate.storage.vector_store import VectorKey

CHANNEL_COUNT, USER_COUNT, SENDER_COUNT = 3, 10, 8
EVENTS_PER_SECOND = 10
MENTION_FRACTION = 0.2
MAX_UNANSWERED = 8  # above this the traffic pauses, which bounds the backlog on a slow machine


@dataclass(frozen=True)
class TrialResult:
    event_count: int
    mention_count: int
    fault_counts: Counter
    job_counts: dict  # by worker
    retry_count: int
    violations: dict  # only the non-empty ones


class Traffic:
    """Each message has a unique keyword. As on Slack, an event is redelivered until it is acknowledged."""

    def __init__(self, slack, seed):
        self._slack, self._random = slack, random.Random(seed)
        self.keywords, self.mentions = {}, set()  # by the message's ts
        self.is_complete, self.stop_event = False, threading.Event()
        self._users = [f"U{index}" for index in range(USER_COUNT)]
        self._channels = [f"C{index}" for index in range(CHANNEL_COUNT)]
        for user in self._users:
            slack.add_user(user, user.lower())
        for channel in self._channels:
            slack.add_channel(channel, channel.lower(), creator="U0", members=[*self._users, BOT])

    def send_events(self, *, is_enough):
        sender_slots = threading.Semaphore(SENDER_COUNT)
        with ThreadPoolExecutor(SENDER_COUNT) as pool:
            for index in count():
                if is_enough(index) or self.stop_event.wait(1 / EVENTS_PER_SECOND):
                    self.is_complete = True
                    return
                while len(self.list_unanswered_mentions()) > MAX_UNANSWERED and not self.stop_event.wait(0.1):
                    pass
                sender_slots.acquire()
                pool.submit(self._deliver_message, *self._store_message(index)).add_done_callback(
                    lambda _: sender_slots.release()
                )

    def list_unanswered_mentions(self):
        return sorted(self.mentions - {post.get("thread_ts") for post in self._slack.sent_messages})

    def wait_for_replies(self, reply_count):
        """Ensure that each fault hits a bot that is processing jobs, however slow the machine."""
        initial_count = len(self._slack.sent_messages)
        wait_until(
            lambda: len(self._slack.sent_messages) >= initial_count + reply_count or self.is_complete,
            300 * reply_count,
        )

    def _store_message(self, index):
        channel, user = self._random.choice(self._channels), self._random.choice(self._users)
        if self._random.random() < MENTION_FRACTION:
            message = self._slack.store_message(channel, user, f"<@{BOT}> where is crate{index // 2}?")
            self.mentions.add(message["ts"])
        else:
            message = self._slack.store_message(channel, user, f"I saw crate{index} by the window")
            self.keywords[message["ts"]] = f"crate{index}"
        return channel, message

    def _deliver_message(self, channel, message):
        self._retry_delivery(partial(self._slack.emit_message_event, channel, message))
        if message["ts"] in self.mentions:
            self._retry_delivery(
                partial(self._slack.emit_event, message | {"type": "app_mention", "channel": channel})
            )

    def _retry_delivery(self, deliver):
        while not self.stop_event.is_set():
            with suppress(OSError, HTTPException, ConnectionClosed):
                if deliver():
                    return
            time.sleep(0.3)


def run_trial(
    variables,
    servers,
    log_directory,
    *,
    min_event_count,
    seed,
    max_outage_seconds,
    replies_between_faults=1,
    with_beat=False,
):
    """Send at least `min_event_count` events, and inject every fault. `servers` is None if embedded."""
    with start_slack_workspace() as slack, ExitStack() as cleanup:
        slack.timeout_seconds, port, traffic = 3, get_free_port(), Traffic(slack, seed)
        slack.events_port = port if servers else None
        settings = variables | slack.get_environment("http" if servers else "socket")
        settings |= {"PORT": str(port), "TUSKMATE_LOG_LEVEL": "debug"}
        names = ["listen", "worker 1", "worker 2", *["beat"] * with_beat] if servers else ["run"]
        daemons = start_daemons(names, settings, log_directory, cleanup)

        faults, rng = _build_faults(daemons, servers), random.Random(seed)
        fault_counts = Counter()
        background = cleanup.enter_context(ThreadPoolExecutor(1))
        cleanup.callback(traffic.stop_event.set)
        traffic_future = background.submit(
            traffic.send_events,
            is_enough=lambda event_count: event_count >= min_event_count and len(fault_counts) == len(faults),
        )
        while not traffic.is_complete:
            for name in rng.sample(sorted(faults), len(faults)):
                traffic.wait_for_replies(replies_between_faults)
                time.sleep(rng.uniform(0, max_outage_seconds))
                if not traffic.is_complete:
                    faults[name](rng.uniform(0, max_outage_seconds))
                    fault_counts[name] += 1
        traffic_future.result()

        with mock.patch.dict(os.environ, variables):
            services = Services.from_settings(Settings())
        cleanup.callback(services.database.engine.dispose)
        cleanup.callback(services.vector_store.close)
        _wait_until_idle(services, seconds=120 + min_event_count)
        exited_names = [name for name, daemon in daemons.items() if daemon.process.poll() is not None]
        for daemon in daemons.values():
            daemon.stop()
        return _build_result(services, slack, traffic, daemons, fault_counts, exited_names)


def _build_faults(daemons, servers):
    def build_restart(*targets, is_ready=lambda: True):
        def inject_fault(outage_seconds):
            for target in targets:
                target.stop()
            time.sleep(outage_seconds)
            for target in targets:
                target.start()
            for target in targets:
                target.wait_until_ready() if isinstance(target, Daemon) else target.wait_until_listening()
            wait_until(is_ready)

        return inject_fault

    if servers is None:
        return {"kill the bot": build_restart(daemons["run"])}
    workers = [daemons["worker 1"], daemons["worker 2"]]
    extended_faults = {"kill both workers": build_restart(*workers)} if "beat" in daemons else {}
    return extended_faults | {
        "kill the listener": build_restart(daemons["listen"]),
        "kill a worker": build_restart(workers[0]),
        "crash PostgreSQL": build_restart(servers.postgres, is_ready=servers.is_postgres_ready),
        "kill Redis": build_restart(servers.redis),
        "kill Chroma": build_restart(servers.chroma),
        "flush Redis": lambda _: servers.flush_redis(),
        "flush Chroma": lambda _: servers.flush_chroma(),
    }


def _wait_until_idle(services, *, seconds):
    def is_idle():
        time.sleep(0.1)
        # The backfill is rate limited, and adds nothing to the acknowledged events.
        statement = select(Job.id).where(Job.state != JobState.FAILED, Job.task != FetchHistoryPage.task)
        with services.database.begin_transaction() as session:
            return session.scalar(statement.limit(1)) is None

    wait_until(is_idle, seconds)
    with services.database.begin_transaction() as session:
        job_queue.enqueue_job(
            session, RunWatchdog(), ordering_key=IndexMessages.ordering_key
        )  # as the schedule would within a minute
    wait_until(is_idle, seconds)


def _build_result(services, slack, traffic, daemons, fault_counts, exited_names):
    reply_counts = Counter(post.get("thread_ts") for post in slack.sent_messages)
    attempts = {
        name: daemon_attempts
        for name, daemon in daemons.items()
        if (daemon_attempts := daemon.list_attempts())
    }
    start_counts = Counter(attempt for daemon_attempts in attempts.values() for attempt in daemon_attempts)
    with services.database.begin_transaction() as session:
        # Only a message from an event is live, so the backfill cannot mask a lost event.
        stored_messages = {
            message.external_id: message for message in session.scalars(select(Message).where(Message.live))
        }
        keywords_by_message = {
            stored_messages[ts]: keyword for ts, keyword in traffic.keywords.items() if ts in stored_messages
        }
        health_report = health.get_health(session, access.build_operator_principal(session), services)

        def is_searchable(message):
            principal = access.build_operator_principal(session)
            result = message_search.find_messages(
                session, principal, services, keywords_by_message[message], now=get_utc_now(), limit=3
            )
            return message in [hit.message for hit in result.hits]

        load_vector_index(services)

        def has_vector(message):
            return services.vector_store.has_vectors(
                services.embedder.name, [VectorKey(message.channel_id, message.id)]
            )

        violations = {
            "lost": sorted({*traffic.keywords, *traffic.mentions} - stored_messages.keys()),
            "not found": [
                message.external_id for message in keywords_by_message if not is_searchable(message)
            ],
            "no vector": [message.external_id for message in keywords_by_message if not has_vector(message)],
            "unanswered": traffic.list_unanswered_mentions(),
            "answered twice": [ts for ts in traffic.mentions if reply_counts[ts] > 1],
            "leased twice": [attempt for attempt, start_count in start_counts.items() if start_count > 1],
            "failed jobs": [(job.task, job.error) for job in health_report.failed],
            "died": exited_names,
        }
    return TrialResult(
        event_count=len(traffic.keywords) + len(traffic.mentions),
        mention_count=len(traffic.mentions),
        fault_counts=fault_counts,
        job_counts={name: len(daemon_attempts) for name, daemon_attempts in attempts.items()},
        retry_count=sum(attempt > 1 for _, attempt in start_counts),
        violations={name: items for name, items in violations.items() if items},
    )
