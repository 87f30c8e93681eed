"""Record edits: fields follow the text, and a non-admin's edit needs an admin's approval."""

from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import select

from tuskmate.memory import access
from tuskmate.memory.records import entities
from tuskmate.storage.models.records import Record, RecordVersion

TUESDAY = datetime(2027, 1, 12, 10, tzinfo=UTC)
ORIGINAL_TEXT = "From now on mia owns billing"


def get_state(team, key="O-1"):
    """Return (text, assignee, subject, confirmer)."""
    with team.services.database.begin_transaction() as session:
        record = session.scalars(select(Record).filter_by(key=key)).one()
        assignee, confirmer = (person and person.name for person in (record.assignee, record.confirmed_by))
        return record.text, assignee, record.subject, confirmer


def list_linked_names(team):
    with team.services.database.begin_transaction() as session:
        scope = access.build_operator_scope(session)
        names = ("mia", "sam", "billing", "refunds")
        return [name for name in names if entities.list_records_about(session, scope, name, limit=1)]


def dump_versions(team):
    with team.services.database.begin_transaction() as session:
        return str(session.execute(select(RecordVersion.__table__)).all()).lower()


@pytest.fixture
def owner_card(team):
    team.set_channel("dev", members=["lead", "mia", "sam"])
    team.send_message("lead", ORIGINAL_TEXT)
    return team.mention_bot("lead", "confirm O-1")


@pytest.mark.both_stacks
def test_owner_subject_and_entities_follow_an_edit_and_its_undo(team, owner_card):
    team.mention_bot("lead", "edit O-1 sam owns refunds")
    assert get_state(team) == ("sam owns refunds", "sam", "refunds", "lead")
    assert list_linked_names(team) == ["sam", "refunds"]
    assert team.mention_bot("mia", "who owns refunds?").text.startswith("sam owns refunds")
    assert "Only an admin" in team.mention_bot("sam", "undo O-1").text

    team.mention_bot("lead", "undo O-1")
    assert get_state(team) == (ORIGINAL_TEXT, "mia", "billing", "lead")
    assert list_linked_names(team) == ["mia", "billing"]

    team.mention_bot("lead", "edit O-1 Nobody owns billing")
    assert get_state(team)[1] is None


@pytest.mark.every_platform
def test_assignee_edit_by_button_applies_only_after_an_admin_accepts(team, owner_card):
    proposal = team.click_button("mia", owner_card.get_button("edit"), "sam owns refunds")
    assert "mia proposes new wording" in proposal.text
    assert "Only an admin" in team.click_button("mia", proposal.get_button("confirm")).text
    assert get_state(team) == (ORIGINAL_TEXT, "mia", "billing", "lead")

    accept_turn = team.click_button("lead", proposal.get_button("confirm"))
    assert get_state(team) == ("sam owns refunds", "sam", "refunds", "lead")
    team.click_button("lead", accept_turn.get_button("undo"))
    assert get_state(team) == (ORIGINAL_TEXT, "mia", "billing", "lead")


@pytest.mark.both_stacks
def test_typed_proposal_is_listed_as_pending_and_can_be_withdrawn_or_rejected(team, owner_card):
    assert "Only an admin" in team.mention_bot("mia", "undo O-1").text
    team.mention_bot("sam", "edit O-1 I own refunds")
    assert "refunds" not in team.mention_bot("lead", "who owns billing?").text
    assert "waiting for an admin" in team.mention_bot("mia", "edit O-1 mia owns everything").text
    assert "Only an admin" in team.mention_bot("mia", "dismiss O-1").text
    team.mention_bot("sam", "undo")
    assert "Nothing is waiting" in team.mention_bot("lead", "pending").text

    team.mention_bot("sam", "edit O-1 I own payroll")
    stale_list = team.mention_bot("lead", "pending")
    assert "I own payroll" in stale_list.text
    team.mention_bot("sam", "edit O-1 I own refunds, reason: mia moved teams")
    assert "changed nothing" in team.click_button("lead", stale_list.get_button("confirm")).text
    team.mention_bot("lead", "dismiss O-1")
    assert (team.list_records()[0][1], get_state(team)[0]) == ("active", ORIGINAL_TEXT)

    team.mention_bot("lead", "undo O-1")
    team.mention_bot("lead", "confirm O-1")
    assert get_state(team) == ("I own refunds", "sam", "refunds", "lead")
    assert (
        "edited · lead · I own refunds · sam · Why: mia moved teams"
        in team.mention_bot("mia", "history O-1").text
    )


@pytest.mark.parametrize("is_accepted", [False, True])
def test_deleting_the_proposing_message_erases_its_text(team, owner_card, is_accepted):
    proposal = team.mention_bot("mia", "edit O-1 mia owns the Quokka cluster")
    if is_accepted:
        team.mention_bot("lead", "confirm O-1")
    assert "quokka" in dump_versions(team)
    team.delete_message(proposal)
    assert "quokka" not in dump_versions(team) + str(get_state(team)).lower()
    assert "proposes" not in team.mention_bot("lead", "show O-1").text


def test_task_fields_change_only_where_the_new_text_differs(team):
    team.set_channel("dev", members=["lead", "mia", "sam"])
    team.mention_bot("lead", "todo @mia renew the certifcate by Friday", at=TUESDAY)
    next_week = TUESDAY + timedelta(days=7)
    for text, expected in [
        ("@mia renew the certificate by Friday", "for mia · due 2027-01-15"),
        ("renew both certificates", "for mia · due 2027-01-15"),
        ("@sam renew both certificates by Thursday", "for sam · due 2027-01-21"),
    ]:
        assert expected in team.mention_bot("lead", f"edit T-1 {text}", at=next_week).text
    assert "for mia · due 2027-01-15" in team.mention_bot("lead", "undo T-1", at=next_week).text


def test_rescheduling_and_reassigning_do_not_keep_the_previous_confirmer(team):
    team.set_channel("dev", members=["lead", "mia", "sam"])
    team.mention_bot("lead", "todo @mia renew the certificate by Friday", at=TUESDAY)
    assert "confirmed by mia" in team.mention_bot("mia", "postpone T-1 by a week", at=TUESDAY).text
    assert "confirmed by lead" in team.mention_bot("mia", "undo T-1", at=TUESDAY).text
    assert "confirmed by" not in team.mention_bot("mia", "reassign T-1 to @sam", at=TUESDAY).text
    assert "confirmed by" not in team.mention_bot("sam", "postpone T-1 by a week", at=TUESDAY).text
