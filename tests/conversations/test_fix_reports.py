"""A non-admin's "resolved: …" is that person's report until an admin confirms it."""

import json
from datetime import timedelta

import pytest

from tests.conversations.test_review import DIFF
from tuskmate.core.clock import get_utc_now
from tuskmate.jobs.payloads import ArchiveExpiredRecords, WriteSummaries

PROBLEM = "the staging database is refusing connections"
FIX = "restarted pgbouncer on the staging database"
LABEL = "reported by sam, not confirmed"


def resolve_problem(team, user, **options):
    team.set_channel("dev", members=["lead", "sam", "lin"])
    report = team.mention_bot("lin", PROBLEM, **options)
    return team.send_message(user, f"resolved: {FIX}", thread=report, **options)


@pytest.mark.both_stacks
def test_fix_is_labelled_and_offered_until_confirmed_and_never_expires(team):
    assert LABEL in resolve_problem(team, "sam").text
    future_time = get_utc_now() + timedelta(days=90)
    team.run_periodic_task(ArchiveExpiredRecords, at=future_time)
    for request in ("show F-1", "facts", "pending", "how did we fix the staging database?", PROBLEM):
        reply = team.mention_bot("lead", request, at=future_time).text
        assert FIX in reply and LABEL in reply, request

    confirmation = team.mention_bot("lead", "confirm F-1", at=future_time).text
    assert "confirmed by lead" in confirmation and LABEL not in confirmation


def test_fix_from_an_admin_is_confirmed(team):
    assert "not confirmed" not in resolve_problem(team, "lead").text
    assert team.list_records("fact") == [("F-1", "active", FIX)]


def test_answer_prompt_labels_the_report_and_review_prompt_omits_it(team, fake_llm):
    resolve_problem(team, "sam")
    fake_llm.set_response("Answer", {"answered": True, "text": "By restarting pgbouncer.", "cited": ["F-1"]})
    assert LABEL in team.mention_bot("lin", "what does F-1 say about pgbouncer?").text
    (call,) = [call for call in fake_llm.calls if call.schema_name == "Answer"][-1:]
    assert [record["status"] for record in call.prompt_data["records"]] == [LABEL]
    assert "project_facts" not in call.prompt_data

    fake_llm.set_response("Review", {"findings": []})
    review = team.mention_bot("lin", f"review\n```\n{DIFF}```")
    review_calls = [call for call in fake_llm.calls if call.schema_name == "Review"]
    assert review_calls and FIX not in review.text + str([call.prompt_data for call in review_calls])


def test_stored_summary_and_record_listing_label_the_report(team, command):
    resolve_problem(team, "sam")
    team.send_message("lin", "Good, the release can go ahead")
    team.run_periodic_task(WriteSummaries, at=get_utc_now() + timedelta(days=2))
    assert f"{FIX} ({LABEL})" in team.list_records("summary")[0][2]

    team.installation.stop()
    row = json.loads(command("list", "--kind", "fact", "--json").stdout)
    assert (row["status"], row["reported_by"]) == ("proposed", "sam")
