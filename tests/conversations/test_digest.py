from datetime import date, datetime, timedelta

import pytest
from sqlalchemy import event

from tests.conversations.test_summarize import supersede_record
from tuskmate.core.errors import PermissionDeniedError
from tuskmate.jobs.payloads import SendDigests
from tuskmate.memory import access, directory
from tuskmate.memory.operations import health, stats
from tuskmate.memory.records import ledger
from tuskmate.memory.summaries import changes, digests, home, window
from tuskmate.storage.models.records import Kind, Record, Status

MONDAY = datetime.fromisoformat("2025-01-13T15:00+08:00")
TUESDAY_SEND_TIME = datetime.fromisoformat("2025-01-14T09:00+08:00")
DAY = timedelta(days=1)


def add_task(team, user, text, *, status=Status.ACTIVE, due=None, channel="dev"):
    with team.services.database.begin_transaction() as session:
        task = Record(
            kind=Kind.TASK,
            status=status,
            text=text,
            due=due,
            sent_at=MONDAY,
            channel_id=directory.find_channel(session, "terminal", channel).id,
            assignee_id=directory.find_person(session, "terminal", user).id,
        )
        ledger.add_record(session, task, ledger.ChangeContext(None, MONDAY))


def test_digest_is_sent_once_at_nine_in_channel_timezone_and_language(team, installation):
    assert "管理员" in team.mention_bot("mia", "开启日报", at=MONDAY).text
    assert "09:00（UTC+08:00）" in team.mention_bot("lead", "开启日报", at=MONDAY).text
    team.send_message("lead", "/保存 每周二发布", at=MONDAY)
    team.send_message("mia", "/保存 日志保留三十天", at=MONDAY)
    add_task(team, "mia", "发压测报告", due=date(2025, 1, 13))

    assert team.run_periodic_task(SendDigests, at=TUESDAY_SEND_TIME - timedelta(minutes=1)).replies == []
    (digest,) = team.run_periodic_task(SendDigests, at=TUESDAY_SEND_TIME).replies
    assert (digest.channel, digest.only_to) == ("dev", None)
    for phrase in (
        "决策变动\n• D-1 每周二发布",
        "逾期任务\n• T-1 发压测报告",
        "等待确认\n• D-2 日志保留三十天",
    ):
        assert phrase in digest.text
    installation.restart_bot()
    assert team.run_periodic_task(SendDigests, at=TUESDAY_SEND_TIME + timedelta(minutes=5)).replies == []
    assert team.run_periodic_task(SendDigests, at=TUESDAY_SEND_TIME + DAY).replies == [], (
        "no activity since the last digest"
    )

    team.send_message("lead", "/保存 周五不发布", at=MONDAY + 2 * DAY)
    assert (
        team.run_periodic_task(SendDigests, at=TUESDAY_SEND_TIME + 2 * DAY + timedelta(hours=5)).replies == []
    ), "after SEND_DEADLINE"
    delayed_digest = team.run_periodic_task(SendDigests, at=TUESDAY_SEND_TIME + 3 * DAY).text
    assert ("周五不发布" in delayed_digest, "每周二发布" in delayed_digest) == (True, False)

    team.mention_bot("lead", "digest off", at=MONDAY + 4 * DAY)
    team.send_message("lead", "/保存 接口都要写文档", at=MONDAY + 4 * DAY)
    assert team.run_periodic_task(SendDigests, at=TUESDAY_SEND_TIME + 4 * DAY).replies == []
    assert "接口都要写文档" in team.mention_bot("mia", "digest", at=TUESDAY_SEND_TIME + 4 * DAY).text


@pytest.mark.both_stacks
def test_personal_changes_list_requester_items_first(team):
    team.set_channel("leads", private=True, members=["lead", "mia"])
    team.send_message("mia", "Good morning", at=MONDAY)
    team.send_message("lead", "/save We deploy on Tuesdays", at=MONDAY - 30 * DAY)
    team.send_message("lead", "/save Logs are kept for thirty days", at=MONDAY - 30 * DAY)
    team.send_message("lead", "/save We deploy on Fridays", at=MONDAY)
    supersede_record(team, "D-1", "D-3", at=MONDAY)
    team.send_message("lead", "@mia that was a lovely talk", at=MONDAY)
    add_task(team, "mia", "Send the load test report")
    add_task(team, "mia", "Draft the salary bands", channel="leads")
    add_task(team, "lead", "Book the venue")

    response = team.mention_bot("mia", "What changed that affects me?", at=TUESDAY_SEND_TIME)
    assert response.replies[0].only_to == "mia"
    offsets = [
        response.text.index(phrase) for phrase in ("load test", "lovely talk", "Fridays", "superseded by D-3")
    ]
    assert offsets == sorted(offsets)
    assert not any(phrase in response.text for phrase in ("salary", "venue", "thirty days"))
    assert "salary" in team.send_direct_message("mia", "有什么和我有关的变化？", at=TUESDAY_SEND_TIME).text
    assert "No record changed" in team.mention_bot("mia", "what did I miss today?", at=TUESDAY_SEND_TIME).text


def test_home_page_is_private_and_limited_to_channel_scope(team):
    team.set_channel("leads", private=True, members=["lead", "mia"])
    team.send_message("lead", "/save We deploy on Tuesdays")
    team.send_message("mia", "/save Logs are kept for thirty days")
    add_task(team, "mia", "Send the load test report")
    add_task(team, "mia", "Draft the salary bands", channel="leads")

    home_page = team.mention_bot("mia", "home")
    assert home_page.replies[0].only_to == "mia"
    assert all(phrase in home_page.text for phrase in ("load test", "Nothing is waiting", "Tuesdays"))
    assert "salary" not in home_page.text
    assert "salary" in team.send_direct_message("mia", "主页").text

    team.click_button("mia", home_page.get_button("done", "T-1"))
    team.click_button("lead", team.send_direct_message("lead", "home").get_button("confirm", "D-2"))
    assert [status for _, status, _ in team.list_records()] == ["active", "active", "done", "active"]


def build_principal(session, user):
    person, channel = (
        directory.find_person(session, "terminal", user),
        directory.find_channel(session, "terminal", "dev"),
    )
    return access.build_principal(session, person, channel)


def test_use_cases_check_role_and_scope_of_principal(team):
    team.set_channel("leads", private=True, members=["lead"])
    team.send_message("lead", "The salary review is on Monday", channel="leads", at=MONDAY)
    team.send_message("mia", "Good morning", at=MONDAY)
    with team.services.database.begin_transaction() as session:
        member, operator = build_principal(session, "mia"), access.build_operator_principal(session)
        for use_case, *arguments in (
            (digests.enable_digest, team.services.settings),
            (digests.disable_digest,),
            (digests.claim_digest, TUESDAY_SEND_TIME),
            (health.get_health, team.services),
            (stats.get_usage_totals,),
        ):
            with pytest.raises(PermissionDeniedError):
                use_case(session, member, *arguments)
        message_filter = window.MessageFilter([directory.find_channel(session, "terminal", "leads").id])
        assert window.get_last_message_time(session, operator, message_filter) == MONDAY
        assert window.get_last_message_time(session, member, message_filter) is None


def test_query_count_of_digest_changes_and_home_is_independent_of_record_count(team):
    def add_records(index):
        team.send_message("lead", f"/save Service {index} listens on port 80{index}", at=MONDAY)
        team.send_message(f"user{index}", f"@mia thanks for review {index}", at=MONDAY)
        add_task(team, "mia", f"Write report {index}", due=MONDAY.date())
        add_task(team, "mia", f"Review chapter {index}", status=Status.PROPOSED)

    def count_queries(expected_mention_count):
        statements = []
        with team.services.database.begin_transaction() as session:
            principal = build_principal(session, "mia")
            event.listen(session, "do_orm_execute", statements.append)
            digest = digests.get_digest(session, principal, TUESDAY_SEND_TIME)
            result = changes.get_personal_changes(
                session, principal, start=MONDAY, today=TUESDAY_SEND_TIME.date()
            )
            page = home.get_home_page(session, principal)
            records = [
                *digest.overdue_tasks,
                *result.own_records,
                *page.pending_records,
                *page.recent_decisions,
            ]
            assert all(record.versions and record.channel.name for record in records)
            assert len({message.author_name for message in result.mentions}) == expected_mention_count
        return len(statements)

    team.send_message("mia", "Good morning", at=MONDAY)
    add_records(0)
    initial_query_count = count_queries(1)
    for index in (1, 2):
        add_records(index)
    assert count_queries(3) == initial_query_count
