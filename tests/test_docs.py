"""The documentation agrees with the code."""

import json
import re
import shlex
from pathlib import Path

import click
import pytest
from markdown_it import MarkdownIt

from cli.main import COMMANDS, main
from skills import registry
from tuskmate.core.locales import translate_string
from tuskmate.core.settings import Settings

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def read_page(name):
    return (ROOT / name).read_text(encoding="utf-8")


def list_code_blocks(name, language):
    return [token.content for token in MarkdownIt().parse(read_page(name)) if token.info == language]


def test_settings_table_lists_every_setting_with_its_default():
    rows = re.findall(r"^\| `([A-Z_]+)` \| `?([^|`]*)`? ?\|", read_page("docs/settings.md"), re.MULTILINE)
    defaults = {
        Settings.get_variable_name(name): field.default for name, field in Settings.model_fields.items()
    }
    assert {name: documented_default.strip().lower() for name, documented_default in rows} == {
        name: "" if default in (None, [], {}) else str(default).lower() for name, default in defaults.items()
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_documented_links_commands_options_and_settings_exist(page):
    text = page.read_text(encoding="utf-8")
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target_path = page.parent / target if target else page
        assert target_path.exists(), target
        headings = (
            re.findall(r"^#+ (.*)", target_path.read_text(encoding="utf-8"), re.MULTILINE) if anchor else []
        )
        assert not anchor or anchor in [re.sub(r"\W+", "-", heading.lower()) for heading in headings]
    for name, remainder in re.findall(r"(?:^|`)tuskmate ([a-z]+)([^`\n]*)", text, re.MULTILINE):
        command = main.get_command(click.Context(main), name)
        assert command, name
        commands = [command, *getattr(command, "commands", {}).values()]
        options = {
            option
            for subcommand in commands
            for parameter in subcommand.params
            for option in parameter.opts + parameter.secondary_opts
        }
        assert set(re.findall(r"--[a-z]+", remainder)) <= options, remainder
    settings = {Settings.get_variable_name(name) for name in Settings.model_fields}
    assert set(re.findall(r"TUSKMATE_[A-Z_]*[A-Z]\b", text)) <= settings


def test_every_command_is_documented():
    assert [name for name in COMMANDS if f"`tuskmate {name}" not in read_page("docs/commands.md")] == []


def test_documented_phrases_match_commands():
    tables = re.findall(
        r"^\| Say \| 中文 .*\n.*\n((?:\|.*\n)+)",
        read_page("docs/chat.md") + read_page("docs/privacy.md"),
        re.MULTILINE,
    )
    cells = [cell for rows in tables for row in rows.splitlines() for cell in row.split("|")[1:3]]
    help_texts = [
        translate_string(language, "help.all", save="save", summarize="summarize")
        for language in ("en", "zh")
    ]
    phrases = re.findall("`([^`]+)`", " ".join([*cells, *help_texts]))
    matcher = registry.build_matcher(save="save", summarize="summarize")
    conversational_prefixes = ("resolved", "已解决", "answer me", "以后用", "suggestions")
    assert len(phrases) > 100
    assert [
        phrase
        for phrase in phrases
        if not (any(matcher.find_matches(phrase)) or phrase.startswith(conversational_prefixes))
    ] == []


def test_documented_examples_run(command):
    (script,) = list_code_blocks("docs/commands.md", "sh")
    first_line, events, remainder = re.fullmatch(r"(.*) <<'END'\n((?s:.*))END\n((?s:.*))", script).groups()
    _, response = map(json.loads, command(*shlex.split(first_line)[1:], stdin=events).stdout.splitlines())
    (documented_reply,) = json.loads(list_code_blocks("docs/commands.md", "json")[0])["replies"]
    assert response["replies"][0].keys() == documented_reply.keys()
    assert response["replies"][0]["sources"] == documented_reply["sources"]
    for line in remainder.splitlines():
        assert "We deploy on Tuesdays" in command(*shlex.split(line)[1:]).stdout

    backup, restore = map(shlex.split, list_code_blocks("docs/deployment.md", "sh")[-1].splitlines())
    command(*backup[1:])
    assert "Restored" in command(*restore[2:], **dict([restore[0].split("=")])).stdout
    for platform in ("slack", "feishu"):
        assert "scopes" in command("manifest", platform).stdout
