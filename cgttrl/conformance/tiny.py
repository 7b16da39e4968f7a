"""Tiny random-weight models, whose few tokens make every response a short run of words and digits."""

import atexit
import shutil
from functools import cache
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from cgttrl.adapter import Adapter, LayerShapes

TEMPLATE = (
    "{% for m in messages %}<start> {{ m.role }} {{ m.content }} <end> {% endfor %}"
    "{% if add_generation_prompt %}<start> assistant {% endif %}"
)
END_IDS = [2, 3, 4, 5, 6, 7, 8, 9]
WORDS = ["<unk>", "<start>", "<end>", *(f"<end{n}>" for n in END_IDS[1:]), "user", "assistant", *"123456789"]
WORDS += [first + second for first in "bdgkl" for second in "aeiouyhrs"][: 64 - len(WORDS)]

# Each width is a multiple of 64, as the processor's kernels need, and not all are powers of two.
SIZES = {
    "vocab_size": 64,
    "hidden_size": 192,
    "intermediate_size": 320,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "num_key_value_heads": 1,
    "max_position_embeddings": 1024,
    "initializer_range": 0.08,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 5e4,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
ARCHITECTURES: dict[str, tuple[str, dict[str, Any]]] = {
    "llama": ("llama", {"tie_word_embeddings": True}),
    "llama3": (
        "llama",
        {"rope_parameters": LLAMA3_ROPE, "num_key_value_heads": 3, "attention_bias": True, "mlp_bias": True},
    ),
    "qwen2": ("qwen2", {"rope_parameters": {"rope_type": "default", "rope_theta": 1e6}}),
    "qwen3": ("qwen3", {"head_dim": 128, "num_attention_heads": 4, "num_key_value_heads": 2}),
    "gpt2": ("gpt2", {}),
    "gemma2": ("gemma2", {"head_dim": 32, "sliding_window": 16}),
    "mamba": ("mamba", {"state_size": 4}),
}
FAST = ["llama", "llama3", "qwen2", "qwen3"]


@cache
def tiny_model(architecture: str = "llama", **overrides: Any) -> Path:
    """The folder of a model, by its name in `ARCHITECTURES`. It lasts as long as the process."""
    folder = Path(mkdtemp(prefix=f"tiny-{architecture}-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    model_type, options = ARCHITECTURES[architecture]
    ids = {"eos_token_id": END_IDS, "bos_token_id": 1, "pad_token_id": 2}
    config = transformers.AutoConfig.for_model(model_type, **SIZES | ids | options | overrides)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, parameter in model.named_parameters():  # gains of 1 and biases of 0 would hide mistakes
        if "norm" in name or name.endswith("bias"):
            parameter.data += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder)

    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    wrapped = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<start>", eos_token="<end>", chat_template=TEMPLATE
    )
    wrapped.save_pretrained(folder)
    return folder


def active_adapter(layers: LayerShapes, seed: int = 0) -> Adapter:
    """With a non-zero B, since a zero one hides every mistake of layout."""
    adapter, random = Adapter.fresh(layers, rank=4, seed=seed), np.random.default_rng(seed)
    for name, tensor in adapter.tensors.items():
        if "lora_B" in name:
            tensor[:] = random.normal(scale=0.05, size=tensor.shape)
    return adapter


def random_tokens(count: int, seed: int = 0) -> list[int]:
    return np.random.default_rng([seed, count]).integers(0, len(WORDS), count).tolist()
