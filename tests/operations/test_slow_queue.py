"""Jobs that wait on the LLM or the embedding endpoint delay nothing on the fast queue."""

import threading

import pytest
from sqlalchemy import select

from bot import working_indicator
from bot.terminal import listener
from bot.terminal.parser import InputLine
from tests.fakes.slack_api import BOT
from tests.fakes.slack_blocks import render_text
from tests.servers import wait_until
from tuskmate.jobs import job_queue
from tuskmate.jobs.payloads import PAYLOAD_TYPES, Queue
from tuskmate.memory import outbox
from tuskmate.storage.models.outbox import Post
from tuskmate.storage.models.state import TaskRun
from workers import executor
from workers.tasks import PERIODIC_TASKS

on_slack = pytest.mark.parametrize("platform", ["slack"], indirect=True)
HELP_TEXT = "/save"


@pytest.fixture
def release_event(installation):
    event = threading.Event()
    yield event
    event.set()


def block_llm(fake_llm, release_event, schema_name, response):
    fake_llm.set_response(schema_name, lambda _: release_event.wait(120) and response)


def get_calls(fake_llm, schema_name):
    return [call for call in fake_llm.calls if call.schema_name == schema_name]


def count_slack_posts(team, text):
    return sum(text in render_text(post["blocks"]) for post in list(team.slack.sent_messages))


def send_mention(team, text, **fields):
    return team.slack.send_message(
        team.get_channel_id("dev"), team.get_user_id("mia"), f"<@{BOT}> {text}", **fields
    )


def send_line(team, text, channel="dev", **fields):
    """Unlike the driver's methods, this does not wait for the jobs."""
    listener.ingest_line(
        team.services, InputLine(user="lead", admin=True, channel=channel, text=text, **fields)
    )


def count_sent_posts(team, text):
    with team.services.database.begin_transaction() as session:
        posts = session.scalars(select(Post).where(Post.sent_at.is_not(None)))
        return sum(text in reply.text for post in posts if (reply := outbox.load_reply(post)))


@on_slack
@pytest.mark.both_stacks
@pytest.mark.settings(TUSKMATE_READER_MODEL="off")
def test_commands_and_buttons_are_answered_while_fifty_questions_wait_on_the_llm(
    team, fake_llm, release_event
):
    team.set_channel("dev", members=["mia", "lead"])
    card, element = team.send_message("mia", "/save We deploy on Tuesdays").get_button("confirm").handle
    block_llm(
        fake_llm, release_event, "Answer", {"answered": True, "text": "Every Tuesday.", "cited": ["D-1"]}
    )
    questions = [send_mention(team, "when do we deploy?") for _ in range(50)]
    wait_until(lambda: len(get_calls(fake_llm, "Answer")) == len(team.slack.reactions) == 50)
    wait_until(lambda: team.services.database.engine.pool.checkedout() == 0)

    help_count = count_slack_posts(team, HELP_TEXT)
    send_mention(team, "help", thread_ts=questions[0])
    team.slack.click_button(team.get_user_id("lead"), element, card)
    wait_until(lambda: count_slack_posts(team, HELP_TEXT) == help_count + 1)
    wait_until(lambda: count_slack_posts(team, "confirmed by lead"))
    assert count_slack_posts(team, "Every Tuesday.") == 0

    release_event.set()
    wait_until(lambda: count_slack_posts(team, "Every Tuesday.") == 50 and not team.slack.reactions)
    assert len(get_calls(fake_llm, "Answer")) == 50


@on_slack
def test_questions_that_wait_for_capacity_show_the_indicator(team, fake_llm, release_event, monkeypatch):
    team.set_channel("dev", members=["mia"])
    monkeypatch.setitem(executor.CAPACITY, Queue.SLOW, 1)
    block_llm(fake_llm, release_event, "Explanation", {"text": "It adds."})
    for _ in range(3):
        send_mention(team, "explain ```add(1, 2)```")
    wait_until(lambda: len(team.slack.reactions) == 3 and fake_llm.calls)
    assert len(fake_llm.calls) == 1
    release_event.set()
    wait_until(lambda: count_slack_posts(team, "It adds.") == 3 and not team.slack.reactions)


@pytest.mark.both_stacks
def test_help_is_answered_before_blocked_direct_questions_which_stay_ordered(team, fake_llm, release_event):
    team.send_message("lead", "/save We deploy on Tuesdays")
    block_llm(
        fake_llm, release_event, "Answer", {"answered": True, "text": "Every Tuesday.", "cited": ["D-1"]}
    )
    # The first matches the `show` command, which rejects it, and so falls through to conversation.
    questions = ["show me when we deploy?", "which day do we deploy?", "do we deploy on Tuesdays?"]
    for text in [*questions, "help"]:
        send_line(team, text, channel="dm-lead", direct=True)
    wait_until(lambda: count_sent_posts(team, HELP_TEXT) and fake_llm.calls)
    assert len(fake_llm.calls) == 1
    release_event.set()
    team.wait_until_idle()
    assert [call.prompt_data["question"] for call in get_calls(fake_llm, "Answer")] == questions


def test_a_follow_up_without_a_mention_waits_for_the_pending_answer(team, fake_llm, release_event):
    team.send_message("lead", "/save We deploy on Tuesdays")
    block_llm(
        fake_llm, release_event, "Answer", {"answered": True, "text": "Every Tuesday.", "cited": ["D-1"]}
    )
    send_line(team, "@tuskmate when do we deploy?", id="root")
    send_line(team, "do we deploy on Fridays too?", thread="root")
    send_line(team, "@tuskmate help", thread="root")
    wait_until(lambda: count_sent_posts(team, HELP_TEXT))
    release_event.set()
    assert team.wait_until_idle().text.count("Every Tuesday.") == 2


def test_an_llm_call_from_a_thread_that_a_skill_starts_also_leaves_the_fast_queue(
    team, fake_llm, release_event
):
    block_llm(fake_llm, release_event, "Review", {"findings": []})
    diff = "```\n--- a/add.py\n+++ b/add.py\n@@ -1 +1 @@\n-total = 1\n+total = 2\n```"
    for text in (f"review {diff}", "help"):
        send_line(team, text, channel="dm-lead", direct=True)
    wait_until(lambda: count_sent_posts(team, HELP_TEXT) and fake_llm.calls)
    release_event.set()
    team.wait_until_idle()
    assert len(get_calls(fake_llm, "Review")) == 1


@pytest.mark.both_stacks
def test_a_blocked_embedding_endpoint_delays_no_command_and_no_periodic_task(
    installation, fake_llm, release_event, monkeypatch
):
    del installation.variables["TUSKMATE_MODEL"]
    installation.variables |= {"TUSKMATE_EMBEDDING_MODEL": "other", "TUSKMATE_EMBEDDING_URL": fake_llm.url}
    monkeypatch.setattr("tuskmate.inference.embeddings.REMOTE_TIMEOUT_SECONDS", 120)
    (team,) = installation.start("terminal")
    team.send_message("lead", "/save We deploy on Tuesdays")
    blocked_requests, build_embeddings = [], fake_llm.build_embeddings
    fake_llm.build_embeddings = lambda body: (
        blocked_requests.append(body) or (release_event.wait(120) and build_embeddings(body))
    )
    for index in range(20):
        send_line(team, f"@tuskmate when does release {index} ship?")
    wait_until(lambda: len(blocked_requests) >= 20)

    send_line(team, "@tuskmate help")
    send_line(team, "/save We deploy on Fridays")
    fast_task_names = [
        task.payload_type.task for task in PERIODIC_TASKS if task.payload_type.queue == Queue.FAST
    ]
    with team.services.database.begin_transaction() as session:
        for task in PERIODIC_TASKS:
            job_queue.enqueue_job(session, task.payload_type())

    def have_fast_tasks_run():
        with team.services.database.begin_transaction() as session:
            return all(session.get(TaskRun, name) for name in fast_task_names)

    wait_until(lambda: count_sent_posts(team, HELP_TEXT) and count_sent_posts(team, "Fridays"))
    wait_until(have_fast_tasks_run)
    wait_until(lambda: team.services.database.engine.pool.checkedout() == 0)
    release_event.set()
    assert team.wait_until_idle().get_button("replace", "D-1")


def test_slow_periodic_tasks_have_unique_ordering_keys():
    def get_ordering_key(payload_type):
        return payload_type.ordering_key.replace("{task}", payload_type.task)

    periodic_types = [task.payload_type for task in PERIODIC_TASKS]
    ordering_keys = [get_ordering_key(payload_type) for payload_type in periodic_types]
    slow_types = [payload_type for payload_type in PAYLOAD_TYPES.values() if payload_type.queue == Queue.SLOW]
    for payload_type in slow_types:
        assert ordering_keys.count(get_ordering_key(payload_type)) == int(payload_type in periodic_types)


def test_a_record_that_is_edited_during_its_comparison_gets_no_offer(team, fake_llm, release_event):
    team.send_message("lead", "/save We deploy on Tuesdays")
    block_llm(fake_llm, release_event, "Relations", {"relations": [{"number": 1, "relation": "replaces"}]})
    send_line(team, "/save We deploy on Fridays")
    wait_until(lambda: get_calls(fake_llm, "Relations"))
    send_line(team, "@tuskmate edit D-2 Invoices go out monthly")
    wait_until(lambda: count_sent_posts(team, "Invoices go out monthly"))
    release_event.set()
    assert "replace" not in team.wait_until_idle().actions


@pytest.mark.settings(TUSKMATE_RATE_LIMIT="1")
@on_slack
def test_a_request_that_changes_queue_counts_once_against_the_rate_limit(team, fake_llm):
    fake_llm.set_response("Explanation", {"text": "It adds."})
    assert "It adds." in team.mention_bot("mia", "explain ```add(1, 2)```").text


@on_slack
@pytest.mark.both_stacks
def test_save_answers_during_a_summary_and_its_card_gets_the_offer_later(
    team, fake_llm, release_event, monkeypatch
):
    team.set_channel("dev", members=["mia", "lead"])
    team.send_message("mia", "The staging cluster was rebuilt this morning")
    team.send_message("lead", "/save We deploy on Tuesdays")
    block_llm(fake_llm, release_event, "Summary", {"notes": []})
    block_llm(fake_llm, release_event, "Relations", {"relations": [{"number": 1, "relation": "replaces"}]})
    monkeypatch.setattr(working_indicator, "NOTICE_DELAY_SECONDS", 0)
    for user in ("mia", "lead"):
        team.slack.send_command(team.get_channel_id("dev"), team.get_user_id(user), "/summarize")
    wait_until(lambda: len(get_calls(fake_llm, "Summary")) == count_slack_posts(team, "working on it") == 2)

    team.slack.send_command(
        team.get_channel_id("dev"), team.get_user_id("lead"), "/save We deploy on Fridays"
    )
    wait_until(lambda: get_calls(fake_llm, "Relations"))
    assert count_slack_posts(team, "We deploy on Fridays") == 1
    release_event.set()
    offer = team.wait_until_idle().get_button("replace", "D-1")
    assert (
        len({post["ts"] for post in team.slack.sent_messages if "Fridays" in render_text(post["blocks"])})
        == 1
    )
    team.click_button("lead", offer)
    assert [status for _, status, _ in team.list_records()] == ["superseded", "active"]
