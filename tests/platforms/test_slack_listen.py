import json
import threading
from contextlib import ExitStack

import pytest

from bot.slack import listener
from bot.slack.manifest import build_manifest
from bot.slack.renderer import Renderer
from tests.drivers.slack import start_slack_listener
from tests.fakes.slack import FakeSlack
from tests.fakes.slack_api import BOT
from tests.fakes.slack_blocks import find_nodes
from tests.servers import wait_until
from tuskmate.core import events
from tuskmate.core.errors import OperatorError
from tuskmate.core.replies import Button, build_button_row, build_reply
from tuskmate.core.settings import Settings

both_transports = pytest.mark.parametrize("transport", ["socket", "http"])


@pytest.fixture
def slack():
    with FakeSlack(build_manifest(Settings())) as fake:
        fake.add_channel("C1", "dev", members=["U1", BOT])
        yield fake


@pytest.fixture
def listener_factory(slack):
    with ExitStack() as cleanup:
        yield lambda transport, receive, **options: start_slack_listener(
            slack, Settings(**slack.get_environment(transport)), receive, cleanup, **options
        )


@both_transports
def test_event_is_acknowledged_only_after_commit(slack, listener_factory, transport):
    should_fail, stored_events = threading.Event(), []

    def receive_event(event):
        if should_fail.is_set():
            should_fail.clear()
            raise OSError("the disk is full")
        stored_events.append(event)

    listener_factory(transport, receive_event)
    slack.timeout_seconds = 0.5 if transport == "socket" else slack.timeout_seconds
    should_fail.set()
    assert not slack.send_command("C1", "U1", "/save lost")
    should_fail.set()
    assert slack.emit_message_event("C1", slack.store_message("C1", "U1", "retried"))
    assert {event.text for event in stored_events[1:]} == {"retried"}


def test_only_fresh_signed_requests_are_accepted(slack, listener_factory):
    received_events = []
    listener_factory("http", received_events.append)
    event = slack.store_message("C1", "U1", "hello") | {"channel": "C1"}
    body = json.dumps({"type": "event_callback", "event": event})
    assert (
        slack.send_signed_request(body, secret="guessed")[0]
        == slack.send_signed_request(body, age=600)[0]
        == 401
    )
    assert slack.send_signed_request("{not json", secret="guessed")[0] == 400
    assert [type(event) for event in received_events] == [events.ConnectedEvent]
    assert slack.send_signed_request(body)[0] == 200
    assert received_events[-1].text == "hello"
    assert "abc" in slack.send_signed_request(json.dumps({"type": "url_verification", "challenge": "abc"}))[1]


@both_transports
def test_input_button_opens_modal_and_listener_makes_no_other_call(slack, listener_factory, transport):
    received_events = []
    listener_factory(transport, received_events.append)
    slack.calls.clear()
    card = build_reply(
        build_button_row(Button(id="b1", label="修改", action="edit", target="D-1", asks="周二 <发布>"))
    )
    (button,) = find_nodes(Renderer("", "zh").render_messages(card, "uuid"), "button")
    assert slack.click_button("U1", button, {"channel": "C1", "ts": "17.01"})
    (dialog,) = slack.modals
    assert (dialog["submit"]["text"], dialog["blocks"][0]["element"]["initial_value"]) == (
        "保存",
        "周二 <发布>",
    )
    assert slack.submit_dialog("U1", "周三 <发布>")
    (click,) = received_events[1:]
    assert (click.button, click.text, click.channel, click.post) == ("b1", "周三 <发布>", "C1", "17.01")

    slack.send_message("C1", "U1", f"<@{BOT}> " + "很长" * 20_000)
    assert slack.send_command("C1", "U1", "/summarize 本周")
    for event_type in ("emoji_changed", "message"):
        assert slack.deliver_payload("events_api", {"type": "event_callback", "event": {"type": event_type}})
    assert [event.text for event in received_events[2:]] == ["很长" * 20_000] * 2 + ["/summarize 本周"]
    assert slack.calls == {"views.open": 1}


def test_refreshed_or_stalled_socket_is_reconnected(slack, listener_factory):
    received_events = []
    listener_factory("socket", received_events.append, ping_seconds=0.1)
    for inject_fault in (slack.refresh_socket, slack.stall_socket):
        received_events.clear()
        inject_fault()
        wait_until(lambda: received_events)
        assert isinstance(received_events[0], events.ConnectedEvent)
    slack.send_message("C1", "U1", "still there?")
    assert received_events[-1].text == "still there?"


@pytest.mark.parametrize("variable", ["SLACK_BOT_TOKEN", "SLACK_APP_TOKEN"])
def test_invalid_token_fails_startup_and_is_named(slack, variable):
    settings = Settings(**slack.get_environment() | {variable: "wrong"})
    with (
        pytest.raises(OperatorError, match=f"invalid_auth.*{variable}"),
        listener.open_socket(settings, print),
    ):
        pass
