"""Train the reranker's adapter. `benchmarks.fit_reader` runs this in a separate environment, made with:

    pip install torch transformers peft

Each input line is an example: `{"pairs": [token ids, ...], "answered": bool}`. Only pair 0 can be positive.
"""

import argparse
import json
import random
import sys
from typing import Any

import torch
from peft import LoraConfig, inject_adapter_in_model
from safetensors.torch import save_file
from tqdm import trange
from transformers import AutoModelForSequenceClassification, get_linear_schedule_with_warmup

RANK, LEARNING_RATE, EXAMPLES_PER_STEP, PAIRS_PER_EXAMPLE = 8, 1e-3, 8, 4
TARGET_MODULES_PATTERN = r"roberta\.encoder\..*\.(query|key|value|dense)"
NEGATIVES_ONLY_LOSS_WEIGHT = 0.5


def compute_loss(reranker: Any, example: dict[str, Any]) -> Any:
    """Return the cross-entropy over the pairs and a null option, whose logit is 0.

    An answerable question is also scored without its positive pair, so that its text alone predicts nothing.
    """
    first_pair, *other_pairs = example["pairs"]
    pairs = [first_pair, *random.sample(other_pairs, min(len(other_pairs), PAIRS_PER_EXAMPLE - 1))]
    pad_token_id = reranker.config.pad_token_id
    width = -(-max(map(len, pairs)) // 8) * 8  # few shapes, so that compiled kernels are reused
    token_ids = torch.tensor([pair + [pad_token_id] * (width - len(pair)) for pair in pairs])
    with torch.autocast("cpu", torch.bfloat16):
        scores = reranker(token_ids, attention_mask=token_ids != pad_token_id).logits[:, 0]
    logits_with_null = torch.cat([scores.float(), torch.zeros(1)])
    if not example["answered"]:
        return logits_with_null.logsumexp(0)
    return (
        logits_with_null.logsumexp(0)
        - logits_with_null[0]
        + NEGATIVES_ONLY_LOSS_WEIGHT * logits_with_null[1:].logsumexp(0)
    )


def train_adapter(base_model: str, examples: list[dict[str, Any]], *, steps: int) -> dict[str, Any]:
    reranker = AutoModelForSequenceClassification.from_pretrained(base_model, dtype=torch.float32)
    reranker = inject_adapter_in_model(
        LoraConfig(r=RANK, lora_alpha=RANK, target_modules=TARGET_MODULES_PATTERN), reranker
    ).eval()
    for name, module in reranker.named_modules():
        if name.endswith("base_layer"):
            module.bfloat16()
    trainable_parameters = [parameter for parameter in reranker.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trainable_parameters, LEARNING_RATE)
    schedule = get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    remaining_examples: list[dict[str, Any]] = []
    for _ in trange(steps, mininterval=30):
        for _ in range(EXAMPLES_PER_STEP):
            remaining_examples = remaining_examples or random.sample(examples, len(examples))
            (compute_loss(reranker, remaining_examples.pop()) / EXAMPLES_PER_STEP).backward()
        torch.nn.utils.clip_grad_norm_(trainable_parameters, 1)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    return {
        name.replace(".default", ""): weights.detach().half()
        for name, weights in reranker.named_parameters()
        if weights.requires_grad or name.startswith("classifier.")
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("base_model")
    parser.add_argument("adapter", help="the file to write")
    parser.add_argument("--steps", type=int, default=1500)
    options = parser.parse_args()
    random.seed(0)
    torch.manual_seed(0)
    examples = [json.loads(line) for line in sys.stdin]
    save_file(train_adapter(options.base_model, examples, steps=options.steps), options.adapter)


if __name__ == "__main__":
    main()
