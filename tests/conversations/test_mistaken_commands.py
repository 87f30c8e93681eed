"""Text that resembles a command changes no state, and an edit never reverts a record action."""

from sqlalchemy import select

from tuskmate.storage.models.directory import Channel, ProjectAdmin
from tuskmate.storage.models.records import RecordVersion


def snapshot_mutable_state(team):
    with team.services.database.begin_transaction() as session:
        channel_columns = (
            Channel.project_id,
            Channel.shared,
            Channel.paused,
            Channel.retention_days,
            Channel.on_call_id,
        )
        statements = [select(*channel_columns), select(ProjectAdmin.person_id), select(RecordVersion.change)]
        return [session.execute(statement).all() for statement in statements]


def test_question_or_report_resembling_command_changes_no_state(team):
    team.set_channel("dev", private=True, members=["lead", "bob"])
    team.mention_bot("lead", "create project apollo")
    team.send_message("lead", "/save We deploy on Tuesdays")
    task_message = team.mention_bot("lead", "todo @bob renew the cert by Friday")
    initial_state = snapshot_mutable_state(team)

    team.send_message("lead", "share?", thread=task_message)
    for text in (
        "共享？",
        "pause?",
        "添加管理员 @bob 需要什么权限？",
        "消息保留7天",
        "记录在哪里",
        "待办列表在哪里",
        "save button is broken on checkout",
        "为什么T-1延期到下个月15号",
        "@bob is on call?",
        "edit D-1 is this still right?",
        "创建项目失败了",
    ):
        team.mention_bot("lead", text)
        assert snapshot_mutable_state(team) == initial_state, text
    for text in ("/todo.txt is missing from the build", "/delete returns 500 on staging"):
        assert team.send_message("lead", text).replies == []
    assert "done" in team.mention_bot("lead", "can you mark T-1 done?").text


def test_product_name_is_not_parsed_as_record_key(team):
    team.send_message("lead", "/save Invoices are kept for seven years")
    message = team.send_message(
        "mia", "The edge cache lives in Cloudflare D1 because it is close to the workers"
    )
    for question in ("why is the edge cache in D1?", "what is in Cloudflare D1"):
        answer = team.mention_bot("mia", question)
        assert (message.id in answer.sources, "Invoices" in answer.text) == (True, False)
    assert "S-3" not in team.mention_bot("mia", "S3 history").text


def test_stale_click_or_edit_does_not_revert_record_action(team):
    mysql_message = team.send_message("mia", "We decided to use MySQL for the orders database")
    team.click_button("lead", mysql_message.get_button("confirm"))
    replace_button = team.send_message("lead", "/save We use PostgreSQL for the orders database").get_button(
        "replace"
    )
    team.click_button("lead", replace_button)
    team.mention_bot("lead", "undo D-1")
    assert "changed nothing" in team.click_button("lead", replace_button).text

    team.mention_bot("lead", "replace D-1 with D-2")
    assert (
        team.edit_message(mysql_message, "We decided to use MySQL for the big orders database").replies == []
    )
    assert [status for _, status, _ in team.list_records()] == ["superseded", "active"]

    misspelled_message = team.send_message(
        "mia", "We decided to keep the audit databse in Frankfurt", channel="ops"
    )
    team.mention_bot("lead", "delete D-3", channel="ops")
    team.edit_message(misspelled_message, "We decided to keep the audit database in Frankfurt")
    assert "Frankfurt" not in team.mention_bot("mia", "where is the audit database kept?").text


def test_edit_in_paused_channel_is_not_stored(team):
    message = team.send_message("mia", "Lunch is at noon")
    team.mention_bot("lead", "pause")
    team.edit_message(message, "The zebrafish acquisition closes on Friday")
    assert "closes on" not in team.mention_bot("lead", "zebrafish acquisition", channel="ops").text
