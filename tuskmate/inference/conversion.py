"""Converts BERT-family models from safetensors to CTranslate2 int8, without PyTorch."""

import json
import shutil
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (registers the bfloat16 dtype, which many models use, with NumPy)
import numpy as np
from ctranslate2 import specs
from numpy.typing import NDArray
from safetensors.numpy import load_file

from tuskmate.inference.encoder import POOLING_FILE
from tuskmate.inference.tokenizer import TOKENIZER_FILES, select_tokenizer_file

MODEL_FILES = ["config.json", "model.safetensors", "1_Pooling/config.json", *TOKENIZER_FILES]

# RoBERTa position ids start at 2.
_FIRST_POSITION = {"bert": 0, "roberta": 2, "xlm-roberta": 2}
_HEAD_WEIGHT_NAME = "classifier.out_proj.weight"

Weights = dict[str, NDArray[np.float32]]


def convert_model(source: Path, target: Path, *, adapter: Path | None) -> None:
    """Convert the model in `source` into the empty directory `target`, merging `adapter` if given.

    Without an `adapter`, `source` must be a sentence-transformers model.
    """
    config = json.loads((source / "config.json").read_bytes())
    if config.get("model_type") not in _FIRST_POSITION or config.get("hidden_act") != "gelu":
        raise ValueError("only BERT and RoBERTa models can run locally")
    weights = _load_weights(source / "model.safetensors")
    if adapter:
        _merge_adapter(weights, _load_weights(adapter))
        (target / POOLING_FILE).write_text(json.dumps({"pooling_mode_cls_token": True}))
    else:
        shutil.copyfile(source / "1_Pooling/config.json", target / POOLING_FILE)
    spec = specs.TransformerEncoderModelSpec(_build_encoder_spec(config, weights))
    spec.config.layer_norm_epsilon = config["layer_norm_eps"]
    spec.register_vocabulary([""] * spec.get_vocabulary_size())  # inputs are ids, never token strings
    spec.validate()
    spec.optimize(quantization="int8")
    spec.save(str(target))
    tokenizer = select_tokenizer_file(source)
    shutil.copyfile(tokenizer, target / tokenizer.name)


def _load_weights(path: Path) -> Weights:
    return {
        name.removeprefix("roberta."): array.astype(np.float32, copy=False)
        for name, array in load_file(path).items()
    }


def _merge_adapter(weights: Weights, adapter: Weights) -> None:
    """Merge the LoRA `adapter` into `weights`. Matching classifier heads identify the base model."""
    if not np.allclose(weights.get(_HEAD_WEIGHT_NAME, np.nan), adapter[_HEAD_WEIGHT_NAME], atol=1e-3):
        raise ValueError("this is not the model that Tuskmate's adapter was made for")
    for layer in {name.partition(".lora_")[0] for name in adapter if ".lora_" in name}:
        delta = adapter[f"{layer}.lora_B.weight"] @ adapter[f"{layer}.lora_A.weight"]
        weights[f"{layer}.weight"] = weights[f"{layer}.weight"] + delta


def _build_encoder_spec(config: dict[str, Any], weights: Weights) -> Any:
    def set_linear_weights(spec: Any, *names: str) -> None:
        spec.weight = np.concatenate([weights[f"{name}.weight"] for name in names])
        spec.bias = np.concatenate([weights[f"{name}.bias"] for name in names])

    def set_layer_norm(spec: Any, name: str) -> None:
        spec.gamma, spec.beta = weights[f"{name}.LayerNorm.weight"], weights[f"{name}.LayerNorm.bias"]

    encoder = specs.TransformerEncoderSpec(
        config["num_hidden_layers"],
        config["num_attention_heads"],
        pre_norm=False,
        activation=specs.Activation.GELU,
        layernorm_embedding=True,
        num_source_embeddings=2,
        embeddings_merge=specs.EmbeddingsMerge.ADD,
    )
    encoder.scale_embeddings = False
    encoder.embeddings[0].weight = weights["embeddings.word_embeddings.weight"]
    encoder.embeddings[1].weight = weights["embeddings.token_type_embeddings.weight"]
    positions = weights["embeddings.position_embeddings.weight"]
    encoder.position_encodings.encodings = positions[_FIRST_POSITION[config["model_type"]] :]
    set_layer_norm(encoder.layernorm_embedding, "embeddings")
    for layer_index, layer in enumerate(encoder.layer):
        name, attention = f"encoder.layer.{layer_index}", layer.self_attention
        set_linear_weights(
            attention.linear[0],
            *(f"{name}.attention.self.{projection}" for projection in ("query", "key", "value")),
        )
        set_linear_weights(attention.linear[1], f"{name}.attention.output.dense")
        set_layer_norm(attention.layer_norm, f"{name}.attention.output")
        set_linear_weights(layer.ffn.linear_0, f"{name}.intermediate.dense")
        set_linear_weights(layer.ffn.linear_1, f"{name}.output.dense")
        set_layer_norm(layer.ffn.layer_norm, f"{name}.output")
    return encoder
