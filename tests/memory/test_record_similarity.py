from dataclasses import replace

import pytest

from tuskmate.inference.embeddings import LocalEmbedder
from tuskmate.memory import directory
from tuskmate.memory.records import similarity
from tuskmate.memory.records.subjects import find_records_by_subject, find_subjects, load_lexicon
from tuskmate.storage.models.records import Kind, Record
from tuskmate.text.tokenization import extract_terms


def list_close_record_keys(services, text):
    with services.database.begin_transaction() as session:
        channel = directory.find_channel(session, "terminal", "dev")
        matches = similarity.find_similar_records(
            session, services, text, channel_ids=[channel.id], kind=Kind.DECISION
        )
        return [match.record.key for match in matches if match.is_close]


def test_every_synonym_matches_its_subject_and_has_index_terms():
    for subject, synonyms in load_lexicon().items():
        for synonym in synonyms:
            assert subject in find_subjects(synonym), synonym
            assert extract_terms(synonym), synonym


@pytest.mark.parametrize(
    ("text", "subjects"),
    [
        ("改用ＰＯＳＴＧＲＥＳ", {"database"}),
        ("Stand-ups move to ten", {"stand-up"}),
        ("GitHub Actions it is", {"ci"}),
        ("The city is precise", set()),
    ],
)
def test_find_subjects_matches_normalized_whole_words(text, subjects):
    assert find_subjects(text) == subjects


def test_decisions_without_shared_terms_match_by_subject_even_without_embeddings(team, tmp_path):
    team.send_message("lead", "/save We store orders in MySQL")
    assert "replace" not in team.send_message("lead", "/save Builds run on Jenkins").actions

    services_without_embedder = replace(team.services, embedder=LocalEmbedder(str(tmp_path)))
    for services in (team.services, services_without_embedder):
        assert list_close_record_keys(services, "改用 Postgres") == ["D-1"]
        assert list_close_record_keys(services, "流水线迁到云效") == ["D-2"]
        assert list_close_record_keys(services, "团建改去厦门") == []


@pytest.mark.both_stacks
def test_subject_lookup_excludes_other_channels(team):
    team.send_message("lead", "/save CI runs on GitHub Actions")
    team.send_message("lead", "/save Code lives on GitHub")
    team.send_message("lead", "/save 流水线用 Jenkins", channel="ops")
    with team.services.database.begin_transaction() as session:
        channel = directory.find_channel(session, "terminal", "dev")
        is_decision = Record.kind == Kind.DECISION
        ids_by_subject = find_records_by_subject(
            session, ["ci", "cache"], channel_ids=[channel.id], condition=is_decision
        )
        assert {
            subject: [session.get(Record, record_id).key for record_id in ids]
            for subject, ids in ids_by_subject.items()
        } == {
            "ci": ["D-1"],
            "cache": [],
        }
