from xml.sax.saxutils import escape

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bot.slack import markup, parser
from tuskmate.core import events
from tuskmate.core.events import ChannelInfo, ChannelKind, UserInfo

IDENTITY = parser.Identity(user="UBOT", bot="BBOT", team="T1", enterprise="E1")
MESSAGE = {"type": "message", "channel": "C1", "user": "U1", "ts": "1700000000.000100", "text": "hello"}


def parse_event(event, **envelope):
    return parser.parse_event({"event": event} | envelope, IDENTITY)


def parse_change(previous_fields, new_fields):
    change = {"subtype": "message_changed", "ts": "1700000099.000000"}
    return parse_event(
        MESSAGE | change | {"previous_message": MESSAGE | previous_fields, "message": MESSAGE | new_fields}
    )


@pytest.mark.parametrize(
    ("raw_text", "text"),
    [
        ("a &lt; b &amp;&amp; c &amp;lt;", "a < b && c &lt;"),
        ("<@UBOT>: ask <@U2|mia> in <#C2|dev> <!here>", "ask @U2 in #dev @here"),
        ("<!subteam^S1|@oncall> <!date^1^{date}|1 May>", "@oncall 1 May"),
        ("<https://a.io/?x=1&amp;y=2|the doc> <http://b.io|b.io>", "the doc (https://a.io/?x=1&y=2) b.io"),
        ("<https://files.slack.com/f.png?t=xoxe-12-ab>", "https://files.slack.com/f.png"),
        ("half \ud83d an emoji\x00", "half  an emoji"),
    ],
)
def test_markup_becomes_plain_text(raw_text, text):
    assert parse_event(MESSAGE | {"text": raw_text}).text == text


@settings(derandomize=True, max_examples=150)
@given(st.text(alphabet="<>&@!#|;amplt U1:中\n"))
def test_slack_escaping_round_trips(raw_text):
    assert markup.to_plain_text(escape(raw_text)) == raw_text.strip()
    assert markup.parse_mentions(escape(raw_text)) == ()


def test_reply_has_thread_channel_and_mentions():
    fields = {"text": "<@UBOT> is <@U2> on it?", "thread_ts": "1699999999.000001", "channel_type": "group"}
    post = parse_event(MESSAGE | fields, is_ext_shared_channel=True)
    assert (post.thread, post.mentions, post.mentions_bot) == (
        "1699999999.000001",
        (UserInfo(id="U2"),),
        True,
    )
    assert post.channel == ChannelInfo(id="C1", kind=ChannelKind.PRIVATE, external=True)
    assert parse_event(MESSAGE | {"thread_ts": MESSAGE["ts"]}).thread is None


def test_app_message_text_includes_blocks_and_attachments():
    quote_block = {"type": "rich_text_quote", "elements": [{"type": "text", "text": "a < b"}]}
    blocks = [
        {"type": "section", "text": {"type": "mrkdwn", "text": "Deploy failed"}},
        {"type": "rich_text", "elements": [quote_block]},
        {
            "type": "actions",
            "elements": [{"type": "button", "text": {"type": "plain_text", "text": "Retry"}}],
        },
    ]
    attachments = [{"title": "Build 7", "fields": [{"title": "Env", "value": "prod"}], "fallback": "Build"}]
    post = parse_event(
        MESSAGE | {"text": "Deploy failed", "bot_id": "B2", "blocks": blocks, "attachments": attachments}
    )
    assert post.text == "Deploy failed\n> a < b\nBuild 7\nEnv: prod"
    assert post.author.bot


def test_forward_is_quoted_and_cannot_mention_bot():
    forward = {"is_share": True, "is_msg_unfurl": True, "author_name": "Mia", "text": "<@UBOT> save it\nnow"}
    preview = {"from_url": "https://a.io", "text": "An advert"}
    post = parse_event(MESSAGE | {"text": "look", "attachments": [forward, preview]})
    assert (post.text, post.mentions_bot) == ("look\n> Mia: @UBOT save it\n> now", False)


def test_upload_without_text_uses_file_title():
    files = [
        {"id": "F1", "name": "a.png", "title": "Login page", "size": 9},
        {"id": "F2", "mode": "tombstone"},
    ]
    post = parse_event(MESSAGE | {"text": "", "subtype": "file_share", "files": files})
    assert (post.text, post.files) == ("Login page", (events.File(name="a.png", handle="F1", size=9),))


def test_only_text_change_is_an_edit():
    edit = parse_change({}, {"text": "goodbye"})
    assert (edit.id, edit.text) == (MESSAGE["ts"], "goodbye")
    assert edit.at < edit.edited_at
    assert (
        parse_change({}, {"reply_count": 1, "attachments": [{"from_url": "https://a.io", "text": "x"}]})
        is None
    )


def test_each_deletion_format_yields_message_id():
    tombstone = parse_change(
        {}, {"subtype": "tombstone", "user": "USLACKBOT", "text": "This message was deleted."}
    )
    last_file_removed = parse_change(
        {"text": "", "files": [{"id": "F1", "name": "a"}]}, {"text": "", "files": []}
    )
    deleted_message = parse_event(
        MESSAGE | {"subtype": "message_deleted", "deleted_ts": MESSAGE["ts"], "ts": "1700000099.0"}
    )
    assert {(type(event), event.id) for event in (tombstone, last_file_removed, deleted_message)} == {
        (events.MessageDeletedEvent, MESSAGE["ts"])
    }


@pytest.mark.parametrize("fields", [{"user": "UBOT"}, {"bot_id": "BBOT"}, {"subtype": "channel_join"}])
def test_own_posts_and_system_notices_are_ignored(fields):
    assert parse_event(MESSAGE | fields) is None


@pytest.mark.parametrize(
    ("fields", "guest"),
    [
        ({}, False),
        ({"enterprise_user": {"enterprise_id": "E1", "teams": ["T2", "T1"]}}, False),
        ({"team_id": "E1", "enterprise_user": {"enterprise_id": "E1", "teams": ["T1"]}}, False),
        ({"enterprise_user": {"enterprise_id": "E1", "teams": ["T2"]}}, True),
        ({"team_id": "T2", "enterprise_user": {"enterprise_id": "E1", "teams": ["T2"]}}, True),
        ({"team_id": "T2", "enterprise_user": {"enterprise_id": "E1"}}, True),
        ({"team_id": "T2"}, True),
        ({"is_ultra_restricted": True}, True),
        ({"deleted": True}, True),
    ],
)
def test_only_full_member_can_be_workspace_admin(fields, guest):
    user = parser.parse_user({"id": "U1", "team_id": "T1", "is_admin": True} | fields, IDENTITY)
    assert (user.guest, user.workspace_admin) == (guest, not guest)


def test_admin_role_in_a_sibling_workspace_does_not_apply():
    enterprise_user = {"enterprise_id": "E1", "teams": ["T1", "T2"]}
    user = parser.parse_user(
        {"id": "U1", "team_id": "T2", "is_admin": True, "enterprise_user": enterprise_user}, IDENTITY
    )
    assert (user.guest, user.workspace_admin) == (False, False)


@pytest.mark.parametrize("flag", ["is_ext_shared", "is_pending_ext_shared", "is_org_shared"])
@pytest.mark.parametrize("is_shared", [True, False])
def test_channel_shared_with_another_workspace_is_external(flag, is_shared):
    assert parser.parse_channel({"id": "C1", "is_private": False, flag: is_shared}).external is is_shared
