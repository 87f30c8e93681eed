"""Each prompt of the record audit holds the data of one access scope."""

import pytest

from tuskmate.jobs.payloads import AuditRecords


@pytest.fixture(autouse=True)
def audit_response(fake_llm):
    fake_llm.set_response("Audit", {"unsupported": []})


def run_audit(team, fake_llm):
    team.run_periodic_task(AuditRecords)
    return [call.prompt_data["records"] for call in fake_llm.calls if call.schema_name == "Audit"]


def test_audit_sends_a_separate_prompt_for_each_channel(team, fake_llm):
    team.set_channel("leads", private=True)
    private_message = team.send_message("lead", "/save The reorgg starts in March", channel="leads")
    direct_message = team.send_direct_message("mia", "/save My intervew is on Monday")
    team.edit_message(private_message, "/save The reorg starts in March")
    team.edit_message(direct_message, "/save My interview is on Monday")

    prompts = [str(records) for records in run_audit(team, fake_llm)]

    assert [("March" in prompt, "Monday" in prompt) for prompt in prompts] == [(True, False), (False, True)]


@pytest.mark.parametrize(("edited_channel", "expected_source_counts"), [("dev", [1]), ("leads", [])])
def test_audit_excludes_sources_outside_the_records_scope(
    team, fake_llm, edited_channel, expected_source_counts
):
    team.set_channel("leads", private=True)
    messages = {
        channel: team.send_message("lead", "/save The billing servce is written in Go", channel=channel)
        for channel in ("dev", "leads")
    }
    assert len(team.list_records()) == 1
    team.edit_message(messages[edited_channel], "/save The billing service is written in Go")

    prompts = run_audit(team, fake_llm)

    assert [len(record["messages"]) for records in prompts for record in records] == expected_source_counts
