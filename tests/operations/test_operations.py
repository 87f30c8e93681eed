import json
import stat
import zipfile
from pathlib import Path

import pytest
from dotenv import dotenv_values
from markdown_it import MarkdownIt

from tests.servers import get_free_port
from tuskmate.jobs import job_queue
from tuskmate.jobs.payloads import IndexMessages

HOSTILE = 'Use <script>x</script> | [a](http://example.com) "quoted" `tick`'


def populate_ledger(team):
    team.send_message("lead", "/save Login sessions use JWT")
    newer_turn = team.send_message("lead", "/save Login sessions use Redis, not JWT")
    team.click_button("lead", newer_turn.get_button("replace"))
    team.send_message("lead", f"/save {HOSTILE}", channel="web")
    return team.send_message("mia", "/save 周二发布，周五不发", channel="ops")


@pytest.mark.both_stacks
def test_backup_restores_completely_across_stacks(command, installation, stack, tmp_path):
    embedded_variables = {
        "TUSKMATE_HOME": str(tmp_path / "moved"),
        "DATABASE_URL": None,
        "REDIS_URL": None,
        "CHROMA_URL": None,
    }
    (team,) = installation.start("terminal")
    proposal = populate_ledger(team)
    expected_listing = command("list", "--all", "--json").stdout

    command("backup", "first.zip")
    assert stat.S_IMODE(Path("first.zip").stat().st_mode) == 0o600
    assert "never overwrites" in command("restore", "first.zip", check=False).stderr
    command("restore", "first.zip", **embedded_variables)
    assert command("list", "--all", "--json", **embedded_variables).stdout == expected_listing
    assert (
        "周二发布"
        in command("search", "which day do we release", "--limit", "1", **embedded_variables).stdout
    )

    # Old buttons still work, and new rows get new ids.
    channel, button = proposal.get_button("confirm").handle
    events = [{"click": button}, {"id": "new", "text": "/save fact: The API is in Go"}]
    script = "".join(
        json.dumps({"channel": channel, "user": "lead", "admin": True, **event}) + "\n" for event in events
    )
    assert "F-1" in command("chat", "--json", stdin=script, **embedded_variables).stdout
    assert "proposed" not in command("list", "--json", **embedded_variables).stdout


@pytest.mark.both_stacks
def test_embedded_backup_restores_on_either_stack_and_corrupt_one_is_rejected(command, tmp_path):
    embedded_variables = {
        "TUSKMATE_HOME": str(tmp_path / "old"),
        "DATABASE_URL": None,
        "REDIS_URL": None,
        "CHROMA_URL": None,
    }
    save = '{"channel": "dev", "user": "lin", "admin": true, "text": "/save We deploy on %s"}\n'
    command("chat", "--json", stdin=save % "Tuesdays", **embedded_variables)
    command("backup", "good.zip", **embedded_variables)
    with zipfile.ZipFile("good.zip") as valid_archive:
        members = {name: valid_archive.read(name) for name in valid_archive.namelist()}
    corruptions = {
        "newer Tuskmate": {"tuskmate.json": '{"format": 2, "schema": "0001"}'},
        "not a whole Tuskmate backup": {"records.jsonl": members["records.jsonl"][:50]},
    }
    for expected_error, changes in corruptions.items():
        with zipfile.ZipFile("bad.zip", "w") as invalid_archive:
            for name, content in (members | changes).items():
                invalid_archive.writestr(name, content)
        assert expected_error in command("restore", "bad.zip", check=False).stderr

    command("restore", "good.zip")
    command("chat", "--json", stdin=save % "no Fridays")
    assert [json.loads(line)["key"] for line in command("list", "--json").stdout.splitlines()] == [
        "D-1",
        "D-2",
    ]


def test_export_contains_adr_files_graph_and_tables(command, team):
    populate_ledger(team)
    command("export", "out")
    decisions = Path("out/decisions")
    assert "Superseded by: [D-2](D-2.md)" in (decisions / "D-1.md").read_text()
    assert "Replaces: [D-1](D-1.md)" in (decisions / "D-2.md").read_text()
    assert 'D1["D-1 Login sessions use JWT"] -->|replaced by| D2[' in (decisions / "README.md").read_text()
    html = MarkdownIt().render((decisions / "D-3.md").read_text())
    assert not any(tag in html for tag in ("<script", "<a ", "<code"))
    assert HOSTILE in [
        json.loads(line)["text"] for line in Path("out/data/records.jsonl").read_text().splitlines()
    ]
    assert "not empty" in command("export", "out", check=False).stderr


def test_status_lists_and_retries_failed_job(command, team):
    team.installation.stop()
    with team.services.database.begin_transaction() as session:
        job = job_queue.enqueue_job(session, IndexMessages())
    with team.services.database.begin_transaction() as session:
        job_queue.fail_job(
            session, job_queue.lease_job(session, job.id), "OSError at reading.py:1", final=True
        )
    assert "index_messages, queued" in command("status").stdout
    status_after_retry = json.loads(command("status", "--retry", "--json").stdout)
    assert (status_after_retry["queued"], status_after_retry["failed"]) == (1, [])


def test_stats_count_only_access_scope(command, team):
    team.send_message("mia", "The invoices come out of the Heron service")
    team.click_button("lead", team.send_message("mia", "/save We deploy on Tuesdays").get_button("confirm"))
    answer = team.mention_bot("mia", "where do invoices come from?")
    team.click_button("mia", answer.get_button("helpful"))
    team.mention_bot("mia", "Where do invoices come from")
    team.set_channel("leads", private=True)
    team.mention_bot("lead", "help", channel="leads")

    assert "Only an admin" in team.mention_bot("mia", "stats").text
    stats_text = team.mention_bot("lead", "stats").text
    for expected_text in (
        "Requests: 4",
        "👍: 100% (1/1)",
        "sources: 100% (2/2)",
        "again: 50%",
        "confirmed: 100% (1/1)",
    ):
        assert expected_text in stats_text
    assert json.loads(command("stats", "--json").stdout)["requests"] == 6


@pytest.mark.settings(TUSKMATE_DAILY_TOKENS="1000")
def test_admins_are_notified_once_of_low_budget_and_exhausted_budget_stops_llm_calls(team, fake_llm):
    fake_llm.set_response("Explanation", {"text": "It adds."})
    fake_llm.usage = {"prompt_tokens": 400, "completion_tokens": 20}
    team.set_channel("dev")
    turns = [team.mention_bot("mia", "explain ```add(1, 2)```") for _ in range(5)]

    admin_notices = [[reply.text for reply in turn.replies if reply.only_to == "lead"] for turn in turns]
    assert [len(notices) for notices in admin_notices] == [0, 1, 1, 0, 0]
    assert "840 of its 1,000" in admin_notices[1][0]
    assert "background work is paused" in admin_notices[2][0]
    assert ["It adds" in turn.text for turn in turns] == [True, True, True, False, False]
    assert len(fake_llm.calls) == 3


def test_init_writes_private_env_file_and_preserves_existing_values(command):
    Path(".env").write_text("# mine\nPORT=4000\nOPENAI_BASE_URL=https://old.example\nOPENAI_API_KEY=old-key")
    answers = [
        "y",
        "xapp-swapped",
        "xoxb-1 ",
        "xapp-1",
        "y",
        "Lark",
        "cli_1",
        "se#cret",
        "ollama",
        "",
        "",
        "",
        "",
    ]
    command("init", stdin="\n".join(answers) + "\n")
    env_values = dotenv_values(".env")
    assert (env_values["PORT"], env_values["SLACK_BOT_TOKEN"], env_values["FEISHU_APP_SECRET"]) == (
        "4000",
        "xoxb-1",
        "se#cret",
    )
    assert (env_values["OPENAI_BASE_URL"], env_values["OPENAI_API_KEY"]) == ("http://127.0.0.1:11434/v1", "")
    assert stat.S_IMODE(Path(".env").stat().st_mode) == 0o600


@pytest.mark.both_stacks
def test_doctor_checks_every_service_and_names_each_fix(command, fake_llm):
    fake_llm.set_response(
        "Extracted", {"decision": "Sessions in Redis", "quote": "We will keep sessions in Redis"}
    )
    assert "extracted a decision" in command("doctor").stdout

    fake_llm.inject_fault("unauthorized")
    closed_address = f"127.0.0.1:{get_free_port()}"
    urls = {
        "DATABASE_URL": f"postgres://{closed_address}/x",
        "REDIS_URL": f"redis://{closed_address}",
        "CHROMA_URL": f"http://{closed_address}",
    }
    result = command("doctor", check=False, **urls)
    assert result.exit_code == 1
    assert all(f"Fix: Check {name}" in result.stdout for name in [*urls, "OPENAI_API_KEY"])


@pytest.mark.parametrize(
    ("variable", "value", "expected_error"),
    [
        ("PORT", "eighty", "PORT should be a valid integer"),
        ("DATABASE_URL", "mysql://user:hunter2@db/x", "DATABASE_URL should start with postgresql://"),
        ("TUSKMATE_TIMEZONE", "Mars/Olympus", "TUSKMATE_TIMEZONE should be a time zone"),
        ("FEISHU_APP_ID", "cli_1", "FEISHU_APP_SECRET"),
        ("TUSKMATE_HOME", "/dev/null/home", "Not a directory"),
        ("HOST", "127.0.0.1", "No platform is set up"),
    ],
)
def test_invalid_or_missing_setting_prints_one_error_line(command, variable, value, expected_error):
    (line,) = command("run", check=False, **{variable: value}).stderr.splitlines()
    assert expected_error in line
    assert "hunter2" not in line
