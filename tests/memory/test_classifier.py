"""The message classifier, on sentences that are not in its training set."""

from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tuskmate.core.settings import DEFAULT_EMBEDDING_MODEL
from tuskmate.inference.classifier import Label, classify_texts, classify_with_embedder
from tuskmate.inference.classifier.corpus import compute_fingerprint, read_examples
from tuskmate.inference.classifier.model import load_classifier
from tuskmate.inference.embeddings import LocalEmbedder
from tuskmate.text.normalization import normalize_text

PROPOSED_TEXTS = {
    "We decided to move the thumbnails to a separate bucket.": Label.DECISION,
    "会上定了，报表服务改用 ClickHouse": Label.DECISION,
    "@imani please update the price list by Thursday": Label.TASK,
    "我明天下班前把验收报告发给客户": Label.TASK,
    "Imani is responsible for the tax service from now on.": Label.OWNER,
    "以后对账系统由小邱负责": Label.OWNER,
}
UNPROPOSED_TEXTS = {
    "Who owns the tax service?": Label.QUESTION,
    "对账系统是谁负责的？": Label.QUESTION,
    "The thumbnail worker crashes with a timeout error": Label.PROBLEM,
    "对账页面打不开，一直报 500": Label.PROBLEM,
    "tried it, still the same error": Label.STILL_FAILING,
    "重启了，还是不行": Label.STILL_FAILING,
    "that fixed it, it works now": Label.RESOLVED,
    "问题解决了，现在正常了": Label.RESOLVED,
    "great, thanks!": Label.THANKS,
    "好的，谢谢啦": Label.THANKS,
    "Maybe we could try a separate bucket, I'm not sure.": Label.CHAT,
    "We haven't decided on the bucket yet.": Label.CHAT,
    "I'll be a bit late tonight, save me some pizza": Label.CHAT,
    "我觉得可以考虑 ClickHouse，不过还没定": Label.CHAT,
}


@pytest.fixture(params=["with vectors", "without vectors"])
def classifier(request, embedder):
    if request.param == "with vectors":
        return lambda text: classify_with_embedder(embedder, [text])[0]
    return lambda text: classify_texts([text], None)[0]


def test_weights_match_training_set_fingerprint():
    assert load_classifier().fingerprint == compute_fingerprint(read_examples()), (
        "run benchmarks/fit_classifier.py"
    )
    assert load_classifier().embedding_model == DEFAULT_EMBEDDING_MODEL


def test_training_examples_have_one_label_and_exclude_test_texts():
    labels = defaultdict(set)
    for example in read_examples():
        labels[normalize_text(example.text)].add(example.label)
    assert [text for text, text_labels in labels.items() if len(text_labels) > 1] == []
    assert labels.keys().isdisjoint(map(normalize_text, PROPOSED_TEXTS | UNPROPOSED_TEXTS))


@pytest.mark.parametrize(("text", "kind"), PROPOSED_TEXTS.items())
def test_decisions_tasks_and_owners_are_proposed(classifier, text, kind):
    classification = classifier(text)
    assert (classification.label, classification.proposal) == (kind, kind)
    assert classification.importance >= classification.confidence > 0.5


@pytest.mark.parametrize(("text", "kind"), UNPROPOSED_TEXTS.items())
def test_other_messages_are_labelled_and_not_proposed(classifier, text, kind):
    classification = classifier(text)
    assert (classification.label, classification.proposal) == (kind, None)
    assert classification.importance < 0.5


def test_fact_is_proposed_only_at_high_confidence(embedder):
    texts = [
        "Our backend is written in Elixir and our database is Postgres.",
        "Imani prefers short meetings.",
    ]
    high_confidence, low_confidence = classify_with_embedder(embedder, texts)
    assert high_confidence.proposal is Label.FACT
    assert (low_confidence.label, low_confidence.proposal) == (Label.FACT, None)


def test_classification_ignores_case_and_width(classifier):
    text = "OK, we'll go with plan 2 @imani"
    full_width_text = "".join(
        "\u3000" if character == " " else chr(ord(character) + 0xFEE0) for character in text
    )
    assert classifier(text) == classifier(text.upper()) == classifier(full_width_text)


def test_classification_normalizes_apostrophes():
    assert classify_texts(["we’ll drop it"], None) == classify_texts(["we'll drop it"], None)


def test_classification_ignores_specific_mentions_urls_and_numbers():
    first_result, second_result = classify_texts(
        ["@al read https://a.example by the 3rd", "@j.doe read http://b.test/x by the 23rd"], None
    )
    assert first_result == second_result


def test_other_embedding_model_uses_ngram_head(embedder):
    other_embedder = LocalEmbedder()
    other_embedder.name = "another/model"
    texts = list(PROPOSED_TEXTS)
    assert (
        classify_with_embedder(other_embedder, texts)
        == classify_texts(texts, None)
        != classify_with_embedder(embedder, texts)
    )


def test_ngram_head_is_used_until_embedding_model_is_downloaded(tmp_path):
    unloaded_embedder = LocalEmbedder(str(tmp_path))
    unloaded_embedder.name = DEFAULT_EMBEDDING_MODEL
    texts = list(PROPOSED_TEXTS)
    assert classify_with_embedder(unloaded_embedder, texts) == classify_texts(texts, None)


@pytest.mark.parametrize("shape", [(1, 384), (2, 768)])
def test_vectors_of_wrong_shape_are_rejected(shape):
    with pytest.raises(ValueError, match="one vector"):
        classify_texts(["one", "two"], np.zeros(shape, dtype=np.float32))


@pytest.mark.parametrize(
    "text", ["", " \n", "🎉", "@imani", "@小邱", "https://example.com", "\ud800", "ha" * 100_000], ids=len
)
def test_message_without_content_is_not_proposed(classifier, text):
    assert classifier(text).proposal is None


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.text()))
def test_probabilities_sum_to_one_for_any_text(texts):
    totals = [sum(classification.probabilities.values()) for classification in classify_texts(texts, None)]
    assert totals == pytest.approx([1] * len(texts), abs=1e-5)
