import itertools
import os
import random
import socket
import string
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from unittest import mock

import numpy as np
import pytest

from tests.servers import wait_until
from tests.vectors import is_in_chroma, is_index_loaded, load_vector_index
from tuskmate.core.events import ChannelInfo, MessageEvent, UserInfo
from tuskmate.core.settings import Settings
from tuskmate.inference.embeddings import LocalEmbedder, RemoteEmbedder
from tuskmate.memory import directory, ingestion, search
from tuskmate.memory.erasure import deletion
from tuskmate.memory.search import vector_search
from tuskmate.memory.search.candidates import MAX_EXACT_SCAN_ROWS
from tuskmate.services import Services
from tuskmate.storage.embedded_vector_store import LOAD_REQUEST_THRESHOLD, EmbeddedVectorStore
from tuskmate.storage.models.index import MessageEmbedding
from tuskmate.storage.models.messages import Message
from tuskmate.storage.models.records import Kind, Record, Status
from tuskmate.storage.vector_store import ServerVectorStore, VectorKey, VectorStoreUnavailableError

NOW = datetime(2026, 6, 17, 12, tzinfo=UTC)
SESSIONS = "We keep login sessions in Redis because Postgres was too slow"
CHAT = [
    SESSIONS,
    "新功能先灰度百分之五的用户",
    "网关又报ERR_CONN_1042了",
    "Lunch is at noon, in the usual place",
    "Kafka consumer lag was high again this morning",
    "Backups run every night and are kept for 30 days",
    "Has anyone seen my charger?",
    "The staging server moved to Frankfurt",
]


class SearchFixture:
    """The search index without a worker: nothing is embedded until `embed_all_messages` is called."""

    def __init__(self, services):
        self.services, self._message_ids = services, itertools.count()

    def send_message(
        self,
        *texts,
        channel="dev",
        user="lin",
        at=NOW - timedelta(days=400),
        interval=timedelta(days=1),
        thread=None,
    ):
        channel_info = ChannelInfo(id=channel)
        common_fields = {
            "platform": "terminal",
            "channel": channel_info,
            "author": UserInfo(id=user, name=user),
            "thread": thread,
        }
        events = [
            MessageEvent(
                id=f"m{next(self._message_ids)}", text=text, at=at + index * interval, **common_fields
            )
            for index, text in enumerate(texts)
        ]
        with self.services.database.begin_transaction() as session:
            return ingestion.store_messages(
                session,
                self.services.settings,
                directory.upsert_channel(session, "terminal", channel_info),
                events,
            )

    def embed_all_messages(self):
        while self.count_unembedded_items():
            self.run_batches(search.embed_pending_items, limit=1000)

    def run_batches(self, generator_function, **options):
        with self.services.database.session_factory() as session:
            session.commit_at_each_yield(generator_function(session, self.services, **options))

    def count_unembedded_items(self):
        with self.services.database.begin_transaction() as session:
            return search.count_unembedded_items(session, self.services)

    def search_messages(self, query, **options):
        with self.services.database.begin_transaction() as session:
            dev = directory.upsert_channel(session, "terminal", ChannelInfo(id="dev"))
            return search.search_messages(
                session, self.services, query, channel_ids=[dev.id], now=NOW, **options
            )

    def search_and_rerank(self, query, **options):
        return search.rerank_hits(self.search_messages(query, **options), self.services.reranker)

    def search_texts(self, query, **options):
        return [hit.message.text for hit in self.search_messages(query, **options).hits]

    def replace_services(self, **overrides):
        self.services = replace(self.services, **overrides)

    def has_vector(self, message):
        return self.services.vector_store.has_vectors(
            self.services.embedder.name, [VectorKey(message.channel_id, message.id)]
        )


@pytest.fixture
def history(stack, embedder):
    with mock.patch.dict(os.environ, stack):
        services = replace(Services.from_settings(Settings()), embedder=embedder)
    yield SearchFixture(services)
    services.vector_store.close()
    services.database.engine.dispose()


@pytest.mark.both_stacks
def test_keyword_search_is_immediate_and_semantic_search_follows_embedding(history):
    history.send_message(*CHAT)
    for _ in range(2):
        for query, expected in [("灰度", 1), ("ｅｒｒ_conn_1042", 2), ("BACKUP", 5), ("charger", 6)]:
            assert history.search_texts(query)[0] == CHAT[expected]
        history.embed_all_messages()
    assert history.search_texts("备份保留多久？")[0] == CHAT[5]
    history.send_message("The invoice exporter now writes Parquet")
    result = history.search_and_rerank("what does the invoice exporter write?")
    assert result.confident and "Parquet" in result.messages[0].text


@pytest.mark.parametrize("with_embeddings", [True, False])
def test_small_project_without_answer_is_not_confident(history, with_embeddings, tmp_path):
    history.send_message(*CHAT)
    history.embed_all_messages()
    if not with_embeddings:
        history.replace_services(embedder=LocalEmbedder(str(tmp_path)))
    for query in ["where do we keep login sessions?", "灰度", "how long are backups kept?"]:
        assert history.search_and_rerank(query).confident, query
        assert history.search_messages(query).keyword_only == (not with_embeddings)
    for query in [
        "who approves travel expenses?",
        "年会在哪里开？",
        "has anyone seen my charger?",
        "",
        "\0%_",
    ]:
        assert not history.search_and_rerank(query).confident, query


@pytest.mark.both_stacks
def test_channels_out_of_scope_change_neither_hits_nor_scores(history):
    history.send_message(*CHAT)
    history.embed_all_messages()

    def get_ranking():
        result = history.search_messages("what did Mia say of Redis sessions in May?")
        return search.rerank_hits(result, history.services.reranker).confident, [
            (hit.message.text, hit.score) for hit in result.hits
        ]

    initial_ranking = get_ranking()
    secrets = (f"Redis sessions, secret {index}" for index in range(40))
    history.send_message(*secrets, channel="board", user="Mia", at=NOW - timedelta(days=45))
    history.embed_all_messages()
    assert get_ranking() == initial_ranking


@pytest.mark.both_stacks
def test_reply_is_found_by_its_question(history):
    history.send_message(*CHAT)
    history.send_message(
        "Which port does the gateway use?", "8443", at=NOW - timedelta(days=9), interval=timedelta(hours=3)
    )
    (root,) = history.send_message("Who has the signing certificate?", at=NOW - timedelta(days=5))
    history.send_message("Coffee is ready", at=NOW - timedelta(days=4))
    history.send_message("Priya, in her safe", thread=root.external_id, at=NOW - timedelta(days=2))
    history.embed_all_messages()
    assert "8443" in history.search_texts("what is the gateway's port?")[:2]
    assert "Priya, in her safe" in history.search_texts("where is the signing certificate?")[:2]


def test_question_ranks_below_statement(history):
    history.send_message(
        *CHAT, "The payroll vendor is Acme. Coffee, anyone?", "Is the payroll vendor Acme or Initech?"
    )
    history.embed_all_messages()
    assert history.search_texts("who is the payroll vendor?")[0].startswith("The payroll vendor is Acme")


def test_reply_is_found_by_preceding_messages(history):
    history.send_message(*CHAT)
    conversation = [
        "The warehouse robots keep rebooting",
        "Looking",
        "Logs pulled",
        "A display buffer overflows",
    ]
    history.send_message(*conversation, at=NOW - timedelta(days=9), interval=timedelta(minutes=2))
    history.embed_all_messages()
    assert set(history.search_texts("why did the robots restart?")[:4]) == set(conversation)


@pytest.mark.both_stacks
def test_speaker_and_period_named_in_query_rank_first(history):
    history.send_message(
        "The release is blocked by tests", user="Mia Chen", at=datetime(2024, 3, 5, tzinfo=UTC)
    )
    history.send_message("The release is blocked by legal", user="王伟", at=datetime(2024, 5, 5, tzinfo=UTC))
    history.send_message("The release is blocked by design", user="tom", at=datetime(2024, 7, 5, tzinfo=UTC))
    history.embed_all_messages()
    for query, blocker in [
        ("what did mia say about the release?", "tests"),
        ("王伟说 release 怎么了", "legal"),
        ("what blocked the release in March 2024?", "tests"),
        ("what blocked the release in May?", "legal"),
    ]:
        assert history.search_texts(query)[0].endswith(blocker), query


def test_search_applies_aliases_deduplication_and_exclusions(history):
    first_message, *_ = history.send_message("k8s is upgraded", "Lunch is ready", "lunch is ready!")
    assert history.search_texts("kubernetes") == []
    assert history.search_texts("kubernetes", aliases={"Kubernetes": ["k8s"]})[0] == first_message.text
    assert first_message.text not in history.search_texts("k8s lunch", exclude=[first_message.id])
    assert history.search_texts("lunch") == ["lunch is ready!", first_message.text]


@pytest.mark.both_stacks
def test_erased_and_edited_text_is_removed_from_every_index(history):
    erased_message, edited_message, *_ = history.send_message(*CHAT)
    history.embed_all_messages()
    load_vector_index(history.services)
    with history.services.database.begin_transaction() as session:
        deletion.erase_message(session, session.get(Message, erased_message.id))
        deletion.apply_edit(session, session.get(Message, edited_message.id), "全量上线")
    assert {SESSIONS, ""}.isdisjoint(history.search_texts(SESSIONS))
    history.embed_all_messages()
    assert not history.search_and_rerank("灰度").confident
    assert (history.has_vector(erased_message), history.has_vector(edited_message)) == (False, True)


@pytest.mark.both_stacks
def test_vectors_are_rebuilt_after_collection_loss_and_embedding_model_change(history, fake_llm):
    first_message, *_ = history.send_message(*CHAT)
    history.embed_all_messages()
    history.run_batches(search.check_vectors)
    assert history.count_unembedded_items() == 0

    history.services.vector_store.delete_collections()
    history.run_batches(search.check_vectors)
    history.embed_all_messages()
    load_vector_index(history.services)
    assert history.has_vector(first_message)

    original_embedder = history.services.embedder
    history.replace_services(embedder=RemoteEmbedder("fake", fake_llm.url, None))
    assert (history.count_unembedded_items(), history.search_texts("redis")[0]) == (len(CHAT), SESSIONS)
    history.embed_all_messages()
    history.run_batches(search.check_vectors)
    assert history.search_texts("frankfrut")[0] == CHAT[-1]
    load_vector_index(history.services)
    assert history.has_vector(first_message)
    history.replace_services(embedder=original_embedder)
    assert not is_in_chroma(history.services, first_message)


def test_large_history_is_searched_with_and_without_chroma(history, fake_llm):
    history.replace_services(embedder=RemoteEmbedder("fake", fake_llm.url, None))
    generator = random.Random(1)
    noise = ("".join(generator.choices(string.ascii_lowercase, k=12)) for _ in range(MAX_EXACT_SCAN_ROWS))
    history.send_message(*CHAT, *noise, interval=timedelta(hours=2))
    history.send_message("stagingserver", channel="board")
    history.embed_all_messages()
    assert history.search_texts("stagingserver")[0] == CHAT[-1]
    assert not is_index_loaded(history.services)

    for _ in range(LOAD_REQUEST_THRESHOLD - 1):
        assert not history.search_messages("stagingserver").keyword_only
    wait_until(lambda: is_index_loaded(history.services))
    assert history.search_texts("stagingserver")[0] == CHAT[-1]
    assert all(path.name.startswith("tuskmate.db") for path in history.services.settings.home.iterdir())

    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        history.replace_services(
            vector_store=ServerVectorStore(f"http://127.0.0.1:{closed_socket.getsockname()[1]}")
        )
        result = history.search_messages("redis")
        assert (result.hits[0].message.text, result.keyword_only) == (SESSIONS, True)
        with pytest.raises(VectorStoreUnavailableError):
            history.run_batches(search.check_vectors)


@pytest.mark.both_stacks
def test_sql_scan_orders_embedded_messages_in_scope_by_similarity(history, monkeypatch):
    monkeypatch.setattr(vector_search, "ROWS_PER_QUERY", 3)
    stored_messages = history.send_message(*CHAT)
    history.send_message(SESSIONS, channel="board")
    history.embed_all_messages()
    history.send_message(*["not embedded yet"] * 4)
    vectors = history.services.embedder.embed_texts(CHAT)
    expected_ids = [stored_messages[index].id for index in np.argsort(-vectors @ vectors[0])[:3]]

    with history.services.database.begin_transaction() as session:
        scan = partial(vector_search.scan_vectors, session, history.services, vectors[0], limit=3)
        assert scan(channel_ids=[stored_messages[0].channel_id]) == expected_ids
        assert scan(channel_ids=[]) == []


@pytest.mark.both_stacks
def test_vector_filter_applies_before_limit(history):
    vectors = np.random.default_rng(1).normal(size=(203, 16)).astype(np.float32)
    vectors[3:, 0] += 50
    keys = [VectorKey(channel_id=1 if index < 3 else 2, message_id=index) for index in range(len(vectors))]
    store = history.services.vector_store
    if isinstance(store, EmbeddedVectorStore):
        store.load_vectors("model", [])
    store.upsert_vectors("model", keys, list(vectors / np.linalg.norm(vectors, axis=1)[:, None]))
    assert sorted(store.find_nearest("model", vectors[5], channel_ids=[1], limit=3)) == [0, 1, 2]


@pytest.mark.both_stacks
def test_records_are_found_by_keyword_then_across_languages_after_embedding(history):
    (dev_message,), (board_message,) = (
        history.send_message("hello"),
        history.send_message("hello", channel="board"),
    )
    rows = [(text, dev_message, Status.ACTIVE) for text in CHAT]
    rows += [(SESSIONS, board_message, Status.ACTIVE), (SESSIONS, dev_message, Status.DISMISSED)]
    records = [
        Record(
            key=f"D-{index}",
            kind=Kind.DECISION,
            status=status,
            text=text,
            channel_id=message.channel_id,
            sent_at=NOW,
        )
        for index, (text, message, status) in enumerate(rows)
    ]
    with history.services.database.begin_transaction() as session:
        session.add_all(records)
        search.index_terms(session, records)

    def find_relevant_keys(query):
        filters = {
            "channel_ids": [dev_message.channel_id],
            "kinds": [Kind.DECISION],
            "statuses": [Status.ACTIVE],
        }
        with history.services.database.begin_transaction() as session:
            hits = search.search_records(session, history.services, query, **filters)
        return [hit.record.key for hit in hits if hit.relevant]

    assert find_relevant_keys("login sessions") == ["D-0"]
    history.embed_all_messages()
    assert find_relevant_keys("备份保留多久？") == ["D-5"]
    assert find_relevant_keys("who approves travel expenses?") == []


@pytest.mark.both_stacks
def test_message_edited_during_embedding_stays_pending(history, monkeypatch):
    edited_message, _ = history.send_message(*CHAT[:2])
    services = history.services
    get_embeddings = services.embedder.get_embeddings

    def edit_and_embed(texts):
        assert not session.in_transaction()
        if texts:
            with services.database.begin_transaction() as other_session:
                other_session.get_one(Message, edited_message.id).text = "edited text"
        return get_embeddings(texts)

    monkeypatch.setattr(services.embedder, "get_embeddings", edit_and_embed)
    with services.database.session_factory() as session:
        cached_message = session.get_one(Message, edited_message.id)  # keeps a stale row in the identity map
        session.commit_at_each_yield(search.embed_pending_items(session, services, limit=10))
        assert session.get(MessageEmbedding, cached_message.id) is None
    assert history.count_unembedded_items() == 1
