import json

import pytest
import redis
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import select

from bot.terminal import listener
from bot.terminal.parser import InputLine
from skills.search.preferences import parse_preferences
from tests.conversations.test_answers import LOGIN_DECISION, build_llm_answer, list_answer_calls
from tuskmate.core.clock import get_utc_now
from tuskmate.core.errors import CommandError
from tuskmate.memory import access, directory, query_analysis
from tuskmate.memory.answering import feedback, preferences
from tuskmate.memory.answering.message_search import find_messages
from tuskmate.storage.models.directory import Person
from tuskmate.storage.models.outbox import Post
from tuskmate.storage.models.usage import Interaction
from tuskmate.text.excerpts import extract_excerpt
from workers.binding import bind_services

DIFF = "```\ndiff --git a/a.py b/a.py\n--- a/a.py\n+++ b/a.py\n@@ -1 +1 @@\n-x = 1\n+x = 2\n```"


@pytest.mark.every_platform
def test_follow_ups_resolve_per_thread_and_after_restart(installation, team):
    team.set_channel("dev", members=["lead", "mia", "bob"])
    team.mention_bot("lead", f"save {LOGIN_DECISION}")
    team.mention_bot("lead", "save We deploy on Tuesdays")
    team.mention_bot("lead", "todo @bob move login sessions to Redis by 2031-03-05")
    login_answer = team.mention_bot("mia", "what did we decide about login sessions, and why?")
    deploy_answer = team.mention_bot("mia", "when do we deploy?")
    assert login_answer.text.startswith("D-1")

    assert "for bob" in team.send_message("mia", "who owns that?", thread=login_answer).text
    installation.restart_bot()
    assert team.send_message("mia", "and when is it due?", thread=login_answer).text.startswith("T-1")
    assert team.send_message("mia", "谁负责？", thread=deploy_answer).text.startswith(
        "这件事没有已记录的负责人。\nD-2"
    )

    new_topic_answer = team.send_message("mia", "and deploys?", thread=login_answer).text
    assert "Tuesdays" in new_topic_answer
    assert "Redis" not in new_topic_answer
    for unaddressed_text in ("thanks!", "@bob do you agree?", "ok"):
        assert team.send_message("mia", unaddressed_text, thread=login_answer).replies == []
    assert team.send_message("bob", "why?", thread=deploy_answer).replies == []


def test_ordinal_selects_list_item_or_button(team):
    team.send_message("lead", "/save We deploy on Tuesdays")
    team.send_message("lead", "/save Invoices are kept for seven years")
    listing = team.mention_bot("mia", "decisions")
    second_key = "D-2" if listing.text.index("D-1") < listing.text.index("D-2") else "D-1"
    assert team.send_message("mia", "第二个", thread=listing).text.startswith(second_key)
    assert team.send_message("mia", "who decided that?", thread=listing).text.startswith(second_key)

    team.set_channel("dev", members=["wang1", "wang2"])
    with team.services.database.begin_transaction() as session:
        for person in session.scalars(select(Person).where(Person.name.startswith("wang"))):
            person.name = f"小王 ({person.name})"
    task_message = team.send_message("lead", "小王下周三前把压测报告发出来")
    assert task_message.actions.count("assign") == 2
    assert team.send_message("mia", "第二个", thread=task_message).replies == []
    assert "wang2" in team.send_message("lead", "第二个", thread=task_message).text


def test_fact_from_turn_two_is_retrieved_at_turn_sixty(team):
    assert "Which subject" in team.send_direct_message("mia", "who owns that?").text
    fact_message = team.send_direct_message("mia", "my test box is called falcon-7")
    assert fact_message.text == "Noted."
    # Ingest without waiting, so that each turn is queued behind the previous one.
    for index in range(57):
        text = "ok" if index % 8 else f"remember: item {index} is on shelf {index}"
        listener.ingest_line(
            team.services, InputLine(id=f"q{index}", user="mia", channel="dm-mia", text=text, direct=True)
        )
    assert [reply.text for reply in team.wait_until_idle().replies] == ["Noted."] * 8

    assert team.send_direct_message("mia", "what is my test box called?").sources == [fact_message.id]
    assert team.send_direct_message("mia", "谢谢").text == "不客气。"
    assert "falcon" not in team.mention_bot("bob", "what is the test box called?").text


@pytest.mark.both_stacks
def test_conversation_state_survives_cache_loss_but_not_source_deletion(
    installation, team, fake_llm, variables
):
    fake_llm.set_response(
        "Notes", {"goal": "ship the importer", "facts": ["box: falcon-7"], "summary": "On the importer."}
    )
    fake_llm.set_response("Answer", build_llm_answer())
    fact_message = team.send_direct_message("mia", "remember: my importer box is called falcon-7")
    for text in (
        "the importer is written in Go",
        "the importer has three stages",
        "the importer is nearly ready",
    ):
        team.send_direct_message("mia", f"remember: {text}")

    def ask_and_get_prompt(question):
        team.send_direct_message("mia", question)
        return str(list_answer_calls(fake_llm)[-1].prompt_data)

    assert "ship the importer" in ask_and_get_prompt("what is the importer written in?")
    if "REDIS_URL" in variables:
        cache = redis.Redis.from_url(variables["REDIS_URL"])
        assert 0 < cache.ttl("tuskmate:conversations:1") <= 1800
        cache.flushall()
    installation.restart_bot()
    assert "ship the importer" in ask_and_get_prompt("why?")

    new_topic_prompt = ask_and_get_prompt("when is the holiday party?")
    assert "box: falcon-7" in new_topic_prompt
    assert "ship the importer" not in new_topic_prompt
    assert "thread" not in list_answer_calls(fake_llm)[-1].prompt_data

    fake_llm.set_response("Notes", {"goal": "nothing"})
    team.delete_message(fact_message)
    assert "falcon" not in ask_and_get_prompt("what is the importer box called?")


def test_queued_messages_are_processed_in_order_with_bot_turns(team, fake_llm):
    team.set_channel("dev", members=["mia"])
    team.send_message("lead", "/save We deploy on Tuesdays")
    fake_llm.set_response("Answer", build_llm_answer("D-1", text="Every Tuesday."))
    for index, text in enumerate(["when do we deploy?", "why?"]):
        listener.ingest_line(
            team.services, InputLine(id=f"q{index}", user="mia", channel="dm", text=text, direct=True)
        )
    assert len(team.wait_until_idle().replies) == 2

    prompt_data = list_answer_calls(fake_llm)[-1].prompt_data
    assert prompt_data["about"] == "deploy"
    assert [turn["by"] for turn in prompt_data["thread"]] == ["mia", "you"]


def test_problem_report_is_routed_to_problem_skill(team):
    assert team.mention_bot("mia", "staging 数据库连不上").text.startswith("P-1")
    with team.services.database.begin_transaction() as session:
        assert session.scalar(select(Interaction.skill)) == "problem"


def test_stated_decision_is_saved_only_once(team):
    statement = team.mention_bot("lead", "remember: we decided to use Postgres for billing instead of MySQL")
    team.click_button("lead", statement.get_button("save"))
    assert "already" in team.click_button("lead", statement.get_button("save")).text
    assert team.list_records() == [
        ("D-1", "active", "we decided to use Postgres for billing instead of MySQL")
    ]


def test_preferences_ratings_and_suggestions_are_stored(team):
    team.set_channel("dev", members=["mia", "mia2"])
    with team.services.database.begin_transaction() as session:
        for account in session.scalars(select(Person).where(Person.name.startswith("mia"))):
            account.identity = "mia"
    team.send_direct_message("mia", "remember: answer me in Chinese")
    answer = team.mention_bot("mia2", "what is the capital of Peru?")
    assert "没有找到" in answer.text
    team.click_button("mia2", answer.get_button("unhelpful"))
    team.click_button("bob", answer.get_button("helpful"))
    with team.services.database.begin_transaction() as session:
        ratings = session.execute(
            select(Interaction.skill, Interaction.rating).order_by(Interaction.id)
        ).all()
    assert ratings == [("preference", None), ("answer", -1)]

    diff_message = team.mention_bot("bob", DIFF)
    assert diff_message.actions == ["review", "explain", "mute_suggestions"]
    assert "a.py" in team.click_button("bob", diff_message.get_button("review")).text
    assert "review" not in team.mention_bot("bob", "is it safe?", thread=diff_message).actions
    team.click_button("bob", diff_message.get_button("mute_suggestions"))
    assert team.mention_bot("bob", DIFF).actions == []


def test_long_thread_gets_summary_suggestion_once(team):
    root = team.send_message("bob", "lunch thread")
    for index in range(20):
        listener.ingest_line(
            team.services,
            InputLine(id=f"r{index}", user="bob", channel="dev", text=f"haha {index}", thread=root.id),
        )
    answer = team.mention_bot("mia", "where is lunch?", thread=root)
    assert "21 messages" in team.click_button("mia", answer.get_button("summarize")).text
    assert "summarize" not in team.mention_bot("mia", "and when?", thread=root).actions


@pytest.mark.parametrize(
    ("predicate", "positive_texts", "negative_texts"),
    [
        (
            query_analysis.is_context_dependent,
            "WHO OWNS THAT|and when?|第２个|为什么呢|它支持 SSO 吗|the last one|and mobile?|那移动端呢",
            "who owns billing?|how long does it take to deploy?|what happened this week?|why D-3?|灰度",
        ),
        (
            query_analysis.is_statement,
            "our staging is in Frankfurt|我的测试机叫 falcon-7",
            "the db key rotation plan for May|Kafka 的保留时间|tell me about the new billing plan|测试机在哪",
        ),
        (
            query_analysis.is_only_ordinal,
            "2|２。|The second one|选第二个吧|option 2|#1",
            "20|first we test|第二天|2 days",
        ),
        (
            parse_preferences,
            "以后简短一点|请用中文回答我|Always reply in English, please|keep it short|suggestions off",
            "Chinese|详细一点|remember: the docs are in Chinese|以后文档都用英文|how do I keep it short?",
        ),
    ],
)
def test_sentence_predicates_classify_examples(predicate, positive_texts, negative_texts):
    assert [text for text in positive_texts.split("|") if not predicate(text)] == []
    assert [text for text in negative_texts.split("|") if predicate(text)] == []


@settings(derandomize=True, max_examples=60)
@given(
    prefix=st.text("ab 你。\n", max_size=900),
    suffix=st.text("ab 你。\n", max_size=900),
    width=st.integers(140, 400),
)
def test_excerpt_fits_width_and_contains_match(prefix, suffix, width):
    excerpt = extract_excerpt(f"{prefix} needle {suffix}", "needle", width)
    assert "needle" in excerpt
    assert len(excerpt) <= width


def test_follow_up_uses_stored_ids_and_accepts_posts_without_them(team):
    team.send_message("lead", "/save We deploy on Tuesdays")
    team.send_message("lead", "/save Invoices are kept for seven years")
    listing = team.mention_bot("mia", "decisions")
    old_listing = team.mention_bot("mia", "decisions")
    with team.services.database.begin_transaction() as session:
        old_post, post = session.scalars(select(Post).order_by(Post.id.desc()).limit(2))
        post.body = json.loads(json.dumps(post.body).replace("D-", "Decision "))
        new_fields = {"found_nothing", "record_id", "message_id"}
        old_post.body = json.loads(
            json.dumps(old_post.body),
            object_hook=lambda fields: {name: fields[name] for name in fields.keys() - new_fields},
        )

    second_key = max(["D-1", "D-2"], key=listing.text.index)
    assert team.send_message("mia", "第二个", thread=listing).text.startswith(second_key)
    assert "Which subject" in team.mention_bot("mia", "the second one", thread=old_listing).text


def test_use_cases_do_nothing_for_principal_outside_channel(team):
    team.set_channel("leads", private=True, members=["lead"])
    team.send_message("bob", "Lunch is at noon")
    team.send_message("lead", "The Berlin office is closing in May", channel="leads")
    team.mention_bot("lead", "which office is closing?", channel="leads")

    with team.services.database.begin_transaction() as session:
        services = bind_services(team.services, session)
        channel = directory.find_channel(session, "terminal", "leads")
        interaction = session.scalars(select(Interaction)).one()
        for name, is_member in (("bob", False), ("lead", True)):
            person = session.scalars(select(Person).filter_by(name=name)).one()
            principal = access.build_principal(session, person, channel)
            result = find_messages(session, principal, services, "Berlin", now=get_utc_now(), limit=5)
            feedback.rate_answer(session, principal, interaction.post_id, 1)
            assert any("Berlin" in hit.message.text for hit in result.hits) == is_member
            assert interaction.rating == (1 if is_member else None)


@pytest.mark.parametrize("changes", [{"language": "fr"}, {"colour": "red"}, {"brief": "yes"}])
def test_invalid_preference_is_rejected(team, changes):
    team.send_message("mia", "Lunch is at noon")
    with team.services.database.begin_transaction() as session:
        person = session.scalars(select(Person).filter_by(name="mia")).one()
        principal = access.build_principal(
            session, person, directory.find_channel(session, "terminal", "dev")
        )
        with pytest.raises(CommandError):
            preferences.update_preferences(session, principal, {"suggestions": False, **changes})
        assert person.preferences == {}
