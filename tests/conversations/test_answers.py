import pytest

from tests.conversations.test_summarize import supersede_record
from tests.fakes.llm import DISTORTIONS, FAULTS
from tuskmate.core.clock import get_utc_now
from tuskmate.llm.client import estimate_token_count
from tuskmate.memory import directory, messages
from tuskmate.memory.records import ledger
from tuskmate.storage.models.records import Kind, Record, RecordConflict, Status

LOGIN_DECISION = "定了，登录态用 Redis session，不用 JWT，因为要能强制下线"


def build_llm_answer(*cited_ids, text="The model's words."):
    return {"answered": True, "text": text, "cited": list(cited_ids)}


def list_answer_calls(fake_llm):
    return [call for call in fake_llm.calls if call.schema_name == "Answer"]


def count_prompt_tokens(call):
    return sum(estimate_token_count(message["content"]) for message in call.body["messages"])


def create_record(team, message, text, *, channel=None, kind=Kind.DECISION, status=Status.ACTIVE):
    with team.services.database.begin_transaction() as session:
        source = messages.find_message(
            session, directory.find_channel(session, "terminal", message.channel), message.id
        )
        record_channel = directory.find_channel(session, "terminal", channel or message.channel)
        record = Record(
            kind=kind, text=text, status=status, channel_id=record_channel.id, sent_at=source.sent_at
        )
        ledger.add_record(
            session, record, ledger.ChangeContext(None, get_utc_now()), source=source, quote=source.text
        )
    team.wait_until_idle()


def test_slack_answer_quotes_decision_saved_on_feishu(installation):
    slack, feishu = installation.start("slack", "feishu")
    slack.set_channel("dev", members=["mia"], project="shop")
    feishu.set_channel("dev", members=["lead"], project="shop")
    feishu.mention_bot("lead", f"save {LOGIN_DECISION}")

    answer = slack.mention_bot("mia", "what did we decide about login sessions, and why?").text
    assert answer.startswith("D-1")
    assert LOGIN_DECISION in answer
    assert "confirmed by lead" in answer


def test_discussion_is_searchable_but_not_reported_as_decision(team):
    team.send_message("lead", "/save 事件总线用 Kafka")
    discussion_message = team.send_message("wang", "Kafka 的消息好像三天就没了，保留时间可能有点短")
    canary_message = team.send_message("lin", "今晚灰度的时候看到过ERR_CONN_1042这个码")
    team.send_message("bob", "what's the wifi password for the guest network?")
    password_reply = team.send_message("ann", "it's on the fridge door")

    no_decision_answer = team.mention_bot("mia", "我们定过 Kafka 的保留时间吗？")
    assert no_decision_answer.text.startswith("在本频道和项目的共享频道里没有找到")
    assert "不是答案" in no_decision_answer.text
    assert discussion_message.id in no_decision_answer.sources
    assert (
        team.mention_bot("mia", "灰度").sources
        == team.mention_bot("mia", "ERR_CONN_1042").sources
        == [canary_message.id]
    )
    assert password_reply.id in team.mention_bot("mia", "guest wifi password?").sources


def test_long_message_is_excerpted_at_the_match(team):
    filler = "Lots of routine words about nothing much. " * 500
    team.send_message("bob", f"{filler}The pager rota is kept in Opsgenie. {filler}")
    answer = team.mention_bot("mia", "where is the pager rota?").text
    assert "kept in Opsgenie" in answer
    assert len(answer) < 600


def test_answer_reveals_nothing_from_private_channel_outside_scope(team):
    team.set_channel("leads", private=True, members=["lead", "mia"])
    initial_answer = team.mention_bot("bob", "which office is closing?").text
    team.send_message("lead", "/save The Berlin office is closing in May", channel="leads")
    assert team.mention_bot("bob", "which office is closing?").text == initial_answer
    assert "Berlin" in team.send_direct_message("mia", "which office is closing?").text

    team.leave_channel("mia", "leads")
    assert "Berlin" not in team.send_direct_message("mia", "why?").text


def test_superseded_record_is_only_history_for_any_llm_citations(team, fake_llm):
    old_message = team.send_message("lead", "/save We deploy on Tuesdays")
    team.send_message("lead", "/save We deploy on Fridays")
    supersede_record(team, "D-1", "D-2")

    for cited_ids in (["D-1"], ["D-2", "D-1"], ["M1"], ["D-9"], []):
        fake_llm.set_response(
            "Answer",
            build_llm_answer(
                *cited_ids, text="On Tuesdays." if "D-2" not in cited_ids else "On Fridays now."
            ),
        )
        current_section, history_section = team.mention_bot(
            "mia", "when do we deploy?", thread=old_message
        ).text.split("History")
        assert current_section.startswith("D-2")
        assert "Tuesdays" not in current_section
        assert "superseded by D-2" in history_section
    assert all(
        "/save We deploy on Tuesdays" not in str(call.prompt_data) for call in list_answer_calls(fake_llm)
    )


def test_source_of_superseded_record_outside_scope_is_history(team, fake_llm):
    team.set_channel("leads", private=True)
    message = team.send_message("bob", "the invoices live in MySQL")
    create_record(team, message, "Invoices: MySQL", channel="leads")
    team.send_message("lead", "/save Invoices move to Oracle", channel="leads")
    supersede_record(team, "D-1", "D-2")
    fake_llm.set_response("Answer", build_llm_answer("M2", text="In MySQL."))

    answer = team.mention_bot("mia", "where do the invoices live?").text
    assert answer.startswith("History (no longer current)\n> the invoices live in MySQL")
    assert "Oracle" not in answer
    assert "D-" not in answer


def test_disputed_decision_is_shown_with_both_records(team, fake_llm):
    team.send_message("lead", "/save Web sessions stay on Redis")
    team.send_message("sam", "/save We're dropping Redis everywhere")
    with team.services.database.begin_transaction() as session:
        session.merge(RecordConflict(newer_id=2, older_id=1, disputed=True))

    for llm_response in (build_llm_answer("D-2"), "no JSON"):
        fake_llm.set_response("Answer", llm_response)
        decision_section, dispute_section = team.mention_bot("mia", "are we using Redis?").text.split(
            "Disputed"
        )
        assert decision_section.startswith("D-1")
        assert "lead: Web sessions stay on Redis" in dispute_section
        assert "sam: We're dropping Redis everywhere" in dispute_section


def test_summary_request_returns_stored_summary_first(team):
    message = team.send_message("bob", "the importer chokes on big files")
    assert "1 message" in team.mention_bot("mia", "what happened today?").text
    create_record(team, message, "Talk of the importer\nLunch plans", kind=Kind.SUMMARY)
    summary_answer = team.mention_bot("mia", "what has been happening lately?")
    assert summary_answer.text.startswith("S-1")
    assert message.id in summary_answer.sources
    assert "S-1" not in team.mention_bot("mia", "does the importer choke?").text


@pytest.mark.settings(TUSKMATE_CONTEXT_TOKENS="1000")
def test_prompt_fits_token_budget_and_shrinks_after_context_error(team, fake_llm):
    team.send_message("lead", "/save We deploy on Tuesdays")
    root = team.send_message("bob", "Thread on shipping")
    for index in range(8):
        team.send_message("bob", f"Remark {index}: " + "晚饭吃面条 and chatter, " * 40, thread=root)
    fake_llm.set_response("Answer", build_llm_answer("D-1", text="Tuesdays [M3]."))
    fake_llm.inject_fault("context_too_small", times=1)

    answer = team.mention_bot("mia", "when do we deploy?", thread=root)
    assert answer.text.startswith("Tuesdays.\nD-1")
    first_call, retry_call = list_answer_calls(fake_llm)
    assert count_prompt_tokens(retry_call) < count_prompt_tokens(first_call) <= 1000
    assert retry_call.prompt_data["records"][0]["id"] == "D-1"


@pytest.mark.settings(TUSKMATE_MODEL_TIMEOUT="0.2")
def test_answer_falls_back_to_evidence_after_any_llm_fault(installation, team, fake_llm):
    team.send_message("lead", "/save We deploy on Tuesdays")
    fake_llm.set_response("Answer", build_llm_answer("D-1"))
    recoverable_faults = {"think", "fenced", "no_usage"}
    outage_faults = (
        FAULTS - recoverable_faults - set(DISTORTIONS) - {"rejected", "unauthorized", "context_too_small"}
    )
    for fault in sorted(FAULTS, key=lambda fault: (fault in outage_faults, fault)):
        fake_llm.inject_fault(fault)
        answer = team.mention_bot("mia", "when do we deploy?").text
        assert "We deploy on Tuesdays" in answer, fault
        assert ("no usable reply" in answer) != (fault in recoverable_faults), fault
        if fault in outage_faults:
            installation.restart_bot()  # resets the LLM client's circuit breaker
