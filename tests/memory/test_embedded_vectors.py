from contextlib import closing

import numpy as np
import pytest

from tuskmate.storage.embedded_vector_store import EmbeddedVectorStore, IndexNotLoadedError
from tuskmate.storage.vector_store import VectorKey

VECTORS = np.eye(4, dtype=np.float32)
KEYS = [VectorKey(1, message_id) for message_id in range(4)]
ROWS = list(zip(KEYS, VECTORS, strict=True))


@pytest.fixture
def store(tmp_path):
    with closing(EmbeddedVectorStore(obsolete_directory=tmp_path / "chroma")) as store:
        yield store


def find_nearest(store, vector, limit=1):
    return store.find_nearest("model", vector, channel_ids=[1], limit=limit)


def test_changes_during_loading_override_older_rows(store):
    def read_rows():
        store.delete_vectors("model", KEYS[:1])
        store.upsert_vectors("model", KEYS[1:2], [-VECTORS[1]])
        with pytest.raises(IndexNotLoadedError):
            find_nearest(store, VECTORS[1])
        yield from ROWS

    store.load_vectors("model", read_rows())

    assert not store.has_vectors("model", KEYS[:1])
    assert find_nearest(store, -VECTORS[1]) == [1]
    assert sorted(find_nearest(store, VECTORS[0], limit=4)) == [1, 2, 3]


def test_upsert_not_yet_committed_to_sql_is_loaded_unless_dropped(store):
    store.upsert_vectors("model", KEYS[2:], list(VECTORS[2:]))
    store.delete_vectors("model", KEYS[3:])

    store.load_vectors("model", ROWS[:2])

    assert sorted(find_nearest(store, VECTORS[0], limit=4)) == [0, 1, 2]


def test_close_cancels_loading(store):
    def read_rows():
        store.close()
        yield from ROWS

    store.load_vectors("model", read_rows())

    with pytest.raises(IndexNotLoadedError):
        find_nearest(store, VECTORS[0])


def test_failed_load_leaves_no_partial_index_and_can_be_repeated(store):
    def read_rows():
        yield from ROWS * 20
        raise OSError("disk failure")

    with pytest.raises(OSError, match="disk failure"):
        store.load_vectors("model", read_rows())
    with pytest.raises(IndexNotLoadedError):
        find_nearest(store, VECTORS[0])

    store.load_vectors("model", ROWS)
    assert find_nearest(store, VECTORS[2]) == [2]


def test_stores_in_one_process_are_independent(store, tmp_path):
    store.load_vectors("model", ROWS[:2])
    with closing(EmbeddedVectorStore(obsolete_directory=tmp_path / "other")) as other_store:
        other_store.load_vectors("model", ROWS[2:])
        other_store.check_connection()
        assert not other_store.has_vectors("model", KEYS[:1])

    assert sorted(find_nearest(store, VECTORS[0], limit=4)) == [0, 1]
    assert not list(tmp_path.iterdir())


def test_symlinked_obsolete_directory_is_not_followed(store, tmp_path):
    (tmp_path / "volume").mkdir()
    (tmp_path / "volume" / "unrelated").touch()
    (tmp_path / "chroma").symlink_to(tmp_path / "volume")

    store.delete_collections()

    assert (tmp_path / "volume" / "unrelated").exists()
