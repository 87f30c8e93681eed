"""Local inference models: loaded from the Hugging Face hub or a directory, and converted once."""

import hashlib
import tempfile
import threading
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from cachetools import cached
from filelock import FileLock
from platformdirs import user_cache_path

if TYPE_CHECKING:
    from tuskmate.inference.encoder import Encoder

# An HF_HUB_ETAG_TIMEOUT above 24 days overflows epoll's millisecond argument in the HTTP client.
MAX_HUB_TIMEOUT_SECONDS = 86_400


class EncoderUnavailableError(Exception):
    """The embedding model or the reranker is temporarily unavailable. Keyword search still works."""


class LocalModel:
    """A cached, converted model. Only `prepare_model` downloads. `adapter` is a LoRA weights file."""

    def __init__(self, name: str, *, role: str, adapter: Path | None = None) -> None:
        self._name, self._role, self._adapter = name, role, adapter
        self._source = Path(name).expanduser()

    @cached_property
    def _directory(self) -> Path:
        """The cache directory. Lazy, so that a command without inference does not read the adapter."""
        identity = str(self._source.resolve()) if self._source.is_dir() else self._name
        adapter_bytes = self._adapter.read_bytes() if self._adapter else b""
        digest = hashlib.blake2b(identity.encode() + adapter_bytes, digest_size=16).hexdigest()
        return user_cache_path("tuskmate") / "models" / f"{self._source.name}-{digest[:8]}"

    def prepare_model(self) -> None:
        if not self._directory.exists():
            try:
                self._install_model()
            except Exception as error:  # The hub client, the file formats and the disk share no base class.
                raise EncoderUnavailableError(
                    f"Could not get the {self._role} {self._name}: {error}\nIf huggingface.co is "
                    "unreachable, set HF_ENDPOINT to a mirror, or configure the path of a model directory."
                ) from error
        self.get_encoder()

    def get_encoder(self) -> Encoder:
        if not self._directory.exists():
            raise EncoderUnavailableError(f"The {self._role} {self._name} has not been downloaded yet.")
        try:
            return _load_encoder(self._directory)
        except (OSError, RuntimeError, ValueError) as error:
            message = f"The {self._role} in {self._directory} is damaged. Delete it to get it again."
            raise EncoderUnavailableError(message) from error

    def _install_model(self) -> None:
        from huggingface_hub import constants, snapshot_download

        from tuskmate.inference.conversion import MODEL_FILES, convert_model

        constants.HF_HUB_DISABLE_TELEMETRY = True
        constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_HUB_TIMEOUT_SECONDS)
        cache_directory = self._directory.parent
        cache_directory.mkdir(parents=True, exist_ok=True)
        with (
            FileLock(f"{self._directory}.lock"),
            tempfile.TemporaryDirectory(dir=cache_directory) as temporary_directory,
        ):
            if self._directory.exists():
                return
            source = self._source
            if not source.is_dir():
                source = Path(snapshot_download(self._name, allow_patterns=MODEL_FILES))
            output_directory = Path(temporary_directory, "model")
            output_directory.mkdir()
            convert_model(source, output_directory, adapter=self._adapter)
            output_directory.rename(self._directory)


@cached({}, condition=threading.Condition())
def _load_encoder(model_directory: Path) -> Encoder:
    """Load the encoder in `model_directory` once per process, even under concurrent calls."""
    from tuskmate.inference.encoder import Encoder

    return Encoder(model_directory)
