import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

from tuskmate.inference.embeddings import LocalEmbedder, RemoteEmbedder
from tuskmate.inference.local_models import EncoderUnavailableError
from tuskmate.inference.tokenizer import TOKENIZER_FILES, load_tokenizer, select_tokenizer_file


def test_translation_is_more_similar_than_unrelated_text(embedder):
    english, chinese, unrelated_vector = embedder.embed_texts(
        ["We deploy on Tuesdays", "我们每周二部署", "The cat is asleep"]
    )
    assert english @ chinese > 0.7 > 0.3 > english @ unrelated_vector


def test_any_text_yields_unit_vector_independent_of_batch(embedder):
    texts = ["", "\ud800", "word " * 50_000, "Ｈｅｌｌｏ  TEAM", "hello team"]
    vectors = embedder.embed_texts(texts)
    assert np.allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-4)
    assert np.array_equal(vectors[3], vectors[4])
    assert LocalEmbedder().embed_texts(["hello team"])[0] @ vectors[4] > 0.999


def test_directory_without_embedding_model_raises(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    unloaded_embedder = LocalEmbedder(str(tmp_path))
    with pytest.raises(EncoderUnavailableError, match="not been downloaded"):
        unloaded_embedder.embed_texts(["hello"])
    with pytest.raises(EncoderUnavailableError, match=r"config\.json"):
        unloaded_embedder.prepare_model()


def test_remote_embeddings_are_cached_per_text(fake_llm):
    remote = RemoteEmbedder("fake", fake_llm.url, None)
    texts = [f"message {index}" for index in range(70)]
    vectors = remote.embed_texts(texts)
    assert np.array_equal(remote.embed_texts(texts[::-1]), vectors[::-1])
    assert fake_llm.embedded == texts


def test_endpoint_failure_raises_encoder_unavailable(fake_llm):
    remote = RemoteEmbedder("fake", fake_llm.url, None)
    fake_llm.inject_fault("server_error", times=1)
    with pytest.raises(EncoderUnavailableError, match="500"):
        remote.embed_texts(["hello"])
    assert len(remote.embed_texts(["hello"])) == 1


def test_sentencepiece_tokenizer_is_used_only_if_ids_are_identical(embedder, tmp_path):
    def load_single_tokenizer(name):
        (directory := tmp_path / Path(name).stem).mkdir()
        shutil.copy(shutil.copy(hf_hub_download(embedder.name, name), tmp_path), directory)
        return load_tokenizer(directory)

    sentencepiece_tokenizer, json_tokenizer = map(load_single_tokenizer, TOKENIZER_FILES)
    for text in ["", "who owns billing?", "灰度５％ 🦣", "word " * 500]:
        assert sentencepiece_tokenizer(text) == json_tokenizer(text)
    assert select_tokenizer_file(tmp_path).name == "sentencepiece.bpe.model"

    trimmed_config = json.loads((tmp_path / "tokenizer.json").read_bytes())
    del trimmed_config["model"]["vocab"][1000:]
    (tmp_path / "tokenizer.json").write_text(json.dumps(trimmed_config | {"added_tokens": []}))
    assert select_tokenizer_file(tmp_path).name == "tokenizer.json"
