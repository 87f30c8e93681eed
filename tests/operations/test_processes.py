import json
import os
import signal
from pathlib import Path

import httpx2
import psutil
import pytest

from tests.fakes.slack_api import BOT
from tests.processes import start_process, start_slack_workspace
from tests.servers import get_free_port, is_listening, wait_until

PROJECT_DIRECTORY = Path(__file__).parents[2]


def assert_question_is_answered(slack):
    message_ts = slack.send_message("CDEV", "UMIA", "The invoices come out of the Heron service")
    question_ts = slack.send_message("CDEV", "UMIA", f"<@{BOT}> where do invoices come from?")
    (answer,) = wait_until(
        lambda: [post for post in slack.sent_messages if post.get("thread_ts") == question_ts]
    )
    assert message_ts.replace(".", "") in json.dumps(answer)
    return message_ts


def stop_process_group(process, stop_signal):
    processes = [process, *process.children(recursive=True)]
    os.killpg(process.pid, stop_signal)
    assert psutil.wait_procs(processes, timeout=30)[1] == []


def test_embedded_bot_serves_slack_alongside_commands_and_exits_on_sigint(variables, command, tmp_path):
    port, log_path, home = get_free_port(), tmp_path / "log", tmp_path / "new" / "home"
    variables["TUSKMATE_HOME"] = str(home)
    with start_slack_workspace() as slack:
        settings = variables | slack.get_environment("socket") | {"PORT": str(port)}
        with start_process("tuskmate", "run", variables=settings, log_path=log_path) as bot:
            slack.connections.get(timeout=60)
            message_ts = assert_question_is_answered(slack)

            def is_found_semantically():
                hits = json.loads(command("search", "发票", "--json").stdout)["hits"]
                return message_ts in [hit["message_id"] for hit in hits]

            wait_until(is_found_semantically)
            assert command("reindex").output == "Reindexed.\n"
            assert is_found_semantically()
            assert not (home / "chroma").exists()
            initial_calls = slack.calls.copy()
            assert httpx2.get(f"http://127.0.0.1:{port}/healthz").text == "ok\n"
            assert (
                'tuskmate_requests_total{skill="answer"} 1'
                in httpx2.get(f"http://127.0.0.1:{port}/metrics").text
            )
            # The working indicator and the backfill run independently of the probes.
            background_methods = {
                "reactions.add",
                "reactions.remove",
                "conversations.history",
                "conversations.replies",
            }
            assert set(slack.calls - initial_calls) <= background_methods
            assert not any(
                "lark" in mapping.path or "Crypto" in mapping.path for mapping in bot.memory_maps()
            )
            assert [path for path in [home, *home.rglob("*")] if path.stat().st_mode & 0o077] == []
            stop_process_group(bot, signal.SIGINT)
            assert bot.returncode == 0

    entries = [json.loads(line) for line in log_path.read_text().splitlines()]
    assert entries[-1]["event"] == "stopped"
    assert any("No language model" in entry["event"] for entry in entries)
    assert "invoices" not in log_path.read_text()


@pytest.mark.parametrize("stack", ["servers"], indirect=True)
def test_procfile_starts_server_stack(variables, tmp_path):
    port, chroma_port = get_free_port(), get_free_port()
    with start_slack_workspace() as slack:
        slack.events_port = port
        settings = (
            variables | slack.get_environment("http") | {"CHROMA_URL": f"http://127.0.0.1:{chroma_port}"}
        )
        honcho_arguments = [
            "--app-root",
            PROJECT_DIRECTORY,
            "--env",
            os.devnull,
            "start",
            "--port",
            str(port),
        ]
        with start_process(
            "honcho", *honcho_arguments, variables=settings, log_path=tmp_path / "log"
        ) as honcho:
            wait_until(lambda: is_listening(port) and is_listening(chroma_port))
            assert_question_is_answered(slack)
            wait_until(lambda: (tmp_path / "log").read_text().count('"ready"') == 3)
            stop_process_group(honcho, signal.SIGTERM)
    assert (tmp_path / "log").read_text().count('"stopped"') == 3


def test_demo_ignores_inherited_server_settings_and_runs_its_tour(tuskmate, tmp_path):
    from cli.demo import TOUR

    (tmp_path / "bot.py").write_text("raise SystemExit('a stray module was imported')")
    inherited_variables = {
        "DATABASE_URL": "mysql://nowhere",
        "SLACK_APP_TOKEN": "xapp-stray",
        "COLUMNS": "200",
    }
    output = tuskmate("demo", stdin="\n".join(TOUR), **inherited_variables).stdout.partition("lin (admin)")[2]
    expected_phrases = (
        "Redis session",
        "superseded by",
        "owner: 小王",
        "Replace D-2",
        "4 reports",
        "that it touches",
    )
    assert [phrase for phrase in expected_phrases if phrase not in output] == []
    assert list((tmp_path / "home").iterdir()) == [tmp_path / "home" / "tuskmate.db"]
