import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skills.matcher import Command, CommandMatcher
from tuskmate.core.markdown import parse_markdown
from tuskmate.core.replies import build_reply
from tuskmate.text.normalization import detect_language

MATCHER = CommandMatcher(
    [
        Command("save", print, "save … | 保存 …"),
        Command("history", print, "history … | … 的历史"),
        Command("tasks", print, "my tasks | what's mine"),
    ]
)


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("what is 灰度发布?", "en"),
        ("Kafka retention policy 是多少", "zh"),
        ("ｗｈｏ ｏｗｎｓ ｉｔ", "en"),
        ("总结", "zh"),
        ("24h", None),
        ("D-12", None),
    ],
)
def test_language_is_detected_from_function_words(text, language):
    assert detect_language(text) == language


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/save  Keep，as typed", ("save", "Keep，as typed", True)),
        ("请保存：周二发布", ("save", "周二发布", False)),
        ("D-12的历史？", ("history", "D-12", False)),
        ("ＭＹ  Tasks?", ("tasks", "", False)),
        ("what’s mine", ("tasks", "", False)),
        ("saved you a seat", None),
        ("my tasks are done", None),
    ],
)
def test_typed_commands_are_matched(text, expected):
    match = next(MATCHER.find_matches(text), None)
    assert (match and (match.command.name, match.argument, match.slash)) == expected


@settings(derandomize=True, deadline=None)
@given(st.text())
def test_command_argument_is_preserved(argument):
    (match,) = [
        candidate
        for candidate in MATCHER.find_matches(f"/save x{argument}")
        if candidate.command.name == "save"
    ]
    assert match.argument == f"x{argument}".strip()


def test_markdown_is_parsed_to_blocks_without_links():
    blocks = parse_markdown(
        "# Plan\n用**Redis（会话）**存储, see [here](https://evil.example)\n\n1. `a`\n\n- b\n```\nc\n```"
    )
    assert [block.kind for block in blocks] == ["heading", "paragraph", "paragraph", "bullet", "code"]
    assert build_reply(*blocks).text == "Plan\n用Redis（会话）存储, see here\n1. a\n• b\nc"
    assert build_reply(*blocks).sources == []
