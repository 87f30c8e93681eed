from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from tuskmate.jobs.remote_calls import CallContext
from tuskmate.memory import access, directory
from tuskmate.memory.records import conflicts, saving
from tuskmate.memory.records.permissions import ChangeOptions


@pytest.mark.every_platform
@pytest.mark.both_stacks
def test_member_save_is_proposed_until_admin_confirms(team):
    save_turn = team.mention_bot("mia", "save We deploy on Tuesdays")
    assert team.list_records() == [("D-1", "proposed", "We deploy on Tuesdays")]

    (refusal,) = team.click_button("mia", save_turn.get_button("confirm")).replies
    assert (refusal.only_to, team.list_records()[0][1]) == ("mia", "proposed")

    confirm_turn = team.click_button("lead", save_turn.get_button("confirm"))
    assert "confirmed by lead" in confirm_turn.text
    assert "confirm" not in confirm_turn.actions

    stale_turn = team.click_button("lead", save_turn.get_button("dismiss"))
    assert "changed nothing" in stale_turn.text
    assert team.list_records()[0][1] == "active"

    delete_turn = team.click_button("lead", confirm_turn.get_button("delete"))
    assert "Deleted by lead" in delete_turn.text
    assert team.list_records() == [("D-1", "deleted", "")]
    assert "Tuesdays" not in team.mention_bot("mia", "when do we deploy?").text


@pytest.mark.parametrize(
    ("message_text", "key", "text"),
    [
        ("/save We deploy on Tuesdays", "D-1", "We deploy on Tuesdays"),
        ("/SAVE Fact: The API is in Go", "F-1", "The API is in Go"),
        ("／ｓａｖｅ\u3000decision：周二发布，周五不发", "D-1", "周二发布，周五不发"),
        ("/保存事实：后端用 Go", "F-1", "后端用 Go"),
        ("＠Tuskmate please save: note: keep the colon", "D-1", "note: keep the colon"),
    ],
)
def test_admin_save_is_active_for_each_command_syntax(team, message_text, key, text):
    save_turn = team.send_message("lead", message_text)
    assert team.list_records() == [(key, "active", text)]
    assert save_turn.sources == [save_turn.id]


def test_invalid_save_command_stores_no_record(team):
    assert "found nothing" in team.mention_bot("lead", "save time by caching builds?").text
    assert team.send_message("lead", "/save").replies[0].only_to == "lead"
    assert "at most 2000" in team.send_message("lead", "/save " + "word " * 500).text
    assert team.send_message("lead", "/savepoint/data is full").replies == []
    assert team.list_records() == []


@pytest.mark.settings(TUSKMATE_SAVE_COMMAND="/tm-save")
def test_save_command_name_is_configurable(team):
    team.send_message("lead", "/tm-save We deploy on Tuesdays")
    assert team.list_records() == [("D-1", "active", "We deploy on Tuesdays")]
    assert "/tm-save" in team.mention_bot("lead", "help").text


def test_undo_reverts_dismissal_and_edit(team):
    save_turn = team.send_message("mia", "/save We deploy on Tuesdays")
    dismiss_turn = team.click_button("lead", save_turn.get_button("dismiss"))
    assert "Tuesdays" not in team.mention_bot("mia", "when do we deploy?").text

    undo_turn = team.click_button("lead", dismiss_turn.get_button("undo"))
    edit_turn = team.click_button("lead", undo_turn.get_button("edit"), "We deploy on Fridays")
    assert team.list_records() == [("D-1", "proposed", "We deploy on Fridays")]

    team.click_button("lead", edit_turn.get_button("undo"))
    assert team.list_records() == [("D-1", "proposed", "We deploy on Tuesdays")]


@pytest.mark.both_stacks
def test_concurrent_identical_saves_store_one_record(team, monkeypatch):
    team.send_message("lead", "good morning")
    team.send_message("mia", "good morning")
    comparison_barrier, compare_with_ledger = Barrier(2), conflicts.compare_with_ledger

    def compare_and_wait(*arguments, **options):
        comparison = compare_with_ledger(*arguments, **options)
        comparison_barrier.wait(timeout=30)  # neither comparison can see the other's record
        return comparison

    def save_as(user):
        with team.services.database.begin_transaction() as session:
            principal = access.build_principal(
                session,
                directory.find_person(session, "terminal", user),
                directory.find_channel(session, "terminal", "dev"),
            )
            services = team.services.bind_context(CallContext(session, save_llm_calls=list))
            return saving.save_record(
                session, principal, services, "We deploy on Tuesdays", ChangeOptions()
            ).is_duplicate

    monkeypatch.setattr(conflicts, "compare_with_ledger", compare_and_wait)
    with ThreadPoolExecutor() as pool:
        assert sorted(pool.map(save_as, ["lead", "mia"])) == [False, True]
    assert team.list_records() == [("D-1", "active", "We deploy on Tuesdays")]
