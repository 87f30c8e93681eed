"""Behaviour while a component is slow, full, failing or unavailable."""

import json
import resource
import socket
import threading
from contextlib import ExitStack, contextmanager
from datetime import timedelta

import psycopg
import pytest
from sqlalchemy import text

from bot import middleware
from bot.receiver import Receiver
from tests.conversations.test_extraction import DECISIONS, extract_new_messages, import_history
from tests.drivers.slack import start_slack_listener
from tests.fakes.slack_api import BOT
from tests.fakes.slack_blocks import render_text
from tests.processes import start_daemons, start_slack_workspace
from tests.servers import get_free_port, wait_until
from tuskmate.core.clock import get_utc_now
from tuskmate.core.errors import OperatorError
from tuskmate.jobs.payloads import ExtractRecords, HandleMessage, RunWatchdog
from tuskmate.memory import access
from tuskmate.memory.operations import health
from tuskmate.memory.search.candidates import MAX_EXACT_SCAN_ROWS
from tuskmate.storage.embedded_vector_store import LOAD_REQUEST_THRESHOLD
from workers.in_process import start_in_process_worker

on_servers = pytest.mark.parametrize("stack", ["servers"], indirect=True)
on_slack = pytest.mark.parametrize("platform", ["slack"], indirect=True)

STATEMENT, QUESTION = "The invoices come out of the Heron service", "where do invoices come from?"
KEYWORD_ONLY_NOTICE = "Searched by keyword only"


@pytest.fixture
def closed_address():
    """A loopback port that this test has bound, and on which nothing listens."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound_socket.getsockname()[1]}"


def build_chat_input(*texts):
    events = ({"channel": "dev", "user": "lin", "admin": True, "text": line_text} for line_text in texts)
    return "\n".join(map(json.dumps, events))


def get_health(team):
    with team.services.database.begin_transaction() as session:
        return health.get_health(session, access.build_operator_principal(session), team.services)


@contextmanager
def simulate_full_disk():
    """Limit the size of every written file to 100 kB."""
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)


def test_chroma_outage_falls_back_to_keywords_with_notice(installation, closed_address):
    installation.variables["CHROMA_URL"] = f"http://{closed_address}"
    (team,) = installation.start("terminal")
    turn = team.send_message("lin", STATEMENT)
    import_history(team, ["ok"] * MAX_EXACT_SCAN_ROWS)  # a smaller scope is searched without Chroma
    answer = team.mention_bot("mia", QUESTION)
    assert turn.id in answer.sources
    assert KEYWORD_ONLY_NOTICE in answer.text


def test_single_process_bot_answers_during_redis_outage(installation, closed_address):
    installation.variables["REDIS_URL"] = f"redis://{closed_address}"
    (team,) = installation.start("slack")
    turn = team.send_message("lin", STATEMENT)
    assert team.mention_bot("mia", QUESTION).sources == [turn.id]


def test_failed_download_falls_back_to_keywords_with_notice(tuskmate, closed_address, tmp_path):
    offline_variables = {"HF_ENDPOINT": f"http://{closed_address}", "HF_HUB_CACHE": str(tmp_path / "hub")}
    offline_variables["TUSKMATE_EMBEDDING_MODEL"] = "acme/never-fetched"
    result = tuskmate(
        "chat", "--json", stdin=build_chat_input(STATEMENT, f"@tuskmate {QUESTION}"), **offline_variables
    )
    assert "HF_ENDPOINT" in result.stderr
    assert "Heron" in result.stdout
    assert KEYWORD_ONLY_NOTICE in result.stdout


def test_changed_embedding_model_reindexes_while_keyword_search_works(installation, team, fake_llm, command):
    del installation.variables["TUSKMATE_MODEL"]
    turn = team.send_message("lin", STATEMENT)
    installation.variables |= {"TUSKMATE_EMBEDDING_MODEL": "other", "TUSKMATE_EMBEDDING_URL": fake_llm.url}
    installation.restart_bot()
    assert get_health(team).index_lag == 1
    fake_llm.inject_fault("server_error")
    assert turn.id in team.mention_bot("mia", QUESTION).sources

    fake_llm.clear_fault()
    team.run_periodic_task(RunWatchdog)
    assert get_health(team).index_lag == 0
    assert STATEMENT.lower() in fake_llm.embedded

    installation.stop()
    fake_llm.embedded.clear()
    assert "Reindexed" in command("reindex").stdout
    assert STATEMENT.lower() in fake_llm.embedded


@on_slack
def test_full_disk_rejects_event_and_backfill_recovers_it(installation, team):
    start_slack_listener(team.slack, team.services.settings, Receiver(team.services), installation.cleanup)
    team.send_message("lin", "Good morning")
    channel_id, original_timeout = team.get_channel_id("dev"), team.slack.timeout_seconds
    long_message = team.slack.store_message(
        channel_id, team.get_user_id("lin"), f"{STATEMENT} " + " ".join(map(str, range(7000)))
    )
    with simulate_full_disk():
        team.slack.timeout_seconds = 0.2
        assert not team.slack.emit_message_event(channel_id, long_message)
        team.slack.timeout_seconds = original_timeout

    with team.services.database.begin_transaction() as session:
        assert session.scalar(text("PRAGMA integrity_check")) == "ok"
    team.send_message("lin", "Is anyone there")
    assert long_message["ts"] in team.mention_bot("mia", QUESTION).sources


@on_servers
def test_lost_database_connection_retries_request_without_failure(team, fake_llm):
    with team.services.database.begin_transaction() as session:
        session.connection().exec_driver_sql("""
            CREATE SEQUENCE post_attempts;
            CREATE FUNCTION disconnect_once() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                IF nextval('post_attempts') = 1 THEN PERFORM pg_terminate_backend(pg_backend_pid()); END IF;
                RETURN NEW;
            END $$;
            CREATE TRIGGER disconnect BEFORE INSERT ON posts FOR EACH ROW EXECUTE FUNCTION disconnect_once()
        """)
    fake_llm.set_response("Explanation", {"text": "It adds."})
    (answer,) = team.mention_bot("mia", "explain ```add(1, 2)```").replies
    assert ("It adds" in answer.text, len(fake_llm.calls)) == (True, 2)


@on_slack
def test_blocked_request_shows_indicator_then_times_out_and_unblocks_thread(installation, team, fake_llm):
    team.set_channel("dev", members=["mia"])
    slack, channel_id, user_id, release_event = (
        team.slack,
        team.get_channel_id("dev"),
        team.get_user_id("mia"),
        threading.Event(),
    )
    fake_llm.set_response("Explanation", lambda _: release_event.wait(60) and {"text": "It adds."})
    question_ts = slack.send_message(channel_id, user_id, f"<@{BOT}> explain ```add(1, 2)```")
    wait_until(lambda: slack.reactions and fake_llm.calls)

    with team.services.database.begin_transaction() as session:
        middleware.fail_overdue_requests(team.services, session, get_utc_now() + timedelta(minutes=14))
    assert not get_health(team).failed
    with team.services.database.begin_transaction() as session:
        middleware.fail_overdue_requests(team.services, session, get_utc_now() + timedelta(minutes=15))
    slack.send_message(channel_id, user_id, f"<@{BOT}> help", thread_ts=question_ts)
    installation.wait_until_idle(failures_expected=True)

    release_event.set()
    wait_until(lambda: not slack.reactions and not installation.worker.executor.list_running_job_ids())
    apology, help_text = (
        render_text(post["blocks"]) for post in slack.sent_messages if post.get("thread_ts") == question_ts
    )
    assert "finish that in time" in apology
    assert "/save" in help_text
    assert [job.error for job in get_health(team).failed] == ["overdue"]


def test_skill_error_reply_contains_logged_reference(installation, team, command):
    team.send_message("lead", "/save We deploy on Tuesdays")
    installation.stop()
    with team.services.database.begin_transaction() as session:
        session.execute(text("UPDATE record_versions SET status = 'damaged'"))
    result = command("chat", "--json", stdin=build_chat_input("@tuskmate history D-1"))
    (entry,) = [json.loads(line) for line in result.stderr.splitlines() if "skill failed" in line]
    assert f"reference {entry['reference']}" in result.stdout
    assert "Tuesdays" not in result.stderr


@on_slack
@pytest.mark.settings(TUSKMATE_RATE_LIMIT="1")
def test_rate_limit_notifies_once_and_affects_no_other_user(team):
    team.set_channel("dev", members=["mia", "lin"])
    wait_until(
        lambda: (
            get_utc_now().timestamp() % middleware.RATE_WINDOW_SECONDS < middleware.RATE_WINDOW_SECONDS - 10
        )
    )
    first_replies, second_replies, third_replies = (team.mention_bot("mia", "help").replies for _ in range(3))
    assert [reply.only_to for reply in first_replies + second_replies + third_replies] == [None, "mia"]
    assert "in ten minutes" in second_replies[0].text
    assert "/save" in team.mention_bot("lin", "help").text


def test_llm_outage_leaves_commands_working_and_extraction_resumes(installation, team, fake_llm):
    fake_llm.set_response("ExtractionResponse", extract_new_messages)
    fake_llm.inject_fault("unreachable")
    turn = team.send_message("lin", DECISIONS[0])
    assert turn.id in team.mention_bot("mia", "which database is used for orders?").sources
    assert "D-1" in team.send_message("lead", "/save We deploy on Tuesdays").text
    assert (get_health(team).model_failure, get_health(team).awaiting_extraction) == ("unreachable", 1)

    fake_llm.clear_fault()
    installation.restart_bot()  # skips the LLM client's cooldown
    assert "PostgreSQL" in team.run_periodic_task(ExtractRecords).text
    assert get_health(team).awaiting_extraction == 0


@on_slack
def test_reply_to_bot_post_includes_post_in_prompt(team, fake_llm):
    team.send_message("lin", STATEMENT)
    team.send_message("lead", "/save We deploy on Tuesdays")
    card_ts = team.slack.sent_messages[-1]["ts"]
    team.slack.send_message(
        team.get_channel_id("dev"), team.get_user_id("lin"), f"<@{BOT}> {QUESTION}", thread_ts=card_ts
    )
    team.wait_until_idle()
    answer_call = next(call for call in fake_llm.calls if call.schema_name == "Answer")
    assert "Tuesdays" in json.dumps(answer_call.prompt_data["thread"])


def test_chat_releases_data_lock_to_bot_and_second_bot_is_rejected(installation, team):
    team.send_message("lin", STATEMENT)
    bot = installation.worker.executor.bot
    with start_in_process_worker(bot, is_bot=True) as bot_worker:
        wait_until(bot_worker.data_lock.try_acquire)
        assert "Heron" in team.mention_bot("mia", QUESTION).text
        with pytest.raises(OperatorError, match="already running"), start_in_process_worker(bot, is_bot=True):
            pass


@pytest.fixture
def server_stack(variables, embedder, tmp_path):
    """A fake Slack, and the `listen` and `worker` processes by name."""
    with start_slack_workspace() as slack, ExitStack() as cleanup:
        slack.events_port = get_free_port()
        settings = variables | slack.get_environment("http") | {"PORT": str(slack.events_port)}
        yield slack, start_daemons(["listen", "worker"], settings, tmp_path, cleanup)


def list_request_jobs(variables):
    with psycopg.connect(variables["DATABASE_URL"]) as connection:
        return connection.execute(
            "SELECT attempts FROM jobs WHERE task = %s", [HandleMessage.task]
        ).fetchall()


def has_reply(slack, thread_ts):
    return any(post.get("thread_ts") == thread_ts for post in slack.sent_messages)


@on_servers
@pytest.mark.settings(TUSKMATE_READER_MODEL="off")
def test_job_waits_in_sql_during_redis_outage_and_runs_afterwards(server_stack, servers, variables):
    slack, daemons = server_stack
    servers.redis.stop()
    try:
        question_ts = slack.send_message("CDEV", "UMIA", f"<@{BOT}> help")
        failure_count = daemons["worker"].count_in_log("dispatch failed")
        wait_until(lambda: daemons["worker"].count_in_log("dispatch failed") >= failure_count + 3)
        assert list_request_jobs(variables) == [(0,)]
    finally:
        servers.redis.start()
        servers.redis.wait_until_listening()
    wait_until(lambda: has_reply(slack, question_ts))


@on_servers
@pytest.mark.settings(TUSKMATE_READER_MODEL="off")
def test_sigterm_lets_running_job_finish_and_leaves_blocked_job_in_sql(server_stack, fake_llm, variables):
    slack, daemons = server_stack
    worker, release_event = daemons["worker"], threading.Event()

    def explain_code(prompt_data):
        (fake_llm.closing if "blocked" in str(prompt_data) else release_event).wait(120)
        return {"text": "It adds."}

    fake_llm.set_response("Explanation", explain_code)
    for function_name in ("add", "blocked"):
        slack.send_message("CDEV", "UMIA", f"<@{BOT}> explain ```{function_name}(1, 2)```")
    wait_until(lambda: len(fake_llm.calls) == 2)
    worker.process.terminate()
    wait_until(lambda: worker.count_in_log("Warm shutdown"))
    release_event.set()

    assert worker.process.wait(40) == 0
    assert len(list_request_jobs(variables)) == 1


@on_slack
@pytest.mark.settings(TUSKMATE_READER_MODEL="off")
def test_piped_search_beside_running_bot_sees_later_messages(team, command, monkeypatch):
    """The scope counts as large, so that a process with the data lock would load its in-memory index."""
    monkeypatch.setattr("tuskmate.memory.search.candidates.MAX_EXACT_SCAN_ROWS", 0)
    team.send_message("lin", "Good morning", channel="general")

    def generate_queries():
        yield from ["发票"] * 2 * LOAD_REQUEST_THRESHOLD
        for thread in set(threading.enumerate()) - initial_threads:
            if "load_in_background" in thread.name:
                thread.join()
        team.send_message("lin", STATEMENT)
        yield "发票"

    initial_threads = set(threading.enumerate())
    monkeypatch.setattr("cli.dependencies.read_input_lines", generate_queries)
    last_result = json.loads(command("search", "--json").stdout.splitlines()[-1])
    assert last_result["hits"][0]["text"] == STATEMENT
