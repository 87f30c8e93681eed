from datetime import datetime, timedelta, timezone

import pytest

from tests.conversations.test_extraction import build_item, import_history
from tuskmate.jobs.payloads import SendOverdueReminders

TUESDAY = datetime(2027, 1, 12, 7, tzinfo=timezone(timedelta(hours=8)))  # still Monday in UTC
NOTES = """action items
Weekly sync
The demo went well.
Next steps:
- mia: update the runbook by Friday
- I will book the room
"""


@pytest.mark.both_stacks
def test_extracted_task_is_confirmed_reminded_once_and_completed(team):
    team.set_channel("dev", members=["小王", "mia"])
    proposal_turn = team.send_message("lin", "@小王 下周三前把压测报告发出来", at=TUESDAY)
    assert "执行人：小王 · 截止 2027-01-20" in proposal_turn.text
    assert team.click_button("mia", proposal_turn.get_button("confirm")).replies[0].only_to == "mia"
    team.click_button("小王", proposal_turn.get_button("confirm"))
    assert "T-1" in team.mention_bot("小王", "我的任务", at=TUESDAY).text
    assert "no open tasks" in team.mention_bot("mia", "my tasks").text

    assert (
        team.run_periodic_task(SendOverdueReminders, at=TUESDAY + timedelta(days=8, hours=16)).replies == []
    )
    reminder = team.run_periodic_task(SendOverdueReminders, at=TUESDAY + timedelta(days=9, hours=3))
    assert [(reply.channel, reply.only_to) for reply in reminder.replies] == [(None, "小王")]
    assert team.run_periodic_task(SendOverdueReminders, at=TUESDAY + timedelta(days=10)).replies == []
    team.click_button("小王", reminder.get_button("done"))
    assert team.list_records()[0][1] == "done"


def test_ambiguous_assignee_name_prompts_for_choice(team):
    team.set_channel("dev", members=["王伟", "王芳"])
    proposal_turn = team.send_message("lin", "小王下周三前把压测报告发出来", at=TUESDAY)
    assert "1. 王伟  2. 王芳" in proposal_turn.text
    assert "执行人：王芳" in team.send_message("lin", "第二个", thread=proposal_turn, at=TUESDAY).text
    team.click_button("lead", proposal_turn.get_button("assign"))  # the button is stale
    assert "T-1" in team.mention_bot("王芳", "我的待办").text


def test_commands_and_buttons_reschedule_reassign_and_complete_task(team):
    team.set_channel("dev", members=["mia", "tom"])
    create_turn = team.mention_bot("lead", "todo @mia renew the certificate by 02/03", at=TUESDAY)
    assert "which day “02/03” means" in create_turn.text
    assert "due 2027-01-15" in team.mention_bot("mia", "reschedule T-1 to Friday", at=TUESDAY).text
    assert "截止 2027-01-17" in team.mention_bot("mia", "T-1 延期两天", at=TUESDAY).text
    assert "due 2027-01-24" in team.mention_bot("mia", "postpone T-1 by a week", at=TUESDAY).text
    assert team.mention_bot("tom", "done T-1").replies[0].only_to == "tom"

    reassign_turn = team.mention_bot("mia", "reassign t-1 to @tom")
    assert "for tom" in reassign_turn.text and team.list_records()[0][1] == "proposed"
    confirm_turn = team.click_button("tom", reassign_turn.get_button("confirm"))
    assert "no date" in team.click_button("tom", confirm_turn.get_button("reschedule"), "whenever").text
    assert "for mia" in team.click_button("lead", confirm_turn.get_button("reassign"), "Mia").text

    team.mention_bot("mia", "T-1 done?")
    assert team.list_records()[0][1] == "active"
    team.mention_bot("mia", "done", thread=create_turn)
    assert team.list_records()[0][1] == "done"


def test_action_items_are_extracted_once_from_notes_and_threads(team):
    team.set_channel("dev", members=["mia"])
    list_turn = team.mention_bot("lin", NOTES, at=TUESDAY)
    assert "update the runbook by Friday · for mia · due 2027-01-15" in list_turn.text
    assert "for lin" not in list_turn.text

    root = team.send_message("lin", "How do we get the release out?")
    team.send_message("mia", "I'll write the release notes by Thursday", thread=root)
    assert "release notes by Thursday · 执行人：mia" in team.mention_bot("lin", "待办", thread=root).text
    assert len(team.list_records("task")) == 3


def test_overdue_reminder_skips_imported_and_out_of_scope_tasks(team):
    team.set_channel("dev", members=["lin", "mia"])
    import_history(team, ["I'll send the load test report by tomorrow"])
    team.click_button("lead", team.mention_bot("lead", "tasks").get_button("confirm"))
    team.set_channel("leads", private=True)
    team.mention_bot("lead", "todo @mia prepare the layoff list by Friday", channel="leads", at=TUESDAY)
    assert [status for _, status, _ in team.list_records()] == ["active", "active"]
    assert team.run_periodic_task(SendOverdueReminders, at=TUESDAY + timedelta(days=30)).replies == []


def test_new_owner_replaces_previous_owner_of_same_subject_only(team):
    team.set_channel("dev", members=["Tom", "Mia"])
    proposal_turn = team.send_message("lead", "@Tom owns payments and search from now on")
    for key in ("O-1", "O-2"):
        team.click_button("lead", proposal_turn.get_button("confirm", key))
    new_owner_turn = team.send_message("lead", "支付模块以后由 @Mia 负责")
    assert team.mention_bot("lin", "who owns payments?").text.startswith("Tom owns payments.")

    replace_turn = team.click_button("lead", new_owner_turn.get_button("replace", "O-1"))
    answer = team.mention_bot("lin", "Who owns the payment service?").text
    assert answer.startswith("Mia owns") and "Tom" in answer.partition("Previous owner")[2]
    assert team.mention_bot("lin", "搜索是谁负责？").text.startswith("search 由 Tom 负责")
    assert "O-2" in team.mention_bot("lin", "what do we know about @Tom?").text
    assert "owns" not in team.mention_bot("lin", "who owns refunds?").text.partition("\n")[0]

    team.click_button("lead", replace_turn.get_button("undo"))
    assert team.mention_bot("lin", "支付谁负责").text.startswith("payments 由 Tom 负责")


def test_llm_assignee_is_rejected_for_sender_of_pasted_notes_and_ambiguous_name(team, fake_llm):
    booking = build_item("Book the room", (1, "I will book the room"), kind="task", assignee="lin")
    report = build_item("发压测报告", (1, "小王发压测报告"), kind="task", assignee="王伟", deadline="周五前")
    fake_llm.set_response("ExtractionResponse", {"items": [booking, report]})
    team.set_channel("dev", members=["王伟", "王芳"])
    list_turn = team.mention_bot(
        "lin", "action items\nI will book the room\n周五前，小王发压测报告", at=TUESDAY
    )
    assert team.list_records() == [("T-1", "proposed", "发压测报告")]
    assert "2027-01-15" in list_turn.text and "1. 王伟  2. 王芳" in list_turn.replies[-1].text
