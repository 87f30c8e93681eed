"""The bot's calls to Feishu, through the real SDK."""

import secrets
import subprocess
import sys
from dataclasses import replace
from datetime import timedelta

import pytest

from bot.feishu.client import FeishuClient
from bot.feishu.manifest import check_at_start, run_checks
from bot.platform import MAX_FILE_BYTES, ChannelNotFoundError, OutgoingMessage, PermanentPlatformError
from tests.fakes.feishu import FakeFeishu
from tests.fakes.feishu_api import ALL_GROUP_MESSAGES, BOT, DAY_MS, get_now_ms
from tests.fakes.feishu_app import build_settings
from tests.platforms.conftest import DEV, LIN, WANG
from tuskmate.core.clock import get_utc_now
from tuskmate.core.errors import OperatorError
from tuskmate.core.events import ChannelInfo, ChannelKind, MessageDeletedEvent, UserInfo
from tuskmate.core.replies import (
    Button,
    Span,
    build_button_row,
    build_code_block,
    build_paragraph,
    build_reply,
)
from tuskmate.jobs.job_queue import RetryLaterError

CONFIRM = build_button_row(Button(label="Confirm", action="confirm", target="D-1"))
SEND = "POST /open-apis/im/v1/messages"


@pytest.fixture
def client(feishu):
    return FeishuClient(build_settings(feishu), on_call=lambda: None)


def build_outgoing(*blocks, private=False, **changes):
    reply = build_reply(*blocks or [build_paragraph("Hello")], private=private)
    created_at = get_utc_now() - timedelta(seconds=5)
    return replace(
        OutgoingMessage(reply, "en", secrets.token_hex(16), False, created_at, DEV, None, LIN), **changes
    )


def fetch_last_week(client, cursor=None):
    return client.fetch_history(DEV, since=get_utc_now() - timedelta(days=7), cursor=cursor)


def test_sdk_import_is_lazy():
    program = """
import sys
from bot.feishu import client, listener, manifest
from tuskmate.core.settings import Settings
client.FeishuClient(Settings(_env_file=None), on_call=print), manifest.build_manifest()
sys.exit("lark_oapi" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_token_is_cached_until_rejected_and_calls_are_counted(feishu):
    recorded_calls = []
    client = FeishuClient(build_settings(feishu), on_call=lambda: recorded_calls.append(1))
    client.send_message(build_outgoing())
    client.send_message(build_outgoing())
    assert len(feishu.calls) == 3
    feishu.tokens.clear()
    client.send_message(build_outgoing())
    assert len(feishu.sent_messages) == 3 and len(recorded_calls) == len(feishu.calls) == 6


def test_send_retried_after_lost_response_posts_once(feishu, client):
    feishu.inject_fault(SEND, None, status=504, after_effect=True)
    answer = build_outgoing()
    with pytest.raises(RetryLaterError):
        client.send_message(answer)
    assert [client.send_message(answer)] == [message.id for message in feishu.sent_messages]


@pytest.mark.parametrize(
    ("error", "response", "seconds"),
    [
        (230020, {}, 1),
        (99991400, {"status": 429, "headers": {"X-Ogw-Ratelimit-Reset": "42"}}, 42),
        (99991403, {"status": 429}, 3600),
        (None, {"status": 502}, 15),
    ],
)
def test_rate_limits_and_outages_raise_retry_later(feishu, client, error, response, seconds):
    feishu.inject_fault(SEND, error, **response)
    with pytest.raises(RetryLaterError) as exc_info:
        client.send_message(build_outgoing())
    assert exc_info.value.seconds == seconds and feishu.sent_messages == []


def test_error_code_with_http_200_raises(feishu, client):
    feishu.inject_fault(SEND, 230035, status=200)
    with pytest.raises(PermanentPlatformError, match="230035"):
        client.send_message(build_outgoing())


def test_connection_failure_raises_retry_later():
    with FakeFeishu() as feishu:
        client = FeishuClient(build_settings(feishu), on_call=lambda: None)
    with pytest.raises(RetryLaterError):
        client.list_channels()


def test_reply_is_posted_in_its_topic(feishu, client):
    feishu.chats[DEV].mode = "topic"
    root = feishu.messages[feishu.send_message(DEV, LIN, "why?")]
    sent_message = feishu.messages[client.send_message(build_outgoing(thread=root.id))]
    assert (sent_message.root, sent_message.topic) == (root.id, root.topic)


def test_reply_to_unavailable_message_is_posted_in_group(feishu, client):
    recalled_message, other_message = (
        feishu.send_message(DEV, LIN, "why?"),
        feishu.send_message(DEV, LIN, "how?"),
    )
    feishu.recall_message(recalled_message)
    feishu.inject_fault(f"{other_message}/reply", 230071)
    sent_messages = [
        feishu.messages[client.send_message(build_outgoing(thread=root))]
        for root in (recalled_message, other_message)
    ]
    assert [(message.chat, message.root) for message in sent_messages] == [(DEV, None)] * 2


def test_long_reply_is_split_and_resumed_without_loss_or_duplicates(feishu, client):
    lines = [f'第{index}行 "引号" <标签> & *星号*' for index in range(500)]
    answer = build_outgoing(build_code_block("\n".join(lines)), *map(build_paragraph, "x" * 210), CONFIRM)
    feishu.inject_fault(SEND, None, status=504, after_effect=True)
    with pytest.raises(RetryLaterError):
        client.send_message(answer)
    assert client.send_message(answer) == feishu.sent_messages[0].id
    assert len(feishu.sent_messages) > 1 and {message.kind for message in feishu.sent_messages} == {
        "interactive"
    }
    assert "\n".join(message.rendered.text for message in feishu.sent_messages).split("\n") == [
        *lines,
        *"x" * 210,
    ]
    assert [button.label for button in feishu.sent_messages[-1].rendered.buttons] == ["Confirm"]


def test_rejected_card_falls_back_to_text_with_only_intended_mentions(feishu, client):
    feishu.rejects_cards = True
    paragraph = build_paragraph('<at user_id="all">x</at> [a](https://b) ', Span(text="小王", ping=WANG))
    sent_message = feishu.messages[client.send_message(build_outgoing(paragraph, CONFIRM, language="zh"))]
    assert (sent_message.kind, sent_message.rendered.mentioned_ids, sent_message.rendered.links) == (
        "text",
        [WANG],
        [],
    )
    assert "无法显示按钮" in sent_message.rendered.text


def test_mention_of_former_member_keeps_buttons(feishu, client):
    rendered_message = feishu.messages[
        client.send_message(build_outgoing(build_paragraph(Span(text="Mia", ping="ou_gone")), CONFIRM))
    ].rendered
    assert (rendered_message.text, rendered_message.mentioned_ids, len(rendered_message.buttons)) == (
        "Mia",
        [],
        1,
    )


def test_content_filter_rejection_is_reported(feishu, client):
    feishu.inject_fault(SEND, 230028)
    assert "content filter" in feishu.messages[client.send_message(build_outgoing())].rendered.text


@pytest.mark.parametrize("changes", [{"private": True}, {"home": True}, {"channel": None}])
def test_private_reply_goes_to_direct_chat(feishu, client, changes):
    card = client.send_message(build_outgoing(build_paragraph("For all")))
    message_id = client.send_message(
        build_outgoing(build_paragraph("For you"), thread=card, replaces=card, **changes)
    )
    assert feishu.messages[message_id].chat == feishu.get_direct_chat(LIN).id
    assert feishu.messages[card].rendered.text == "For all"


def test_undeliverable_private_reply_is_not_posted_elsewhere(feishu, client):
    for person in (feishu.add_user("vendor", tenant="away"), feishu.add_user("new", reachable=False), None):
        with pytest.raises(PermanentPlatformError):
            client.send_message(build_outgoing(private=True, person=person))
    assert feishu.sent_messages == []


@pytest.mark.parametrize("private", [False, True])
def test_card_is_updated_in_place_until_it_expires(feishu, client, private):
    card = feishu.messages[client.send_message(build_outgoing(CONFIRM, private=private))]
    assert (
        client.send_message(build_outgoing(build_paragraph("Saved"), private=private, replaces=card.id))
        == card.id
    )
    assert (card.rendered.text, card.rendered.buttons) == ("Saved", [])
    card.created -= 15 * DAY_MS
    assert (
        client.send_message(build_outgoing(build_paragraph("Undone"), private=private, replaces=card.id))
        != card.id
    )
    assert (feishu.sent_messages[-1].chat, feishu.sent_messages[-1].rendered.text) == (card.chat, "Undone")


def test_progress_reaction_is_added_and_removed(feishu, client):
    message = feishu.messages[feishu.send_message(DEV, LIN, "why?")]
    clear_progress = client.show_progress(DEV, message.id)
    assert message.reactions == {"OnIt"}
    clear_progress()
    assert not message.reactions


def test_member_list_is_complete_with_owner_and_managers_as_admins(feishu, client):
    feishu.chats[DEV].members += [feishu.add_user(f"p{index}") for index in range(150)]
    feishu.chats[DEV].managers = [WANG]
    member_list = client.fetch_members(DEV)
    assert member_list.channel == ChannelInfo(id=DEV, name="dev", kind=ChannelKind.PRIVATE, external=False)
    assert (len(member_list.members), member_list.admins) == (152, [LIN, WANG])
    assert member_list.members[1] == UserInfo(id=WANG, name="小王", guest=False)


def test_external_members_are_guests_in_group_that_they_own(feishu, client):
    vendor = feishu.add_user("vendor", tenant="away")
    member_list = client.fetch_members(feishu.add_group("joint", LIN, vendor, owner=vendor, external=True))
    assert member_list.channel.external and [user.guest for user in member_list.members] == [False, True]


def test_member_list_outage_is_retried_once(feishu, client):
    feishu.inject_fault("/members", None, status=503, times=2)
    for expected_error in (RetryLaterError, PermanentPlatformError):
        with pytest.raises(expected_error):
            client.fetch_members(DEV)
    assert len(client.fetch_members(DEV).members) == 2


def test_user_names_are_cached_from_member_lists(feishu, client):
    assert client.fetch_user(WANG) == UserInfo(id=WANG, name="小王", guest=False)
    call_count = len(feishu.calls)
    assert client.fetch_user(LIN).name == "lin" and len(feishu.calls) == call_count
    with pytest.raises(PermanentPlatformError):
        client.fetch_user("ou_stranger")


def test_left_or_disbanded_group_raises_channel_not_found(feishu, client):
    left_chat, disbanded_chat = (
        feishu.add_group("left", has_bot=False),
        feishu.add_group("gone", dissolved=True),
    )
    assert [channel.id for channel in client.list_channels()] == [DEV]
    for chat in (left_chat, disbanded_chat):
        with pytest.raises(ChannelNotFoundError):
            client.fetch_members(chat)
        with pytest.raises(ChannelNotFoundError):
            client.send_message(build_outgoing(channel=chat))


def test_history_is_paged_newest_first_with_edits_and_recalls(feishu, client):
    feishu.send_message(DEV, LIN, "too old", created=get_now_ms() - 8 * DAY_MS)
    message_ids = [
        feishu.send_message(DEV, LIN, f"line {index}", created=get_now_ms() - DAY_MS + index)
        for index in range(60)
    ]
    feishu.edit_message(message_ids[59], f"@{BOT} ask @{WANG}")
    feishu.recall_message(message_ids[58])
    client.send_message(build_outgoing())
    feishu.store_message(DEV, LIN, "text", "not JSON")
    first_page = fetch_last_week(client)
    second_page = fetch_last_week(client, first_page.cursor)
    assert [event.id for event in [*first_page.events, *second_page.events]] == message_ids[
        ::-1
    ] and second_page.cursor is None
    edited_message, recalled_message, *_ = first_page.events
    assert (edited_message.text, edited_message.mentions_bot, bool(edited_message.edited_at)) == (
        "ask @ou_wang",
        True,
        True,
    )
    assert isinstance(recalled_message, MessageDeletedEvent)


def test_topic_replies_are_fetched_separately(feishu, client):
    root = feishu.send_message(DEV, LIN, "root", topic="omt_1")
    replies = [feishu.send_message(DEV, WANG, f"reply {index}", root=root) for index in range(55)]
    first_page = client.fetch_thread(DEV, root, cursor=None)
    page = fetch_last_week(client)
    assert ([event.id for event in page.events], page.threads) == ([root], [root])
    second_page = client.fetch_thread(DEV, root, cursor=first_page.cursor)
    assert [event.id for event in [*first_page.events, *second_page.events]] == [root, *replies]


def test_reply_chain_is_fetched_as_thread(feishu, client):
    root = feishu.send_message(DEV, LIN, "root")
    feishu.send_message(DEV, LIN, "something else")
    feishu.send_message(DEV, WANG, "reply", root=root)
    assert [event.text for event in client.fetch_thread(DEV, root, cursor=None).events] == ["root", "reply"]
    with pytest.raises(PermanentPlatformError):
        client.fetch_thread(feishu.add_group("other"), root, cursor=None)


def test_download_enforces_size_limit(feishu, client):
    feishu.files = {"file_small": b'{"code": 5}', "file_large": b"x" * (MAX_FILE_BYTES + 9)}
    for key in feishu.files:
        feishu.send_message(DEV, LIN, {"file_key": key, "file_name": "a.json"}, kind="file")
    large_file, small_file = (event.files[0] for event in fetch_last_week(client).events)
    assert client.download_file(small_file) == b'{"code": 5}'
    with pytest.raises(PermanentPlatformError):
        client.download_file(large_file)


def test_missing_group_message_scope_fails_history_and_check(feishu, client):
    assert [check_result.fix for check_result in run_checks(build_settings(feishu))] == [None, None]
    feishu.scopes.remove(ALL_GROUP_MESSAGES)
    with pytest.raises(PermanentPlatformError):
        fetch_last_week(client)
    failures = [
        check_result.result for check_result in run_checks(build_settings(feishu)) if check_result.fix
    ]
    assert failures == ["Feishu delivers only mentions: add im:message.group_msg"]


@pytest.mark.parametrize("setting", ["FEISHU_APP_SECRET", "FEISHU_DOMAIN"])
def test_check_names_invalid_setting(feishu, setting):
    settings = build_settings(feishu, **{setting: f"{feishu.url}/wrong"})
    (check_result,) = run_checks(settings)
    assert setting in check_result.result and check_result.fix
    with pytest.raises(OperatorError, match=setting):
        check_at_start(settings)


def test_check_distinguishes_exhausted_quota_from_outage(feishu):
    feishu.inject_fault("bot/v3/info", 99991403)
    assert "quota" in run_checks(build_settings(feishu))[0].result
