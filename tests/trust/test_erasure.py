import random
import re
import string
import zipfile
from datetime import timedelta
from itertools import batched
from pathlib import Path
from unittest import mock

import pytest
from sqlalchemy import select, update

from tests.formats.test_format_1 import DATA_DIRECTORY
from tests.residual_data import find_residual_text, find_vector_files, read_files
from tests.vectors import load_vector_index
from tuskmate.core.clock import get_utc_now
from tuskmate.core.events import ChannelInfo, MessageEvent, UserInfo
from tuskmate.core.replies import build_paragraph, build_reply
from tuskmate.jobs import job_queue
from tuskmate.jobs.payloads import HandleAction, RunWatchdog, SendRestateRequests, WriteSummaries
from tuskmate.memory import dependencies, directory, ingestion, outbox
from tuskmate.memory.erasure import deletion
from tuskmate.storage.models.index import MessageEmbedding
from tuskmate.storage.models.jobs import Job, JobState
from tuskmate.storage.models.messages import Message, Stage
from tuskmate.storage.models.outbox import Post
from tuskmate.storage.models.records import Record, RecordSource
from tuskmate.storage.vector_store import VectorKey
from tuskmate.text import typos
from workers import purge

DECISION_TEXT = "We decided to use Zanzibars for the login sessions"


def list_quotes(team):
    with team.services.database.begin_transaction() as session:
        return list(session.scalars(select(RecordSource.quote).order_by(RecordSource.id)))


@pytest.mark.both_stacks
def test_deleted_message_is_erased_from_tables_files_and_vectors(team):
    turn = team.send_message("mia", f"{DECISION_TEXT}, key sk-proj-{'a1B2c3D4' * 6}")
    team.send_message("tom", "定了，支付网关下周迁移到新集群")
    team.run_periodic_task(WriteSummaries, at=get_utc_now() + timedelta(days=1, hours=12))
    assert "Zanzibars" in team.mention_bot("tom", "what did we decide about login sessions?").text
    assert "Zanzibars" in team.list_records("decision")[0][2]
    assert not find_residual_text(team, "a1B2c3D4")
    with team.services.database.begin_transaction() as session:
        stored_message = session.scalars(select(Message).filter_by(external_id=turn.id)).one()
        session.add(
            Job(
                task=HandleAction.task,
                ordering_key="x",
                state=JobState.FAILED,
                payload={"text": DECISION_TEXT},
            )
        )
    vector_lookup = (team.services.embedder.name, [VectorKey(stored_message.channel_id, stored_message.id)])
    load_vector_index(team.services)
    assert team.services.vector_store.has_vectors(*vector_lookup)

    team.delete_message(turn)

    assert not find_residual_text(team, "Zanzibars")
    assert not team.services.vector_store.has_vectors(*vector_lookup)
    assert team.list_records("decision")[0] == ("D-1", "deleted", "")
    assert "Zanzibars" not in team.mention_bot("tom", "what did we decide about login sessions?").text


def test_deleted_message_leaves_no_vector_bytes(team):
    text, home = "the vault is behind Zanzibar", team.services.settings.home
    load_vector_index(team.services)
    turn = team.send_message("mia", text)
    (vector,) = team.services.embedder.embed_texts([text])
    assert find_vector_files(home, vector)

    team.delete_message(turn)

    assert not find_vector_files(home, vector)
    assert not find_residual_text(team, "Zanzibar")


def test_chroma_directory_of_earlier_release_is_deleted(installation):
    home = Path(installation.variables["TUSKMATE_HOME"])
    with zipfile.ZipFile(DATA_DIRECTORY) as archive:
        archive.extractall(home, [name for name in archive.namelist() if name.startswith("chroma/")])
    chroma_directory = home / "chroma"
    assert read_files(chroma_directory)
    (team,) = installation.start("terminal")

    team.run_periodic_task(RunWatchdog)

    assert not chroma_directory.exists()


def test_erasures_in_large_database_share_one_delayed_purge(team):
    services, generator = team.services, random.Random(1)
    words = ["".join(generator.choices(string.ascii_lowercase, k=12)) for _ in range(3000)]
    event_fields = {
        "platform": "terminal",
        "channel": ChannelInfo(id="dev"),
        "author": UserInfo(id="mia", name="mia"),
        "at": get_utc_now(),
    }
    with services.database.begin_transaction() as session:
        channel = directory.upsert_channel(session, "terminal", event_fields["channel"])
        message_ids = [
            message.id
            for batch in batched(words, 50, strict=True)
            for message in ingestion.store_messages(
                session,
                services.settings,
                channel,
                [MessageEvent(id=word[:6], text=word, **event_fields) for word in batch],
            )
        ]
        session.execute(update(Message).values(embedded_with=services.embedder.name, stage=Stage.PROCESSED))
        session.add(MessageEmbedding(item_id=0, model="padding", vector=bytes(25_000_000)))

    with mock.patch.object(purge, "BYTES_PER_DELAY_SECOND", 1):  # the delay reaches its maximum
        for start in range(3):
            with services.database.begin_transaction() as session:
                deletion.erase_messages(session, message_ids[start::10])
            team.wait_until_idle()
    erased_words = [word for start in range(3) for word in words[start::10]]
    assert find_words(services.settings.home, erased_words)
    with services.database.begin_transaction() as session:
        (job,) = session.scalars(select(Job)).all()
        assert job.due_at <= get_utc_now() + timedelta(minutes=2)
        job.due_at = get_utc_now()
        session.info[job_queue.QUEUE_CHANGED] = True
    team.wait_until_idle()

    assert not find_words(services.settings.home, erased_words)
    assert find_words(services.settings.home, words[3:4])


def find_words(directory, words):
    """Return those of the 12-letter `words` whose first 9 letters, which stemming keeps, are in any file."""
    prefixes = {
        letter_sequence[start : start + 9].decode()
        for content in read_files(directory).values()
        for letter_sequence in re.findall(rb"[a-z]{9,}", content)
        for start in range(len(letter_sequence) - 8)
    }
    return [word for word in words if word[:9] in prefixes]


def test_confirmed_record_loses_only_text_copied_from_deleted_message(team, fake_llm):
    item = {
        "kind": "decision",
        "text": "Login state lives in a key-value store",
        "reason": "because of the Quokka audit",
        "rejected": ["Wombatdb"],
        "things": [{"kind": "technology", "name": "Zanzibars"}],
        "evidence": [{"message": 1, "quote": DECISION_TEXT}],
    }
    fake_llm.set_response("ExtractionResponse", {"items": [item]})
    turn = team.send_message("mia", f"{DECISION_TEXT}, not Wombatdb, because of the Quokka audit")
    team.mention_bot("lead", "confirm D-1")

    team.delete_message(turn)

    assert team.list_records() == [("D-1", "active", "Login state lives in a key-value store")]
    assert not find_residual_text(team, "Zanzibars", "Quokka", "Wombatdb")


def test_deleting_command_or_record_erases_text_from_both(team):
    save_turn = team.send_message("lead", "/save We deploy from Zanzibar")
    edit_turn = team.mention_bot("lead", "edit D-1 Releases leave from Quokka, reason: the Wombat outage")
    team.delete_message(save_turn)
    assert team.list_records() == [("D-1", "active", "Releases leave from Quokka")]
    assert not find_residual_text(team, "Zanzibar")

    team.delete_message(edit_turn)
    team.mention_bot("lead", "undo D-1")
    assert team.list_records() == [("D-1", "active", "")]
    assert not find_residual_text(team, "Quokka", "Wombat")
    assert "D-1" in team.run_periodic_task(SendRestateRequests).text

    team.send_message("lead", "/save fact: 机房在桑给巴尔")
    team.mention_bot("lead", "edit F-1 The racks stand in Timbuktu")
    assert "Deleted by lead" in team.mention_bot("lead", "delete F-1").text
    assert not find_residual_text(team, "桑给巴尔", "Timbuktu")


def test_proposal_falls_back_only_to_source_in_its_access_scope(team):
    team.set_channel("leads", private=True)
    first_turn = team.send_message("mia", "/save We deploy on TUESDAYS")
    second_turn = team.send_message("tom", "/save we deploy on Tuesdays.")
    team.send_message("ana", "/save We deploy on tuesdays!", channel="leads")
    assert len(list_quotes(team)) == 3

    team.delete_message(first_turn)
    assert team.list_records() == [("D-1", "proposed", "we deploy on Tuesdays.")]
    assert "mia" not in team.mention_bot("tom", "show D-1").text

    team.delete_message(second_turn)
    assert team.list_records() == [("D-1", "deleted", "")]


def test_edit_erases_record_text_unless_it_corrects_typo(team):
    turn = team.send_message("mia", "We decided to deploy every relaese on Tuesdays")
    team.mention_bot("lead", "confirm D-1")
    confirmed_records = team.list_records()

    team.edit_message(turn, "We decided to deploy every release on Tuesdays")
    assert team.list_records() == confirmed_records
    assert list_quotes(team) == ["We decided to deploy every release on Tuesdays"]

    team.edit_message(turn, "We decided to deploy every release on Thursdays")
    assert [text for *_, text in team.list_records()] == [
        "",
        "We decided to deploy every release on Thursdays",
    ]
    assert not find_residual_text(team, "relaese", "on Tuesdays")


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected"),
    [
        ("use Postgress for the the ledgre", "Use Postgres for the ledger.", True),
        ("we dont deploy on Tuesdys", "we don’t deploy on Tuesdays", True),
        ("登陆态用 Redis", "登录态用Redis。", True),
        ("we deploy on Tuesdays", "we deploy on Thursdays", False),
        ("keep the logs for 30 days", "keep the logs for 90 days", False),
        ("keep the logs for 1.5 days", "keep the logs for 15 days", False),
        ("登录态用 JWT", "登录态不用 JWT", False),
        ("下周三前发出来", "下周五前发出来", False),
        ("支付由小王负责", "支付由小李负责", False),
        ("we will now ship it", "we will not ship it", False),
        ("we can ship it", "we can't ship it", False),
        ("@maria sends the report", "@mario sends the report", False),
        ("Daniel owns billing", "Daniela owns billing", False),
        ("include the tests", "exclude the tests", False),
        ("alert when load > 5", "alert when load < 5", False),
        ("we ship it", "we ship it?", False),
    ],
)
def test_typo_detection_rejects_changes_of_meaning(old_text, new_text, expected):
    assert typos.is_typo_correction(old_text, new_text) is expected


@pytest.mark.both_stacks
@pytest.mark.parametrize("change", ["delete", "edit"])
def test_reply_built_during_erasure_is_discarded(team, change):
    turn = team.send_message("mia", "the vault is behind Zanzibar")
    with team.services.database.begin_transaction() as session:
        message, dependency_set = (
            session.scalars(select(Message).filter_by(external_id=turn.id)).one(),
            dependencies.DependencySet(),
        )
        dependency_set.add_sources(message)
        reply = build_reply(build_paragraph(message.text))
        team.delete_message(turn) if change == "delete" else team.edit_message(turn, "never mind")
        outbox.add_post(session, Post(channel=message.channel, language="en"), reply, dependency_set)
    assert not team.wait_until_idle().replies
    assert not find_residual_text(team, "Zanzibar")


def test_deleting_one_task_keeps_the_others_from_the_same_notes(team):
    team.mention_bot(
        "lead", "action items\n- @mia to audit Zanzibar by Friday\n- @tom to send the report by Friday"
    )
    team.mention_bot("lead", "delete T-1")
    assert [status for _, status, _ in team.list_records()].count("deleted") == 1
    assert "report" in team.list_records()[1][2]
    assert not find_residual_text(team, "Zanzibar")
    with team.services.database.begin_transaction() as session:
        deletion.erase_message(session, session.scalars(select(Record)).all()[1].sources[0].message)
    assert team.list_records()[1][2] == ""
