"""No database transaction is open during a call to the LLM, the embedding endpoint, a platform or GitHub."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from urllib.parse import urlsplit

import pytest
from pydantic import BaseModel
from sqlalchemy import Pool, event, select

from bot.message_lookup import MessageRef
from tests.fakes.github import serve_fake_github
from tuskmate.core.clock import get_utc_now
from tuskmate.jobs import job_queue
from tuskmate.memory import directory
from tuskmate.storage.models.usage import LLMCall
from workers.binding import bind_bot, bind_services
from workers.tasks import PERIODIC_TASKS

ADDED_LINES = "".join(f"+total_{index} = compute_total({index})\n" for index in range(400))
DIFF = "".join(f"--- /dev/null\n+++ b/{name}\n@@ -0,0 +1,400 @@\n{ADDED_LINES}" for name in ("a.py", "b.py"))
RESPONSES = {
    "Answer": {"answered": False},
    "ExtractionResponse": {"items": []},
    "NextStep": {"text": "Restart the client."},
    "Relations": {"relations": [{"number": 1, "relation": "replaces"}]},
    "Review": {"findings": []},
    "Summary": {"notes": []},
}
EXPECTED_REQUESTS = {
    "slack": ["chat.postMessage", "chat.update", "conversations.members", "conversations.history"],
    "feishu": ["/reply", "PATCH /open-apis/im/v1/messages/", "/members", "GET /open-apis/im/v1/messages?"],
}


class Echo(BaseModel):
    text: str


class TransactionObserver:
    """Compares socket writes with the pool's checkouts, without using any of the product's guards.

    A thread of a `ThreadPoolExecutor` counts as the thread that submitted its work.
    """

    def __init__(self, ignored_ports):
        self.requests, self.violations = [], []
        self._ignored_ports = ignored_ports
        self._connection_owners = {}
        self._local = threading.local()

    def get_owner(self):
        return getattr(self._local, "submitter", None) or threading.current_thread()

    def record_checkout(self, _connection, connection_record, _proxy):
        self._connection_owners[connection_record] = self.get_owner()

    def record_checkin(self, _connection, connection_record):
        self._connection_owners.pop(connection_record, None)

    def wrap_send(self, send):
        def observe_send(connection, data, *arguments):
            if connection.family == socket.AF_INET and connection.getpeername()[1] not in self._ignored_ports:
                request_line = bytes(data[:200]).partition(b"\r\n")[0].decode(errors="replace")
                self.requests.append(request_line)
                if self.get_owner() in list(self._connection_owners.values()):
                    self.violations.append(request_line)
            return send(connection, data, *arguments)

        return observe_send

    def wrap_submit(self, submit):
        def submit_with_owner(pool, function, /, *arguments, **options):
            submitter = self.get_owner()

            def run_function():
                self._local.submitter = submitter
                return function(*arguments, **options)

            return submit(pool, run_function)

        return submit_with_owner


@pytest.fixture
def observer(stack, monkeypatch):
    observer = TransactionObserver(
        {urlsplit(stack.get(name, "")).port for name in ("REDIS_URL", "CHROMA_URL")}
    )
    for name in ("send", "sendall"):
        monkeypatch.setattr(socket.socket, name, observer.wrap_send(getattr(socket.socket, name)))
    monkeypatch.setattr(ThreadPoolExecutor, "submit", observer.wrap_submit(ThreadPoolExecutor.submit))
    listeners = {"checkout": observer.record_checkout, "checkin": observer.record_checkin}
    for name, listener in listeners.items():
        event.listen(Pool, name, listener)
    yield observer
    for name, listener in listeners.items():
        event.remove(Pool, name, listener)


def delete_without_event(team, turn):
    if team.platform == "slack":
        del team.slack.channels[team.get_channel_id("dev")].messages[turn.id]
    else:
        team.feishu.messages[turn.id].deleted = True


def get_project_id(session):
    return directory.find_channel(session, "terminal", "dev").project_id


def list_llm_skills(team):
    with team.services.database.begin_transaction() as session:
        return list(session.scalars(select(LLMCall.skill)))


@pytest.mark.both_stacks
@pytest.mark.parametrize("platform", ["slack", "feishu"])
@pytest.mark.settings(TUSKMATE_READER_MODEL="off", TUSKMATE_EMBEDDING_MODEL="remote")
def test_no_transaction_is_open_during_any_remote_call(observer, installation, platform, fake_llm):
    github_host = installation.cleanup.enter_context(serve_fake_github(DIFF))
    installation.variables |= {
        "TUSKMATE_EMBEDDING_URL": fake_llm.url,
        "TUSKMATE_GITHUB_HOSTS": f"http://{github_host}",
    }
    for schema_name, response in RESPONSES.items():
        fake_llm.set_response(schema_name, response)
    (team,) = installation.start(platform)
    team.set_channel("dev", members=["lead", "mia", "sam"])  # member sync and backfill
    sent_at = get_utc_now() - timedelta(days=40)
    deleted_turn = team.send_message("mia", "the staging database port is 6543", at=sent_at)
    team.send_message("mia", "We decided that the staging database port is 7001", at=sent_at)
    installation.stop()
    delete_without_event(team, deleted_turn)
    installation.restart_bot()

    answer = team.mention_bot("sam", "what is the staging database port?")
    assert "7001" in answer.text and "6543" not in answer.text  # only a lookup can find that deletion
    team.send_message("lead", "/save We deploy on Tuesdays")
    team.click_button("lead", team.send_message("lead", "/save We deploy on Fridays").get_button("replace"))
    team.send_message("mia", "The staging cluster was rebuilt this morning")
    team.send_message("mia", "/summarize")
    team.mention_bot("sam", "the VPN keeps dropping")
    team.mention_bot("sam", f"review http://{github_host}/acme/open/pull/7")
    team.send_direct_message("mia", "when do we deploy?")
    with team.services.database.begin_transaction() as session:
        for task in PERIODIC_TASKS:
            job_queue.enqueue_job(session, task.payload_type())
    team.wait_until_idle()

    assert observer.violations == []
    schema_names = [call.schema_name for call in fake_llm.calls]
    assert RESPONSES.keys() <= set(schema_names)
    assert schema_names.count("Review") > 1  # from parallel threads
    requests = "\n".join(observer.requests)
    expected_requests = ["/chat/completions", "/embeddings", "/pulls/7", *EXPECTED_REQUESTS[platform]]
    assert [request for request in expected_requests if request not in requests] == []


def test_observer_reports_unguarded_call_from_pool_thread(observer, team, fake_llm):
    fake_llm.set_response("Echo", {"text": "hello"})
    with team.services.database.begin_transaction() as session, ThreadPoolExecutor() as pool:
        session.scalar(select(LLMCall.id))
        pool.submit(team.services.llm.request_completion, "Echo.", {}, Echo, on_usage=max).result()
    assert "POST /v1/chat/completions HTTP/1.1" in observer.violations


@pytest.mark.both_stacks
def test_platform_call_after_uncommitted_write_is_rejected(team):
    with team.services.database.session_factory() as session:
        bot = bind_bot(team.installation.worker.executor.bot, session)
        directory.get_or_create_project(session, "shop")
        with pytest.raises(RuntimeError, match="uncommitted writes"):
            bot.platforms["terminal"].list_channels()


@pytest.mark.both_stacks
def test_usage_of_parallel_calls_survives_rollback(team, fake_llm):
    team.send_message("mia", "hello")
    barrier = threading.Barrier(3, timeout=60)
    fake_llm.set_response("Echo", lambda _: {"text": str(barrier.wait())})
    with team.services.database.session_factory() as session, ThreadPoolExecutor() as pool:
        llm = bind_services(team.services, session).get_llm(get_project_id(session), "echo")
        assert all(pool.map(lambda _: llm.request_completion("Echo.", {}, Echo), range(3)))
        session.rollback()
    assert list_llm_skills(team) == ["echo"] * 3


@pytest.mark.settings(TUSKMATE_DAILY_TOKENS="100")
def test_budget_counts_usage_that_concurrent_call_keeps_unsaved(team, fake_llm):
    team.send_message("mia", "hello")
    fake_llm.set_response("Echo", {"text": "hello"})
    with team.services.database.session_factory() as session:
        services = bind_services(team.services, session)
        llm = services.get_llm(get_project_id(session), "echo")
        with services.call_context.guard_call():
            assert llm.request_completion("Echo.", {}, Echo)
            assert llm.request_completion("Echo.", {}, Echo) is None
    assert (llm.failure, list_llm_skills(team)) == ("over_budget", ["echo"])


@pytest.mark.parametrize("platform", ["slack"], indirect=True)
def test_lazy_platform_iterator_ends_transaction_before_its_request(observer, team):
    turn = team.send_message("mia", "hello")
    with team.services.database.session_factory() as session:
        slack = bind_bot(team.installation.worker.executor.bot, session).platforms["slack"]
        refs = [MessageRef(turn.id, None, get_utc_now(), True)]
        results = slack.look_up_messages(team.get_channel_id("dev"), refs)
        session.scalar(select(LLMCall.id))
        assert [message.id for result in results for message in result.events] == [turn.id]
    assert observer.violations == []
