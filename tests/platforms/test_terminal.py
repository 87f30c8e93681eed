import json

import pytest

from bot.terminal.parser import parse_mentions


def to_json_lines(*events):
    return "".join(json.dumps({"channel": "dev", "user": "lin", **event}) + "\r\n" for event in events)


def parse_output(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.mark.both_stacks
def test_chat_state_persists_between_runs(command):
    script = to_json_lines(
        {"id": "m1", "text": "The invoices come out of the Heron service", "project": "Shop"},
        {"id": "m2", "text": "/save We deploy on Tuesdays"},
        {"id": "m3", "text": "@tuskmate where do invoices come from?"},
        {"id": "m3", "text": "@tuskmate where do invoices come from?"},
    )
    _, save_turn, answer_turn, duplicate_turn = parse_output(
        command("chat", "--json", stdin="\ufeff" + script)
    )
    assert "m1" in answer_turn["replies"][0]["sources"]
    assert duplicate_turn == {"replies": []}

    confirm = next(
        button["id"] for button in save_turn["replies"][0]["buttons"] if button["action"] == "confirm"
    )
    script = to_json_lines(
        {"click": confirm}, {"txet": "oops"}, {"click": confirm, "admin": True}, {"delete": "m1"}
    )
    second_run = command("chat", "--json", stdin=script, check=False)
    denied_turn, error_line, confirm_turn, _ = parse_output(second_run)
    assert denied_turn["replies"][0]["only_to"] == "lin"
    assert "confirmed by lin" in confirm_turn["replies"][0]["text"]
    assert second_run.exit_code == 1
    assert "line 2: txet" in error_line["error"]
    assert "line 2: txet" in second_run.stderr

    assert parse_output(command("list", "--kind", "decision", "--project", "shop", "--json")) == [
        {
            "key": "D-1",
            "kind": "decision",
            "status": "active",
            "text": "We deploy on Tuesdays",
            "channel": "dev",
            "sources": ["m2"],
            "superseded_by": None,
        }
    ]
    deploys, invoices = parse_output(
        command("search", "--json", "--limit", "1", stdin="deploy day\n\ninvoices\n")
    )
    assert [hit["message_id"] for hit in deploys["hits"]] == ["m2"]
    assert set(deploys["hits"][0]) == {"message_id", "channel", "author", "time", "text", "score"}
    assert "Heron" not in str(invoices["hits"])


@pytest.mark.parametrize(
    ("raw_text", "expected"),
    [
        ("@Tuskmate, ask @mia.", ("ask @mia.", True, ["mia"])),
        ("@tuskmate总结", ("总结", True, [])),
        ("＠小王下周三前发报告", ("@小王下周三前发报告", False, ["小王"])),
        ("mail lin@example.com or @botany", ("mail lin@example.com or @botany", False, ["botany"])),
        ("see ```\n@tuskmate\n@cache\n```", ("see ```\n@tuskmate\n@cache\n```", False, [])),
    ],
)
def test_typed_mentions_are_parsed(raw_text, expected):
    assert parse_mentions(raw_text, ["小王", "mia"]) == expected
