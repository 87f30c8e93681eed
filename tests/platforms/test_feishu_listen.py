"""Parsing and authentication of Feishu webhook events."""

import json
import time
from datetime import UTC, datetime, timedelta

import pytest

from bot.feishu.client import FeishuClient
from bot.feishu.listener import create_webhook
from bot.platform import MAX_REQUEST_BYTES, OutgoingMessage
from tests.fakes.feishu import build_envelope
from tests.fakes.feishu_api import BOT, get_now_ms
from tests.fakes.feishu_app import build_settings, connect_webhook
from tests.fakes.feishu_delivery import VERIFICATION_TOKEN, build_signed_request
from tests.platforms.conftest import DEV, LIN, WANG
from tuskmate.core import events
from tuskmate.core.clock import get_utc_now
from tuskmate.core.errors import OperatorError
from tuskmate.core.events import ChannelInfo, ChannelKind, UserInfo
from tuskmate.core.replies import Button, build_button_row, build_paragraph, build_reply

HOUR_MS = 3_600_000


class EventRecorder(list):
    is_failing = False

    def __call__(self, event):
        if self.is_failing:
            raise OSError("the database is down")
        self.append(event)


@pytest.fixture
def received_events(feishu):
    recorder = EventRecorder()
    with connect_webhook(feishu, create_webhook(build_settings(feishu), recorder)):
        assert isinstance(recorder.pop(), events.ConnectedEvent)
        yield recorder


def build_recall_event(**envelope_options):
    return build_envelope(
        "im.message.recalled_v1", {"message_id": "om_1", "chat_id": DEV}, **envelope_options
    )


def post_card(feishu, *buttons, channel=DEV):
    card = build_reply(build_paragraph("Save this?"), build_button_row(*buttons))
    outgoing = OutgoingMessage(card, "en", "uuid", False, get_utc_now(), channel, None, LIN)
    return feishu.messages[FeishuClient(build_settings(feishu), on_call=lambda: None).send_message(outgoing)]


def test_mention_is_parsed_to_plain_text(feishu, received_events):
    message = feishu.send_message(DEV, LIN, f"@{BOT} @{WANG} 下周三前发报告", created=1_799_650_000_123)
    assert received_events == [
        events.MessageEvent(
            platform="feishu",
            at=datetime(2027, 1, 11, 6, 46, 40, 123000, UTC),
            channel=ChannelInfo(id=DEV, kind=ChannelKind.PRIVATE),
            id=message,
            author=UserInfo(id=LIN, guest=False, bot=False),
            text="@ou_wang 下周三前发报告",
            mentions=(UserInfo(id=WANG, name="小王", guest=False),),
            mentions_bot=True,
        )
    ]


def test_tenth_mention_placeholder_is_distinct_from_first(feishu, received_events):
    text = " ".join(f"@{feishu.add_user(letter)}" for letter in "abcdefghijk")
    feishu.send_message(DEV, LIN, text)
    assert received_events[0].text == text


@pytest.mark.parametrize(
    ("raw_text", "expected_text"),
    [("@_all 发版了", "@所有人 发版了"), ("／保存 周二发版", "／保存 周二发版"), ("a < b & c", "a < b & c")],
)
def test_text_without_bot_mention_is_preserved(feishu, received_events, raw_text, expected_text):
    feishu.send_message(DEV, LIN, raw_text)
    assert (received_events[0].text, received_events[0].mentions_bot, received_events[0].mentions) == (
        expected_text,
        False,
        (),
    )


ROWS = [
    [
        {"tag": "at", "user_id": "@_user_1"},
        {"tag": "text", "text": "看下 "},
        {"tag": "at", "user_id": "@_user_2"},
    ],
    [
        {"tag": "text", "text": "JWT", "style": ["lineThrough"]},
        {"tag": "a", "text": "文档", "href": "https://d"},
    ],
    [{"tag": "at", "user_id": "@_all"}, {"tag": "img", "image_key": "img_1"}],
    [{"tag": "code_block", "language": "PYTHON", "text": "x = 1\n"}],
]


@pytest.mark.parametrize(
    "content",
    [
        {"title": "方案", "content": ROWS},
        {"zh_cn": {"title": "方案", "content": ROWS}},
        {"title": "方案", "content": [], "content_v2": ROWS},
    ],
)
def test_rich_text_post_is_parsed(feishu, received_events, content):
    feishu.send_message(DEV, LIN, content, kind="post", mentions=[BOT, WANG])
    (post,) = received_events
    assert post.text == "方案\n看下 @ou_wang\n~~JWT~~文档 (https://d)\n@所有人\n```\nx = 1\n```"
    assert post.mentions_bot and [user.id for user in post.mentions] == [WANG]
    assert [file.name for file in post.files] == ["image"]


def test_files_are_named_and_stickers_are_skipped(feishu, received_events):
    feishu.send_message(DEV, LIN, {"file_key": "file_1", "file_name": "login.diff"}, kind="file")
    feishu.send_message(DEV, LIN, {"image_key": "img_1"}, kind="image")
    feishu.send_message(DEV, LIN, {"file_key": "sticker_1"}, kind="sticker")
    assert [[file.name for file in post.files] for post in received_events] == [["login.diff"], ["image"]]


@pytest.mark.parametrize("mode", ["group", "topic"])
def test_replies_reference_thread_root(feishu, received_events, mode):
    feishu.chats[DEV].mode = mode
    root = feishu.send_message(DEV, LIN, "one")
    feishu.send_message(DEV, LIN, "three", root=feishu.send_message(DEV, WANG, "two", root=root))
    assert [post.thread for post in received_events] == [None, root, root]


def test_edits_and_recalls_are_parsed(feishu, received_events):
    message = feishu.send_message(DEV, LIN, "Tuesday")
    feishu.edit_message(message, "Wednesday")
    feishu.recall_message(message)
    original_message, edited_message, recalled_message = received_events
    assert (edited_message.id, edited_message.at, edited_message.text) == (
        message,
        original_message.at,
        "Wednesday",
    )
    assert original_message.edited_at is None and edited_message.edited_at > original_message.at
    assert isinstance(recalled_message, events.MessageDeletedEvent) and (
        recalled_message.channel,
        recalled_message.id,
    ) == (
        ChannelInfo(id=DEV),
        message,
    )


def test_direct_chats_and_external_users_are_detected(feishu, received_events):
    feishu.send_message(feishu.get_direct_chat(LIN).id, LIN, "hello")
    feishu.send_message(DEV, feishu.add_user("vendor", tenant="away"), "hello")
    direct_post, external_post = received_events
    assert direct_post.channel.kind == ChannelKind.DIRECT
    assert external_post.author.guest and external_post.channel.external


def test_group_lifecycle_events_are_parsed(feishu, received_events):
    feishu.add_bot(DEV, by=LIN)
    feishu.join_channel(DEV, feishu.add_user("mia"), feishu.add_user("vendor", tenant="away"))
    feishu.leave_channel(DEV, WANG)
    feishu.chats[DEV].external = True
    feishu.rename_chat(DEV, name="研发")
    feishu.remove_bot(DEV)
    feishu.disband_chat(DEV)
    kinds = [
        "BotJoinedEvent",
        "MemberJoinedEvent",
        "MemberJoinedEvent",
        "MemberLeftEvent",
        "ChannelEvent",
        "BotLeftEvent",
        "BotLeftEvent",
    ]
    assert [type(event).__name__ for event in received_events] == kinds
    assert received_events[0].inviter.id == LIN
    people = [(event.person.name, event.person.guest) for event in received_events[1:4]]
    assert people == [("mia", False), ("vendor", True), ("小王", False)]
    assert received_events[4].channel == ChannelInfo(
        id=DEV, name="研发", kind=ChannelKind.PRIVATE, external=True
    )


def test_home_event_is_emitted_once_per_day_across_restart(feishu, received_events):
    for person in (LIN, LIN, WANG):
        feishu.open_direct_chat(person)
    assert [(type(event), event.person.id) for event in received_events] == [
        (events.HomeOpenedEvent, user_id) for user_id in (LIN, WANG)
    ]
    feishu.store_message(
        feishu.get_direct_chat(LIN).id, BOT, "interactive", "{}", created=get_now_ms() - HOUR_MS
    )
    feishu.store_message(
        feishu.get_direct_chat(WANG).id, BOT, "interactive", "{}", created=get_now_ms() - 25 * HOUR_MS
    )
    events_after_restart = EventRecorder()
    original_transport = feishu.transport
    with connect_webhook(feishu, create_webhook(build_settings(feishu), events_after_restart)):
        feishu.open_direct_chat(LIN)
        feishu.open_direct_chat(WANG)
    feishu.transport = original_transport
    assert [event.person.id for event in events_after_restart[1:]] == [WANG]


def test_click_event_has_user_and_form_text(feishu, received_events):
    confirm = Button(label="Confirm", action="confirm", target="D-1")
    edit = Button(label="Edit", action="edit", target="D-1", asks="We use JWT")
    card = post_card(feishu, confirm, edit)
    plain_button, form = card.rendered.buttons
    assert form.input["default_value"] == "We use JWT"
    response = feishu.click_button(card.id, WANG, plain_button)
    feishu.click_button(card.id, LIN, form, text="We use Redis")
    assert set(response) == {"toast"} and response["toast"]["i18n"]["zh_cn"] == "收到"
    assert [
        (click.button, click.person.id, click.text, click.post, click.channel) for click in received_events
    ] == [
        (confirm.id, WANG, "", card.id, DEV),
        (edit.id, LIN, "We use Redis", card.id, DEV),
    ]
    assert abs(get_utc_now() - received_events[0].at) < timedelta(hours=1)


def test_click_that_fails_to_store_returns_error_toast(feishu, received_events):
    card = post_card(feishu, Button(label="Confirm", action="confirm", target="D-1"))
    received_events.is_failing = True
    assert feishu.click_button(card.id, LIN, card.rendered.buttons[0])["toast"]["type"] == "error"


def test_unsigned_challenge_requires_verification_token(feishu, received_events):
    challenge = {"type": "url_verification", "challenge": 'a"b', "token": VERIFICATION_TOKEN}
    assert feishu.transport.post_request({}, build_signed_request(challenge)[1]) == (
        200,
        {"challenge": 'a"b'},
    )
    assert (
        feishu.transport.post_request({}, build_signed_request(challenge | {"token": "other"})[1])[0] == 401
    )
    assert feishu.transport.post_request({}, json.dumps(challenge).encode())[0] == 401


def test_forged_and_stale_requests_are_rejected(feishu, received_events):
    headers, body = build_signed_request(build_recall_event())
    other_token = build_recall_event()
    other_token["header"]["token"] = "other"
    requests = [
        ({}, body),
        (headers | {"X-Lark-Signature": "0" * 64}, body),
        (headers | {"X-Lark-Request-Timestamp": str(int(time.time()) + 5)}, body),
        (headers, build_signed_request(build_recall_event())[1]),
        (headers, json.dumps(build_recall_event()).encode()),
        *(
            (headers, invalid_body)
            for invalid_body in (b"", b"[]", b"\xff", b'{"encrypt": 1}', b"[" * 100_000)
        ),
        build_signed_request(build_recall_event(), key="other"),
        build_signed_request(other_token),
        build_signed_request(build_recall_event(), signed_at=int(time.time()) - 9 * 3600),
        build_signed_request(build_recall_event(created=get_now_ms() - 9 * HOUR_MS), signed_at="no number"),
        build_signed_request(build_envelope("card.action.trigger", {}), signed_at=int(time.time()) - 3600),
    ]
    assert [feishu.transport.post_request(*request) for request in requests] == [(401, {})] * len(requests)
    assert received_events == []


def test_old_event_with_fresh_signature_keeps_timestamp(feishu, received_events):
    assert feishu.transport.deliver_payload(build_recall_event(created=946_684_800_000))[0] == 200
    assert received_events[0].at == datetime(2000, 1, 1, tzinfo=UTC)


def test_oversized_request_is_rejected_before_reading(feishu):
    statuses = []
    environ = {"REQUEST_METHOD": "POST", "CONTENT_LENGTH": str(MAX_REQUEST_BYTES + 1)}
    create_webhook(build_settings(feishu), EventRecorder())(
        environ, lambda status, _: statuses.append(status[:3])
    )
    assert statuses == ["413"]


def test_last_retry_is_accepted_and_replay_is_rejected(feishu, received_events):
    sent_at_ms = get_now_ms() - 7 * HOUR_MS - 315_000
    event = build_recall_event(created=sent_at_ms)
    request = build_signed_request(event, signed_at=sent_at_ms // 1000)
    received_events.is_failing = True
    assert feishu.transport.post_request(*request)[0] == 500
    received_events.is_failing = False
    assert feishu.transport.post_request(*request)[0] == 200
    assert feishu.transport.post_request(*request)[0] == 401
    assert feishu.transport.deliver_payload(event)[0] == 200  # Feishu may redeliver after a success
    assert len(received_events) == 1


def test_unknown_and_malformed_events_are_acknowledged(feishu, received_events):
    for kind in ("im.message.message_read_v1", "im.message.receive_v1"):
        assert feishu.transport.deliver_payload(build_envelope(kind, {"message": None})) == (200, {})
    assert received_events == []


def test_outage_at_startup_loses_no_mention(feishu):
    feishu.inject_fault("bot/v3/info", None, status=502, times=2)
    received_events = EventRecorder()
    with connect_webhook(feishu, create_webhook(build_settings(feishu), received_events)) as transport:
        feishu.send_message(DEV, LIN, f"@{BOT} hello")
        payload, status, _ = feishu.delivered[-1]
        assert (status, transport.deliver_payload(payload)[0]) == (500, 200)
    assert received_events[-1].mentions_bot


def test_invalid_credentials_fail_startup(feishu):
    with pytest.raises(OperatorError, match="FEISHU_APP_SECRET"):
        create_webhook(build_settings(feishu, FEISHU_APP_SECRET="wrong"), EventRecorder())
