"""Replies rendered as Feishu cards, and parsed again by a Markdown parser."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bot.feishu.renderer import Renderer
from tests.fakes.feishu_cards import render_card
from tuskmate.core.replies import (
    Button,
    Source,
    Span,
    build_bold,
    build_bullet,
    build_button_row,
    build_code_block,
    build_heading,
    build_note,
    build_paragraph,
    build_quote,
    build_reply,
)

RENDERER = Renderer("https://open.feishu.cn", "zh")
SOURCE = Source(platform="feishu", channel="oc_dev", message="om_1")

FRAGMENTS = [
    *"*_`~[]()<>&#-+=!|\\:.1a中。\n\t ",
    "    ",
    "<at id=all></at>",
    "[a](https://b)",
    "&amp;",
    "```",
]
texts = st.lists(st.sampled_from(FRAGMENTS), min_size=1, max_size=8).map("".join)
spans = st.builds(
    Span, text=texts, style=st.sampled_from(["plain", "bold", "code"]), source=st.sampled_from([None, SOURCE])
)


def render_blocks(*blocks):
    return render_card(RENDERER.render_card(blocks))


def strip_whitespace(text):
    return "".join(text.replace("\u200b", "").split())


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(
    st.sampled_from([build_paragraph, build_heading, build_quote, build_note]),
    st.lists(spans, min_size=1, max_size=3),
)
def test_markup_characters_are_rendered_literally(build_block, parts):
    block = build_block(*parts)
    card = render_blocks(block)
    assert strip_whitespace(card.text) == strip_whitespace(block.text)
    assert card.mentioned_ids == [] and card.markup <= {"strong", "code", "a", "blockquote"}
    assert set(card.links) <= {"https://applink.feishu.cn/client/chat/open?openChatId=oc_dev"}


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(texts)
def test_code_cannot_escape_its_fence(text):
    card = render_blocks(build_code_block(text))
    assert strip_whitespace(card.text) == strip_whitespace(text) and card.markup == {"code"}


def test_plain_text_is_not_escaped():
    text = "D-12 (2027-01-11 09:30:00): ERR_CONN_1042, see #42."
    assert RENDERER.render_card([build_paragraph(text)])["body"]["elements"][0]["content"].startswith(
        text[:-1]
    )


def test_bold_renders_next_to_chinese_punctuation():
    card = render_blocks(build_bullet("决定", build_bold("“登录态”："), "用 Redis"))
    assert card.markup == {"strong"} and "*" not in card.text


@pytest.mark.parametrize(("ping", "mentioned_ids"), [("ou_lin", ["ou_lin"]), ("all", []), ("U024BE7LH", [])])
def test_only_feishu_user_ids_are_mentioned(ping, mentioned_ids):
    assert render_blocks(build_paragraph(Span(text="Lin", ping=ping))).mentioned_ids == mentioned_ids


def test_only_feishu_sources_are_linked():
    slack = Source(platform="slack", channel="C1", message="1.2")
    sources = build_paragraph(Span(text="here", source=SOURCE), " ", Span(text="there", source=slack))
    card = render_card(Renderer("https://open.larksuite.com", "en").render_card([sources]))
    assert card.text == "here there"
    assert card.links == ["https://applink.larksuite.com/client/chat/open?openChatId=oc_dev"]


def test_only_danger_button_requires_confirmation():
    buttons = (
        Button(label="删除", action="delete", target="D-1", style=style) for style in ("plain", "danger")
    )
    assert [button.confirm for button in render_blocks(build_button_row(*buttons)).buttons] == [
        None,
        "确定吗？",
    ]


def test_overlong_default_value_is_omitted():
    (form,) = render_blocks(
        build_button_row(Button(label="修改", action="edit", target="D-1", asks="长" * 1001))
    ).buttons
    assert form.input["default_value"] == ""


def test_short_reply_is_one_card():
    assert len(RENDERER.split_reply(build_reply(*(build_bullet("一条决定" * 10) for _ in range(50))))) == 1
