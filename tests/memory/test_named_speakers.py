"""Lookup of the speakers that a question names."""

import pytest
from sqlalchemy import event, insert

from tuskmate.core.clock import get_utc_now
from tuskmate.core.events import ChannelInfo, MessageEvent, UserInfo
from tuskmate.memory import directory, ingestion
from tuskmate.memory.search.question import parse_question
from tuskmate.storage.models.directory import Person

pytestmark = pytest.mark.both_stacks

CASES = [
    ("Ｍｉａ Chen", "what did MIA say?", True),
    ("Mia Chen", "is miami the new region?", False),
    ("Maximiliane Straße", "what is @maximiliane strasse's plan?", True),
    ("Maximiliane", "what did maximilian say?", False),
    ("O’Neil", "what did o'neil say?", True),
    ("J Smith", "what did j smith say?", True),
    ("李明", "上周李明说了什么", True),
    ("Tom", "问一下tom的进度", True),
    ("小王", "李明说了什么", False),
]


def store_message(session, settings, channel_name, author):
    channel_info = ChannelInfo(id=channel_name)
    channel = directory.upsert_channel(session, "terminal", channel_info)
    post = MessageEvent(platform="terminal", channel=channel_info, id=author.id, author=author, text="hello")
    (message,) = ingestion.store_messages(session, settings, channel, [post])
    return message


def find_speaker_ids(session, query, channel_id):
    return parse_question(session, query, channel_ids=[channel_id], now=get_utc_now()).speaker_ids


def test_names_match_after_normalization_and_only_within_scope(services):
    with services.database.begin_transaction() as session:
        for index, (name, query, is_named) in enumerate(CASES):
            author = UserInfo(id=f"u{index}", name=name)
            message = store_message(session, services.settings, f"c{index}", author)
            expected_ids = [message.author_id] if is_named else []
            assert find_speaker_ids(session, query, message.channel_id) == expected_ids, name


def test_renamed_person_matches_only_the_new_name(services):
    with services.database.begin_transaction() as session:
        message = store_message(session, services.settings, "dev", UserInfo(id="u1", name="Mia"))
        session.get_one(Person, message.author_id).name = "Noor"
        assert find_speaker_ids(session, "what did noor say?", message.channel_id) == [message.author_id]
        assert find_speaker_ids(session, "what did mia say?", message.channel_id) == []


def test_lookup_loads_no_unrelated_people(services):
    row_counts = []

    def record_row_count(state):
        result = state.invoke_statement().freeze()
        row_counts.append(len(result().all()))
        return result()

    with services.database.begin_transaction() as session:
        message = store_message(session, services.settings, "dev", UserInfo(id="u1", name="Mia"))
        rows = [{"platform": "slack", "external_id": f"U{index}", "name": "Mia"} for index in range(50)]
        session.execute(insert(Person), rows)
        event.listen(session, "do_orm_execute", record_row_count)
        longest_query = "mia " + "".join(map(chr, range(0x4E00, 0x4E00 + 2_000)))
        assert find_speaker_ids(session, longest_query, message.channel_id) == [message.author_id]
    assert row_counts == [1]
