"""Each `tuskmate chat` invocation prints only the replies to its own input."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import func, select

from bot.terminal.parser import InputLine
from cli.chat import send_line
from tests.conversations.test_extraction import DECISIONS
from tests.servers import wait_until
from tuskmate.jobs import job_queue
from tuskmate.jobs.payloads import IndexMessages
from tuskmate.storage.models.messages import Message
from workers.in_process import Worker


def run_chat(team, text, channel):
    """A separate invocation. As on the embedded stack, one process runs the jobs of all."""
    worker = Worker(team.installation.worker.executor, team.installation.worker.data_lock)
    return send_line(worker, InputLine(user="lin", channel=channel, text=text))


@pytest.mark.both_stacks
def test_a_waiting_chat_does_not_print_the_replies_of_another(team, fake_llm):
    release_event = threading.Event()
    fake_llm.set_response("Explanation", lambda _: release_event.wait(60) and {"text": "It adds."})
    with ThreadPoolExecutor() as pool:
        slow_chat = pool.submit(run_chat, team, "@tuskmate explain ```add(1, 2)```", "dev")
        wait_until(lambda: fake_llm.calls)
        (help_reply,) = run_chat(team, "@tuskmate help", "dev")
        release_event.set()
        (explanation,) = slow_chat.result()
    assert "/save" in help_reply.reply.text
    assert "It adds." in explanation.reply.text


def test_cards_from_one_extraction_batch_go_to_the_chats_that_sent_the_messages(team):
    def count_messages():
        with team.services.database.begin_transaction() as session:
            return session.scalar(select(func.count(Message.id)))

    team.send_message("lin", "Good morning")  # the worker acquires the data lock, which expires all leases
    with (
        team.services.database.begin_transaction() as session
    ):  # Block indexing until both messages are stored.
        job = job_queue.enqueue_job(session, IndexMessages())
        session.flush()
        blocking_job = job_queue.lease_job(session, job.id)
    with ThreadPoolExecutor() as pool:
        texts = {"dev": DECISIONS[0], "ops": DECISIONS[1]}
        chats = {name: pool.submit(run_chat, team, text, name) for name, text in texts.items()}
        wait_until(lambda: count_messages() == 3)
        with team.services.database.begin_transaction() as session:
            job_queue.finish_job(session, blocking_job)
    printed_channels = {name: [reply.channel for reply in chat.result()] for name, chat in chats.items()}
    assert printed_channels == {"dev": ["dev"], "ops": ["ops"]}


def test_json_output_has_one_card_with_the_replace_offer_for_a_save(command, fake_llm, embedder):
    fake_llm.set_response("Relations", {"relations": [{"number": 1, "relation": "replaces"}]})
    lines = [
        json.dumps({"channel": "dev", "user": "lin", "admin": True, "text": f"/save We deploy on {day}"})
        for day in ("Tuesdays", "Fridays")
    ]
    output = command("chat", "--json", stdin="\n".join(lines)).stdout.splitlines()
    (card,) = json.loads(output[1])["replies"]
    (button,) = [button for button in card["buttons"] if button["action"] == "replace"]
    click_line = json.dumps({"channel": "dev", "user": "lin", "admin": True, "click": button["id"]})
    command("chat", "--json", stdin=click_line)
    show_line = json.dumps({"channel": "dev", "user": "lin", "text": "@tuskmate show D-1"})
    assert "superseded by D-2" in command("chat", "--json", stdin=show_line).stdout
