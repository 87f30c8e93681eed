from dataclasses import replace
from datetime import timedelta
from xml.sax.saxutils import unescape

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bot import splitting
from bot.platform import MAX_FILE_BYTES, ChannelNotFoundError, OutgoingMessage, PermanentPlatformError
from bot.slack.client import SlackClient
from bot.slack.manifest import build_manifest, run_checks
from tests.fakes.slack import FakeSlack
from tests.fakes.slack_api import BOT, WORKSPACE
from tests.fakes.slack_blocks import find_nodes, iterate_nodes, render_text
from tuskmate.core.clock import get_utc_now
from tuskmate.core.events import ChannelKind, File
from tuskmate.core.replies import (
    Button,
    Source,
    Span,
    build_bullet,
    build_button_row,
    build_code_block,
    build_heading,
    build_note,
    build_paragraph,
    build_quote,
    build_reply,
)
from tuskmate.core.settings import Settings
from tuskmate.jobs.job_queue import RetryLaterError

LONG_BLOCKS = [build_bullet(f"第 {index} 条：" + "周二发布，周五不发。" * 8) for index in range(90)]


@pytest.fixture
def slack():
    with FakeSlack(build_manifest(Settings())) as fake:
        fake.add_user("U1", "mia")
        fake.add_channel("C1", "dev", members=["U1", BOT], creator="U1")
        yield fake


@pytest.fixture
def client(slack):
    return SlackClient(Settings(**slack.get_environment()), on_call=lambda: None)


def build_outgoing(*blocks, private=False, **changes):
    destination = {"channel": "C1", "thread": None, "person": "U1"} | changes
    return OutgoingMessage(
        build_reply(*blocks, private=private), "en", "uuid", False, get_utc_now(), **destination
    )


def test_markup_characters_are_rendered_literally(slack, client):
    raw_text = "<!channel> <@U1> *bold* <https://a.io|x> &amp; :tada: ```"
    client.send_message(
        build_outgoing(
            *(
                build_block(raw_text)
                for build_block in (
                    build_paragraph,
                    build_heading,
                    build_bullet,
                    build_quote,
                    build_code_block,
                    build_note,
                )
            )
        )
    )
    (post,) = slack.sent_messages
    assert render_text(post["blocks"]).count(raw_text) == 6
    assert not {node.get("type") for node in iterate_nodes(post["blocks"])} & {
        "mrkdwn",
        "user",
        "link",
        "broadcast",
    }
    assert "<" not in post["text"] and unescape(post["text"]).count(raw_text) == 6
    assert (post["unfurl_links"], post["unfurl_media"]) == (False, False)


def test_links_and_mentions_use_only_slack_ids(slack, client):
    def build_citation(**overrides):
        return Span(
            text="1", source=Source(**{"platform": "slack", "channel": "C1", "message": "17.02"} | overrides)
        )

    linked_spans = [build_citation(), build_citation(thread="17.01"), build_citation(message="1334.7384.f0")]
    unlinked_spans = [build_citation(platform="feishu"), build_citation(channel="folder:old")]
    client.send_message(
        build_outgoing(
            build_note(
                *linked_spans, *unlinked_spans, Span(text="mia", ping="U1"), Span(text="li", ping="ou_1")
            )
        )
    )
    blocks = slack.sent_messages[0]["blocks"]
    assert [link["url"].removeprefix(f"{WORKSPACE}archives/") for link in find_nodes(blocks, "link")] == [
        "C1/p1702",
        "C1/p1702?thread_ts=17.01&cid=C1",
        "C1",
    ]
    assert find_nodes(blocks, "user") == [{"type": "user", "user_id": "U1"}]


def test_long_reply_is_delivered_completely(slack, client):
    row = build_button_row(*(Button(label="确认" * 50, action="confirm", target="D-1") for _ in range(30)))
    first_result = client.send_message(
        build_outgoing(*LONG_BLOCKS, build_code_block("x = '中文'\n" * 2000), *[build_note("n")] * 120, row)
    )
    blocks = [block for post in slack.sent_messages for block in post["blocks"]]
    assert first_result == slack.sent_messages[0]["ts"]
    fallback_text = "".join(post["text"] for post in slack.sent_messages)
    assert all(block.text in render_text(blocks) and block.text in fallback_text for block in LONG_BLOCKS)
    assert (render_text(blocks).count("x = '中文'\n"), len(find_nodes(blocks, "button"))) == (2000, 30)


@settings(derandomize=True, max_examples=60)
@given(st.lists(st.lists(st.text("ab 中\n。", max_size=30), max_size=3), max_size=5), st.integers(3, 40))
def test_split_parts_respect_limits_and_preserve_text(texts, limit):
    def get_size(block):
        return len(block.text.encode())

    parts = splitting.split_blocks(
        [build_paragraph(*spans) for spans in texts], size=get_size, limit=limit, max_blocks=2
    )
    assert all(len(part) <= 2 and sum(map(get_size, part)) <= limit for part in parts)
    assert "".join(block.text for part in parts for block in part) == "".join(map("".join, texts))


def test_truncated_home_view_shows_notice(slack, client):
    client.send_message(build_outgoing(*[build_paragraph("a task")] * 150, channel=None, home=True))
    assert "more than this page can hold" in render_text(slack.homes["U1"]["blocks"])


@pytest.mark.parametrize("destination", ["channel", "thread", "direct"])
def test_no_part_is_posted_twice_after_lost_response(slack, client, destination):
    root = slack.store_message("C1", "U1", "question")["ts"]
    post = build_outgoing(
        *LONG_BLOCKS, **{"channel": {}, "thread": {"thread": root}, "direct": {"channel": None}}[destination]
    )
    slack.page_size = 1
    slack.inject_fault("chat.postMessage", None, "drop")
    with pytest.raises(RetryLaterError):
        client.send_message(post)
    assert client.send_message(replace(post, maybe_sent=True)) == slack.sent_messages[0]["ts"]
    assert "\n".join(render_text(part["blocks"]) for part in slack.sent_messages) == post.reply.text


@pytest.mark.parametrize(("fault", "seconds"), [("limit", 1), ("down", 5)])
def test_rate_limits_and_outages_raise_retry_later(slack, client, fault, seconds):
    slack.inject_fault("chat.postMessage", fault)
    with pytest.raises(RetryLaterError) as exc_info:
        client.send_message(build_outgoing(build_paragraph("hi")))
    assert (exc_info.value.seconds, slack.sent_messages) == (seconds, [])


def test_reply_survives_rejected_blocks_deleted_card_and_unreadable_history(slack, client):
    slack.rejects_rich_text, slack.error_statuses = True, {"conversations.history": 404}
    row = build_button_row(Button(label="Confirm", action="confirm", target="D-1"))
    client.send_message(
        replace(build_outgoing(build_paragraph("Saved"), row, replaces="17.01"), maybe_sent=True)
    )
    (post,) = slack.sent_messages
    assert (render_text(post["blocks"]), len(find_nodes(post["blocks"], "button"))) == ("Saved", 1)


def test_member_list_outage_is_retried_once(slack, client):
    slack.inject_fault("conversations.members", "down", "limit", "down")
    for expected_error in (RetryLaterError, RetryLaterError, PermanentPlatformError):
        with pytest.raises(expected_error):
            client.fetch_members("C1")
    assert len(client.fetch_members("C1").members) == 1


def test_ephemeral_reply_is_threaded_only_if_thread_has_replies(slack, client):
    root = slack.store_message("C1", "U1", "question")["ts"]
    client.send_message(build_outgoing(build_paragraph("one"), private=True, thread=root))
    slack.store_message("C1", "U1", "more", thread_ts=root)
    client.send_message(build_outgoing(build_paragraph("two"), private=True, thread=root))
    assert [(post["only_to"], post.get("thread_ts")) for post in slack.sent_messages] == [
        ("U1", None),
        ("U1", root),
    ]


def test_progress_reaction_is_added_and_removed(slack, client):
    clear_progress = client.show_progress("C1", slack.store_message("C1", "U1", "question")["ts"])
    assert len(slack.reactions) == 1
    clear_progress()
    assert not slack.reactions


def test_large_member_list_takes_few_calls(slack, client):
    for index in range(1500):
        slack.add_user(f"UX{index}", f"p{index}", is_restricted=index == 7)
    slack.add_channel("C2", "all", type="group", members=list(slack.users), creator="U1")
    member_list = client.fetch_members("C2")
    assert (len(member_list.members), member_list.admins, member_list.channel.kind) == (
        1501,
        ["U1"],
        ChannelKind.PRIVATE,
    )
    assert [user.id for user in member_list.members if user.guest is not False] == ["UX7"]
    assert slack.calls.total() == 6
    assert [channel_info.name for channel_info in client.list_channels()] == ["dev", "all"]
    slack.channels["C2"].members.remove(BOT)
    with pytest.raises(ChannelNotFoundError):
        client.fetch_members("C2")


def test_history_is_paged_and_finds_new_replies_to_old_roots(slack, client):
    since = get_utc_now() - timedelta(days=1)
    old_root_ts = slack.store_message("C1", "U1", "old root", at=since.timestamp() - 86_400)["ts"]
    slack.store_message("C1", "U1", "new reply", thread_ts=old_root_ts)
    slack.store_message("C1", "U1", "new")
    slack.page_size = 1
    first_result = client.fetch_history("C1", since=since, cursor=None)
    second_page = client.fetch_history("C1", since=since, cursor=first_result.cursor)
    assert [event.text for event in [*first_result.events, *second_page.events]] == ["new"]
    assert (second_page.threads, second_page.cursor) == ([old_root_ts], None)
    last_page = client.fetch_thread(
        "C1", old_root_ts, cursor=client.fetch_thread("C1", old_root_ts, cursor=None).cursor
    )
    assert [(event.text, event.thread) for event in last_page.events] == [("new reply", old_root_ts)]


def test_download_returns_file_or_raises(slack, client):
    def download_content(content, **fields):
        return client.download_file(File(name="a", handle=slack.add_file("a", content, **fields)["id"]))

    assert download_content(b"diff") == b"diff"
    with pytest.raises(PermanentPlatformError, match="too_large"):
        download_content(b"x" * (MAX_FILE_BYTES + 1))
    with pytest.raises(PermanentPlatformError, match="sign_in_page"):
        download_content(b"", url_private_download=f"{slack.url}/files/none")
    with (
        FakeSlack(slack.manifest) as other_server,
        pytest.raises(PermanentPlatformError, match="not_in_slack"),
    ):
        download_content(b"", url_private_download=f"{other_server.url}/files/F0")


def test_check_names_each_failure_with_its_fix(slack):
    def get_failures(**changes):
        return {
            check_result.result: check_result.fix
            for check_result in run_checks(Settings(**slack.get_environment() | changes))
            if check_result.fix
        }

    assert get_failures() == {}
    assert "SLACK_BOT_TOKEN" in get_failures(SLACK_BOT_TOKEN="xoxb-wrong")["refused (invalid_auth)"]
    assert "connections:write" in get_failures(SLACK_APP_TOKEN="xapp-wrong")["refused (invalid_auth)"]
    slack.scopes -= {"groups:history"}
    assert "reinstall" in get_failures()["missing groups:history"]


def test_http_manifest_uses_events_endpoint_for_all_urls():
    app = build_manifest(Settings(save_command="/Keep"), "https://bot.example.com/")
    urls = [node[key] for node in iterate_nodes(app) for key in ("url", "request_url") if key in node]
    assert urls == ["https://bot.example.com/slack/events"] * 4
    assert not app["settings"]["socket_mode_enabled"]
    assert app["features"]["slash_commands"][0]["command"] == "/keep"
