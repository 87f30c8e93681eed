"""Recurring problems: counting, the four response levels, incidents and resolution."""

import threading
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import event, select

from bot import ingestion
from skills.problems import on_call
from skills.request import ChannelContext
from tests.servers import wait_until
from tuskmate.core.errors import CommandError, OperatorError, PermissionDeniedError
from tuskmate.core.events import ChannelInfo, MessageEvent, UserInfo
from tuskmate.jobs import job_queue
from tuskmate.jobs.payloads import IndexMessages
from tuskmate.memory import access, directory, outbox, problems
from tuskmate.memory.dependencies import DependencySet
from tuskmate.memory.ingestion import store_messages
from tuskmate.memory.problems import reports
from tuskmate.storage.models.directory import Person
from tuskmate.storage.models.outbox import Post
from tuskmate.storage.models.problems import Report

REPORT_TEXT = "the staging database is refusing connections"
MONDAY = datetime(2027, 1, 11, 10, tzinfo=UTC)


def get_timestamp(minutes):
    return MONDAY + timedelta(minutes=minutes)


def build_report_event(user, text, channel="dev"):
    return MessageEvent(
        platform="terminal",
        channel=ChannelInfo(id=channel),
        id=user,
        author=UserInfo(id=user),
        text=text,
        mentions_bot=True,
    )


def list_problems(team):
    with team.services.database.begin_transaction() as session:
        rows = problems.list_problem_rows(
            session, access.build_operator_principal(session), include_closed=True
        )
    return [(row["key"], row["status"], row["reports"]) for row in rows]


def list_mentions(team):
    with team.services.database.begin_transaction() as session:
        replies = filter(None, map(outbox.load_reply, session.scalars(select(Post).order_by(Post.id))))
        return [span.text for reply in replies for block in reply.blocks for span in block.spans if span.ping]


@pytest.mark.every_platform
def test_repeated_reports_get_past_fix_then_escalate_to_owner_and_store_new_fix(team):
    team.set_channel("dev", members=["lead", "mia", "lin", "wang", "sam"])
    team.send_message("lead", "数据库以后由 @mia 负责")
    old_report = team.mention_bot("sam", REPORT_TEXT, at=MONDAY - timedelta(days=60))
    old_fix = team.send_message(
        "sam", "resolved: restarted pgbouncer", thread=old_report, at=MONDAY - timedelta(days=60)
    )

    first_turn = team.mention_bot("lin", "staging 数据库连不上", at=get_timestamp(0))
    assert "restarted pgbouncer" in first_turn.text
    assert old_fix.id in first_turn.sources
    second_turn = team.send_message("lin", "试过了，还是不行", thread=first_turn, at=get_timestamp(5))
    assert "2 次报告" in second_turn.text
    assert "pgbouncer" not in second_turn.text

    team.mention_bot("wang", "production 数据库连不上", at=get_timestamp(15))
    third_turn = team.mention_bot("wang", "预发的数据库我也连不上了", at=get_timestamp(20))
    assert "根本原因" in third_turn.text
    assert list_mentions(team) == []
    fourth_turn = team.mention_bot("sam", "can't connect to the staging DB", at=get_timestamp(40))
    for expected in ("4 reports from 3 people", "logs", "you own this", "restarted pgbouncer", "还是不行"):
        assert expected in fourth_turn.text
    team.send_message("sam", "still broken", thread=fourth_turn, at=get_timestamp(45))
    assert list_mentions(team) == ["mia"]

    resolution = team.send_message(
        "mia", "resolved: pool exhausted, raised to 200", thread=fourth_turn, at=get_timestamp(50)
    )
    assert sorted(list_mentions(team)[1:]) == ["lin", "sam", "wang"]
    assert list_problems(team) == [("P-1", "resolved", 1), ("P-2", "resolved", 5), ("P-3", "open", 1)]
    assert (
        "raised to 200"
        in team.mention_bot("sam", "how did we fix the staging database?", at=get_timestamp(60)).text
    )
    recurrence = team.mention_bot("lin", "staging database is down", at=get_timestamp(600))
    assert "raised to 200" in recurrence.text
    assert resolution.id in recurrence.sources


def test_owner_on_other_platform_gets_direct_message(installation):
    slack, feishu = installation.start("slack", "feishu")
    slack.set_channel("sf", members=["lead", "sam"], project="atlas")
    feishu.set_channel("sh", members=["lead", "mia", "lin"], project="atlas")
    feishu.send_message("lead", "数据库以后由 @mia 负责", channel="sh")
    feishu.mention_bot("lin", "紧急！staging 数据库连不上", channel="sh")

    assert "handed this over to mia" in slack.mention_bot("sam", REPORT_TEXT, channel="sf").text
    (direct_message,) = feishu.get_new_messages()
    assert direct_message.only_to == "mia"
    assert REPORT_TEXT in direct_message.text


def test_llm_matches_reports_and_repeated_suggestion_is_dropped(team, fake_llm):
    steps = iter(["Restart the client.", "Restart the client.", "Look at the gateway's limits."])
    fake_llm.set_response("NextStep", lambda prompt_data: {"text": next(steps)})
    fake_llm.set_response("SameProblem", {"number": 1, "confidence": 0.8})
    team.send_message("lead", "@tuskmate on call @lead")

    first_turn = team.mention_bot("lin", "the VPN keeps dropping", at=get_timestamp(0))
    assert "Restart the client." in first_turn.text
    second_turn = team.mention_bot("sam", "I get kicked off the VPN constantly", at=get_timestamp(20))
    assert "2 reports from 2 people" in second_turn.text
    assert "Restart" not in second_turn.text
    assert (
        "gateway's limits"
        in team.mention_bot("lin", "still broken", thread=first_turn, at=get_timestamp(40)).text
    )
    assert [call.prompt_data["failed"] for call in fake_llm.calls if call.schema_name == "NextStep"][-1] == [
        "Restart the client."
    ]

    uncertain_turn = team.mention_bot("wang", "VPN disconnects when my laptop sleeps", at=get_timestamp(60))
    escalation = team.click_button("wang", uncertain_turn.get_button("same_problem"))
    for expected in ("hasn't fixed it", "you're on call", "Restart the client.", "gateway's limits"):
        assert expected in escalation.text


def test_uncertain_match_requires_reporter_confirmation(team):
    team.mention_bot("lin", "PDF export is broken")
    assert "same_problem" not in team.mention_bot("lin", "login is failing with a 500").actions
    assert "same_problem" not in team.mention_bot("lin", "payment is failing with a 500").actions
    question = team.mention_bot("sam", "CSV export is broken")
    assert team.click_button("wang", question.get_button("same_problem")).replies[0].only_to == "wang"
    confirmation = team.click_button("sam", question.get_button("new_problem"))
    assert "done already" in team.click_button("lead", question.get_button("same_problem")).text
    assert [report_count for *_, report_count in list_problems(team)] == [1, 1, 1, 1]

    team.click_button("sam", confirmation.get_button("resolve"), "freed the temp folder")
    assert team.list_records("fact") == [("F-1", "proposed", "freed the temp folder")]
    assert "Which problem" in team.mention_bot("lin", "resolved: rolled back").text
    team.mention_bot("lin", "P-2 已解决：回滚了配置")
    listing = team.mention_bot("lin", "problems").text
    assert [key in listing for key in ("P-1", "P-2", "P-3", "P-4")] == [True, False, True, False]


def test_confirm_match_rejects_admin_of_another_channel_and_unknown_report(team):
    team.set_channel("dev", members=["lead", "lin", "sam"])
    team.set_channel("ops", members=["wang"])
    team.mention_bot("lin", "PDF export is broken")
    assert "same_problem" in team.mention_bot("sam", "CSV export is broken").actions

    with team.services.database.begin_transaction() as session:
        channel = directory.find_channel(session, "terminal", "ops")
        person = session.scalars(select(Person).filter_by(external_id="wang")).one()
        channel.inviter_id = person.id
        principal = access.build_principal(session, person, channel)
        assert access.has_admin_rights(session, principal, channel)
        report_id = session.scalars(select(Report.id).where(Report.candidate_problem_id.is_not(None))).one()

        def confirm_match(report_id):
            options = {"is_same": True, "now": MONDAY, "language": "en"}
            reports.confirm_match(session, principal, team.services, report_id, DependencySet(), **options)

        with pytest.raises(PermissionDeniedError):
            confirm_match(report_id)
        with pytest.raises(CommandError, match="changed_meanwhile"):
            confirm_match(report_id + 1)


def test_observed_reports_get_no_reply_below_incident_threshold(team):
    team.set_channel("dev", members=["lead"])
    reply_texts = [
        team.send_message(f"user{index}", text, at=get_timestamp(minutes)).text
        for index, (minutes, text) in enumerate(
            [
                (0, "the website is down"),
                (20, "官网打不开了"),
                (21, "getting a 502 on the homepage"),
                (22, "site is down for me too"),
                (23, "网站挂了"),
                (24, "the site is down"),
            ]
        )
    ]
    assert [bool(text) for text in reply_texts] == [False, False, False, True, False, True]
    assert "is an incident" in reply_texts[3]
    assert "top priority" in reply_texts[5]
    assert list_mentions(team) == ["lead"]


def test_how_to_question_is_answered_and_escalates_once_at_threshold(team):
    team.send_message("lead", "/save fact: To reset your VPN password, open the self-service portal")
    for question in ("what does error 502 mean?", "上次数据库连不上是怎么解决的？", "staging database"):
        assert "resolve" not in team.mention_bot("lin", question).actions
    turns = [team.mention_bot("lin", "how do I reset my VPN password?") for _ in range(6)]
    assert all("self-service portal" in turn.text for turn in turns)
    assert ["keeps coming back" in turn.text for turn in turns] == [False] * 4 + [True, False]


def test_count_excludes_deleted_out_of_scope_and_expired_reports(team):
    team.set_channel("leads", private=True, members=["lead"])
    first_turn = team.mention_bot("lin", REPORT_TEXT, at=get_timestamp(0))
    team.edit_message(first_turn, f"@tuskmate {REPORT_TEXT}")
    assert "2 reports" in team.mention_bot("lead", REPORT_TEXT, channel="leads", at=get_timestamp(20)).text
    second_turn = team.mention_bot("sam", REPORT_TEXT, at=get_timestamp(40))
    assert "2 reports" in second_turn.text
    team.delete_message(second_turn)
    assert "1 report" in team.mention_bot("sam", "problems", at=get_timestamp(60)).text

    resolution = team.mention_bot(
        "lead", "resolved: rotated the secret key", channel="leads", at=get_timestamp(70)
    )
    assert {reply.channel for reply in resolution.replies} == {"leads"}
    assert "1 report" in team.mention_bot("sam", "problems", at=get_timestamp(80)).text
    recurrence = team.mention_bot("lin", REPORT_TEXT, at=MONDAY + timedelta(days=5))
    assert "P-2" in recurrence.text
    assert "secret" not in recurrence.text


@pytest.mark.both_stacks
def test_concurrent_and_duplicate_reports_are_each_counted_once(team):
    team.set_channel("dev", members=["lead", "a", "b", "c", "d"])
    team.installation.stop()
    for user in "abcd" * 2:
        ingestion.ingest_event(team.services, build_report_event(user, REPORT_TEXT))
    team.installation.restart_bot()
    assert list_problems(team) == [("P-1", "open", 4)]
    assert list_mentions(team) == ["lead"]


def test_imported_reports_are_not_counted_but_their_fix_is_offered(team):
    team.set_channel("dev", members=["lead"])
    event_fields = {
        "platform": "terminal",
        "channel": ChannelInfo(id="dev"),
        "at": MONDAY - timedelta(days=60),
    }
    text_by_user = {"a": REPORT_TEXT, "b": "staging db is down", "c": "can't connect to the staging database"}
    history = [
        MessageEvent(**event_fields, id=user, author=UserInfo(id=user), text=text)
        for user, text in text_by_user.items()
    ]
    history.append(
        MessageEvent(
            **event_fields, id="fix", thread="a", author=UserInfo(id="b"), text="fixed: restarted pgbouncer"
        )
    )
    with team.services.database.begin_transaction() as session:
        store_messages(
            session, team.services.settings, directory.find_channel(session, "terminal", "dev"), history
        )
        job_queue.enqueue_job(session, IndexMessages())
    assert (team.wait_until_idle().replies, list_problems(team)) == ([], [])

    first_turn = team.mention_bot("lin", "staging 数据库连不上")
    assert "fix" in first_turn.sources
    assert "pgbouncer" not in team.send_message("lin", "还是不行", thread=first_turn).text


def test_synonyms_file_extends_dictionary(tmp_path):
    (path := tmp_path / "synonyms.toml").write_text('[parts]\ndb = ["Atlas", "大象"]', encoding="utf-8-sig")
    dictionary = problems.load_dictionary(path)
    assert (
        dictionary.extract_features("ＡＴＬＡＳ is down").components
        == dictionary.extract_features("数据库挂了").components
        == {"database"}
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "No such file"), (b"[parts", "Expected"), (b'[parts]\ndb = "x"', "parts.db"), (b"\xff", "UTF-8")],
)
def test_invalid_synonyms_file_raises_error_with_cause(tmp_path, content, cause):
    if content:
        (tmp_path / "synonyms.toml").write_bytes(content)
    with pytest.raises(OperatorError, match=cause):
        problems.load_dictionary(tmp_path / "synonyms.toml")


def test_follow_up_that_names_attempted_fix_counts_for_same_problem(team):
    first_turn = team.mention_bot("tom", "staging login returns 502")
    team.send_message("tom", "restarted nginx, still broken", thread=first_turn)
    assert list_problems(team) == [("P-1", "open", 2)]
    assert "same_problem" in team.mention_bot("mia", "测试环境登录又 502 了").actions


def test_report_counted_during_advice_call_is_matched_by_llm(team, fake_llm):
    team.set_channel("dev", members=["lead", "lin", "sam"])
    team.set_channel("ops", members=["lead", "lin", "sam"])
    release_event = threading.Event()
    first_text = "the VPN keeps dropping"

    def suggest_step(prompt_data):
        if prompt_data["reports"] == [first_text]:
            release_event.wait(60)
        return {"text": f"Check {prompt_data['reports'][0]}."}

    fake_llm.set_response("NextStep", suggest_step)
    fake_llm.set_response("SameProblem", {"number": 1, "confidence": 0.9})
    try:
        ingestion.ingest_event(team.services, build_report_event("lin", first_text))
        wait_until(lambda: fake_llm.calls)
        ingestion.ingest_event(
            team.services, build_report_event("sam", "I get kicked off the VPN constantly", "ops")
        )
        wait_until(lambda: list_problems(team) == [("P-1", "open", 1)])
    finally:
        release_event.set()
    assert "2 reports from 2 people" in team.wait_until_idle().text
    assert list_problems(team) == [("P-1", "open", 2)]


def test_follow_up_to_answered_question_counts_both_and_excludes_the_answer(team):
    team.send_message("lead", "/save fact: Error 502 on the gateway means a timeout: restart the proxy")
    question = team.mention_bot("lin", "what does error 502 on the gateway mean?")
    assert "restart the proxy" in question.text
    follow_up = team.mention_bot("lin", "still broken", thread=question)
    assert "2 reports" in follow_up.text
    assert "restart the proxy" not in follow_up.text
    team.mention_bot("lin", "still broken", thread=question)
    escalation = team.mention_bot("lin", "still broken", thread=question)
    assert "restart the proxy" in escalation.text.partition("Already tried")[2]


def test_listing_query_count_is_independent_of_problem_count(team):
    def count_listing_queries():
        statements = []
        with team.services.database.begin_transaction() as session:
            context = ChannelContext.for_channel(
                team.services, session, directory.find_channel(session, "terminal", "dev")
            )
            event.listen(
                session.connection(), "before_cursor_execute", lambda *args: statements.append(args[2])
            )
            on_call.show_problems(context)
        return len(statements)

    def escalate_problem(component):
        team.set_channel(component, members=["lead", f"{component}_dev"])
        team.send_message("lead", f"@tuskmate on call @{component}_dev", channel=component)
        for _ in range(2):
            team.mention_bot(f"{component}_user", f"urgent: {component} is down", channel=component)

    team.set_channel("dev", members=["lead"])
    escalate_problem("login")
    initial_query_count = count_listing_queries()
    escalate_problem("payment")
    escalate_problem("database")
    assert team.mention_bot("lead", "problems").text.count("handed to") == 3
    assert count_listing_queries() == initial_query_count
