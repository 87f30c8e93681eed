"""Latency of every other feature, once each, on the export with a ledger of 10,000 decisions."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from benchmarks.cpu import list_child_processes
from benchmarks.speed import fixtures
from benchmarks.speed.clients import PROJECT, PlatformClient, TerminalClient, TimedClient, TimestampedList
from benchmarks.speed.deployment import BenchmarkContext, Deployment, Row, get_rss_megabytes
from tests.drivers.base import ADMIN
from tests.drivers.feishu import FeishuTeam
from tests.drivers.slack import SlackTeam
from tests.fakes.feishu_delivery import Webhook
from tuskmate.core.events import UserInfo
from tuskmate.jobs import job_queue
from tuskmate.jobs.payloads import WriteSummaries
from tuskmate.memory import directory

DIFF_FILE_COUNT, DIFF_LINE_COUNT = 50, 100
# Name: (message text, button actions to click in order, each on the previous reply).
SCRIPT = {
    "help": ("@tuskmate help", []),
    "a question": ("@tuskmate what did we decide about the rubber case of the {word}?", ["helpful"]),
    "another": ("@tuskmate which colours should the {word} buttons have?", ["unhelpful"]),
    "summary of 50": (f"@tuskmate summarize #talk-{fixtures.SMALL_CHANNEL_SIZE} all", []),
    "summary of 50,000": (f"@tuskmate summarize #talk-{fixtures.LARGE_CHANNEL_SIZE} all", []),
    "decisions": ("@tuskmate decisions", ["ledger_page"]),
    "decisions about": ("@tuskmate decisions about batteries", []),
    "history": ("@tuskmate history D-500", []),
    "what held": ("@tuskmate what held yesterday", []),
    "about": ("@tuskmate what do we know about the remote", []),
    "who owns": ("@tuskmate who owns the interface?", []),
    "save": ("/save The {word} service is deployed on Tuesdays", ["edit", "undo", "delete"]),
    "save again": ("/save We keep {subject} for 30 days", []),
    "a conflicting decision": ("/save We keep {subject} for 90 days", ["keep_both", "undo", "replace"]),
    "extraction": (
        "Decided: we write the {word} importer in Rust from now on",
        ["confirm", "undo", "dismiss"],
    ),
    "todo": (
        "@tuskmate todo @sam renew the {word} certificate by Friday",
        ["reschedule", "reassign", "done"],
    ),
    "tasks": ("@tuskmate tasks", []),
    "pending": ("@tuskmate pending", []),
    "digest": ("@tuskmate digest", []),
    "catch me up": ("@tuskmate what did I miss?", []),
    "home": ("@tuskmate home", []),
    "a problem": ("@tuskmate PDF export is broken", []),
    "a like problem": ("@tuskmate CSV export is broken", ["new_problem"]),
    "a third": ("@tuskmate Excel export is broken", ["same_problem", "resolve"]),
    "problems": ("@tuskmate problems", []),
    "stats": ("@tuskmate stats", []),
    "my data": ("@tuskmate my data", []),
    "erase channel": ("@tuskmate erase channel", ["erase_cancel"]),
}
FORM_INPUTS = {"edit": "We deploy on Fridays", "reschedule": "next Monday", "reassign": "mia"}
UNIQUE_WORDS = {"slack": "heron", "feishu": "walrus", "terminal": "lantern"}
RETENTION_SUBJECTS = {"slack": "access logs", "feishu": "database backups", "terminal": "meeting recordings"}


def measure_features(context: BenchmarkContext) -> Iterator[Row]:
    with context.create_deployment() as deployment:
        with deployment.services.database.begin_transaction() as session:
            fixtures.create_fixtures(session)
        with _start_chat_clients(deployment) as clients:
            for client in clients:
                yield from _time_script(deployment, client)
            yield {
                "operation": "with both platforms, after all that",
                "mb": get_rss_megabytes(list_child_processes()),
            }
            yield _time_nightly_run(deployment)
        with deployment.start_command("chat", "--json") as process:
            yield from _time_script(deployment, TerminalClient(process))


@contextmanager
def _start_chat_clients(deployment: Deployment) -> Iterator[list[TimedClient]]:
    slack, feishu = SlackTeam(deployment), FeishuTeam(deployment)
    deployment.variables |= slack.start_fake_server() | feishu.start_fake_server()
    slack.slack.sent_messages, feishu.feishu.sent_messages = TimestampedList(), TimestampedList()
    feishu.feishu.transport = Webhook(f"http://127.0.0.1:{deployment.port}/feishu/events")
    with deployment.start_bot():
        for team in (slack, feishu):
            team.set_channel("dev", members=[ADMIN, "sam", "mia"], project=PROJECT)
            for channel in ("ops", "qa"):
                team.set_channel(channel, members=[ADMIN])
        yield [
            PlatformClient(slack, slack.slack.sent_messages),
            PlatformClient(feishu, feishu.feishu.sent_messages),
        ]


def _time_script(deployment: Deployment, client: TimedClient) -> Iterator[Row]:
    for user in ("sam", "mia", ADMIN):
        client.send_message("good morning", user=user)
    client.send_message("@tuskmate is anybody there?")
    for name, turn in _run_script(deployment, client):
        latency_ms = client.seconds and round(1000 * client.seconds)
        yield {"operation": name, "platform": client.platform, "ms": latency_ms, "reply": turn.text[:60]}


def _run_script(deployment: Deployment, client: TimedClient) -> Iterator[tuple[str, Any]]:
    for name, (text, actions) in SCRIPT.items():
        yield (
            name,
            (
                turn := client.send_message(
                    text.format(
                        word=UNIQUE_WORDS[client.platform], subject=RETENTION_SUBJECTS[client.platform]
                    )
                )
            ),
        )
        yield from _click_buttons(client, turn, actions)
    yield "a 5,000-line diff", client.send_message(f"@tuskmate review\n{_build_diff()}")

    with deployment.services.database.begin_transaction() as session:
        fixtures.join_private_channels(
            session, directory.upsert_person(session, client.platform, UserInfo(id=client.get_user_id("sam")))
        )
    client.send_message("hello", user="sam", channel=None)
    yield (
        "direct, in 200 channels",
        client.send_message("what was said about the battery?", user="sam", channel=None),
    )

    client.send_message(f"@tuskmate create project {UNIQUE_WORDS[client.platform]}", channel="ops")
    for actions in (["link_cancel"], ["link_confirm"]):
        yield "link", (code_turn := client.send_message("@tuskmate link", channel="ops"))
        (code,) = re.findall(r"\w{4}-\w{4}-\w{4}", code_turn.text)[:1]
        link_turn = client.send_message(f"@tuskmate link {code}", channel="qa")
        yield from _click_buttons(client, link_turn, ["link_agree", *actions])
    yield from _click_buttons(
        client, client.send_message("@tuskmate erase channel", channel="qa"), ["erase_channel"]
    )
    yield from _click_buttons(
        client, client.send_message("@tuskmate delete my data", user="mia"), ["erase_person"], user="mia"
    )


def _click_buttons(
    client: TimedClient, turn: Any, actions: list[str], *, user: str = ADMIN
) -> Iterator[tuple[str, Any]]:
    """Click each of `actions` on the previous reply, skipping those that it does not offer."""
    for action in actions:
        if action in turn.actions:
            turn = client.click_button(turn.get_button(action), FORM_INPUTS.get(action, ""), user=user)
            yield f"button {action}", turn


def _build_diff() -> str:
    def build_file_diff(name: str) -> str:
        header = (
            f"diff --git a/{name} b/{name}\n--- a/{name}\n+++ b/{name}\n@@ -0,0 +1,{DIFF_LINE_COUNT} @@\n"
        )
        return header + "".join(
            f"+battery_{line} = remote.charge({line})\n" for line in range(DIFF_LINE_COUNT)
        )

    return "".join(build_file_diff(f"remote/part{index}.py") for index in range(DIFF_FILE_COUNT))


def _time_nightly_run(deployment: Deployment) -> Row:
    with deployment.services.database.begin_transaction() as session:
        fixtures.fill_yesterday(session)
        job_queue.enqueue_job(session, WriteSummaries())
    start_time = time.perf_counter()
    deployment.wait_until_idle()
    name = f"the nightly run, over {fixtures.YESTERDAY_MESSAGE_COUNT:,} messages"
    return {"operation": name, "ms": round(1000 * (time.perf_counter() - start_time))}
