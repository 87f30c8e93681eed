"""The task and save use cases, called with typed values instead of chat text."""

from datetime import date

import pytest
from sqlalchemy import select

from tuskmate.core.errors import CommandError, PermissionDeniedError
from tuskmate.core.events import UserInfo
from tuskmate.memory import access, directory
from tuskmate.memory.erasure import deletion
from tuskmate.memory.extraction import action_items
from tuskmate.memory.records import saving, tasks
from tuskmate.memory.records.permissions import ChangeOptions
from tuskmate.storage.models.messages import Message

DUE_DATE = date(2030, 3, 1)


def create_task(team, creator_id, text, assignee_ids=()):
    team.set_channel("dev", members=["lead", "mia", "sam"], private=True)
    with team.services.database.begin_transaction() as session:
        creator, *assignees = (
            directory.upsert_person(session, "terminal", UserInfo(id=user_id))
            for user_id in (creator_id, *assignee_ids)
        )
        principal = access.build_principal(
            session, creator, directory.find_channel(session, "terminal", "dev")
        )
        task = action_items.create_task(
            session, principal, text, ChangeOptions(), assignees=assignees, due=DUE_DATE
        )
        return task.status, task.assignee and task.assignee.external_id, task.due


@pytest.mark.parametrize(
    ("creator_id", "assignee_ids", "expected_status", "expected_assignee_id"),
    [
        ("mia", [], "active", "mia"),
        ("mia", ["sam"], "proposed", "sam"),
        ("lead", ["sam"], "active", "sam"),
        ("lead", ["mia", "sam"], "proposed", None),
    ],
)
def test_task_is_confirmed_only_if_created_by_its_assignee_or_an_admin(
    team, creator_id, assignee_ids, expected_status, expected_assignee_id
):
    result = create_task(team, creator_id, "Renew the certificate", assignee_ids)

    assert result == (expected_status, expected_assignee_id, DUE_DATE)
    assert team.list_records() == [("T-1", expected_status, "Renew the certificate")]


@pytest.mark.parametrize(
    ("creator_id", "text", "expected_error"),
    [
        ("mia", " ", CommandError),
        ("mia", "x" * 1001, CommandError),
        ("zed", "Renew it", PermissionDeniedError),
    ],
    ids=["empty", "too long", "not a member"],
)
def test_invalid_request_creates_no_task(team, creator_id, text, expected_error):
    with pytest.raises(CommandError) as error:
        create_task(team, creator_id, text)

    assert error.type is expected_error
    assert team.list_records() == []


def build_principal(session, user_id):
    person = directory.find_person(session, "terminal", user_id)
    return access.build_principal(session, person, directory.find_channel(session, "terminal", "dev"))


@pytest.mark.parametrize(
    ("user_id", "attribute"),
    [("zed", None), ("sam", "bot"), ("sam", "opted_out")],
    ids=["not a member", "bot", "opted out"],
)
def test_unassignable_person_is_rejected_by_every_use_case(team, user_id, attribute):
    create_task(team, "lead", "Renew the certificate")
    with team.services.database.begin_transaction() as session:
        person = directory.upsert_person(session, "terminal", UserInfo(id=user_id))
        if attribute:
            setattr(person, attribute, True)
        principal, options = build_principal(session, "lead"), ChangeOptions()

        for assign_person in (
            lambda: action_items.create_task(session, principal, "Book a venue", options, assignees=[person]),
            lambda: tasks.reassign_task(session, principal, "T-1", options, assignee=person),
            lambda: tasks.choose_assignee(session, principal, "T-1", options, assignee_id=person.id),
            lambda: tasks.choose_assignee(session, principal, "T-1", options, assignee_id=10**6),
        ):
            with pytest.raises(CommandError) as error:
                assign_person()
            assert error.value.code == "tasks.not_assignable"

        assert [task.assignee for task in tasks.list_tasks(session, principal)] == [principal.person]


def test_mentioned_nonmember_is_assignable(team):
    team.set_channel("dev", members=["lead"], private=True)
    team.set_channel("ops", members=["mia", "sam"], private=True)

    assert "for mia" in team.mention_bot("lead", "todo @mia renew the certificate").text
    assert "for sam" in team.mention_bot("lead", "reassign T-1 to @sam").text


def test_save_rejects_source_from_another_channel(team):
    team.set_channel("dev", members=["lead", "mia"])
    team.set_channel("leads", members=["lead"], private=True)
    team.send_message("lead", "good morning", channel="leads")

    with team.services.database.begin_transaction() as session:
        source = session.scalars(select(Message).filter_by(text="good morning")).one()
        principal = build_principal(session, "mia")
        with pytest.raises(PermissionDeniedError):
            saving.save_record(
                session, principal, team.services, "We use Redis", ChangeOptions(), source=source
            )

    assert team.list_records() == []


@pytest.mark.parametrize("source_kind", ["thread", "notes"])
def test_message_erased_during_action_item_extraction_creates_no_task(team, fake_llm, source_kind):
    text = "The blue folder goes to the auditor"

    def erase_during_call(_prompt_data):
        with team.services.database.begin_transaction() as session:
            deletion.erase_message(
                session, session.scalars(select(Message).where(Message.text.contains(text))).one()
            )
        return {"items": [{"kind": "task", "text": text, "evidence": [{"message": 1, "quote": text}]}]}

    fake_llm.set_response("ExtractionResponse", {"items": []})
    thread = team.send_message("mia", text) if source_kind == "thread" else None
    fake_llm.set_response("ExtractionResponse", erase_during_call)
    turn = team.mention_bot(
        "lead", "action items" if thread else f"action items\n{text}\nThanks", thread=thread
    )

    assert team.list_records() == []
    if thread:
        assert "has changed since you asked" in turn.text
    else:  # the request itself was erased
        assert turn.replies == []
