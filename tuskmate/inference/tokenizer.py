"""Converts text to a local model's token ids, including the BOS and EOS tokens."""

from collections.abc import Callable
from pathlib import Path

import tokenizers
from sentencepiece import SentencePieceProcessor

MAX_TOKENS = 256
# Multilingual models include both. SentencePiece needs a sixth of the memory for the same ids.
TOKENIZER_FILES = _SENTENCEPIECE_FILE, _JSON_FILE = "sentencepiece.bpe.model", "tokenizer.json"

# XLM-RoBERTa's special token ids. Every other id is the SentencePiece id plus 1.
_BOS_ID, _EOS_ID, _UNKNOWN_ID = 0, 2, 3
_PROBE_TEXT = "we deploy on tuesdays! 网关又报err_conn_1042了 привет 𠀀"

Tokenize = Callable[[str], list[int]]


def select_tokenizer_file(source: Path) -> Path:
    """Return the SentencePiece file in `source` if it yields the same ids as tokenizer.json, else that."""
    sentencepiece_path, json_path = source / _SENTENCEPIECE_FILE, source / _JSON_FILE
    if not sentencepiece_path.exists():
        return json_path
    token_ids = _load_sentencepiece(sentencepiece_path)(_PROBE_TEXT)
    return sentencepiece_path if token_ids == _load_json_tokenizer(json_path)(_PROBE_TEXT) else json_path


def load_tokenizer(model_directory: Path) -> Tokenize:
    if (sentencepiece_path := model_directory / _SENTENCEPIECE_FILE).exists():
        return _load_sentencepiece(sentencepiece_path)
    return _load_json_tokenizer(model_directory / _JSON_FILE)


def _load_sentencepiece(path: Path) -> Tokenize:
    processor = SentencePieceProcessor(model_file=str(path))

    def tokenize_text(text: str) -> list[int]:
        piece_ids = processor.encode(text)[: MAX_TOKENS - 2]
        return [_BOS_ID, *(piece_id + 1 if piece_id else _UNKNOWN_ID for piece_id in piece_ids), _EOS_ID]

    return tokenize_text


def _load_json_tokenizer(path: Path) -> Tokenize:
    tokenizer = tokenizers.Tokenizer.from_file(path)
    tokenizer.truncation, tokenizer.padding = tokenizers.Truncation(MAX_TOKENS), None
    compiled_tokenizer = tokenizer.compile()
    return lambda text: compiled_tokenizer.encode(text).ids
