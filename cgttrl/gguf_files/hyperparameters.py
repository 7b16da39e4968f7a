"""A model's `config.json` as GGUF metadata, and back."""

import math
from typing import Any

import numpy as np

from cgttrl.engine.architecture import Architecture
from cgttrl.engine.rope import read_rope, stretch, unscaled_frequencies, yarn_gain
from cgttrl.errors import InputError
from cgttrl.gguf_files.container import Contents, Metadata, Tensor
from cgttrl.gguf_files.layout import Layout

ROPE_DIVISORS = "rope_freqs.weight"  # of each frequency: all that a file keeps of llama3's scaling
FAMILIES = {"llama": "LlamaForCausalLM", "qwen2": "Qwen2ForCausalLM", "qwen3": "Qwen3ForCausalLM"}
_YARN_FIXED = {"beta_fast": 32, "beta_slow": 1, "truncate": True}


def describe_model(shape: Architecture, config: dict[str, Any]) -> Contents:
    """All of a model's file but its weights and its tokenizer."""
    rope = read_rope(config)
    kind, theta = rope["rope_type"], float(rope["rope_theta"])
    context = config.get("max_position_embeddings", 32768)
    values: Metadata = {
        "block_count": shape.layers,
        "context_length": context,
        "embedding_length": shape.width,
        "feed_forward_length": shape.mlp_width,
        "vocab_size": shape.vocabulary,
        "attention.head_count": shape.heads,
        "attention.head_count_kv": shape.kv_heads,
        "attention.key_length": shape.head_width,
        "attention.value_length": shape.head_width,
        "attention.layer_norm_rms_epsilon": float(shape.norm_eps),
        "rope.dimension_count": shape.head_width,
        "rope.freq_base": theta,
    }
    unusual_yarn = kind == "yarn" and any(rope.get(key) not in (None, fixed) for key, fixed in _YARN_FIXED.items())
    if unusual_yarn or (kind == "llama3" and shape.family != "llama"):
        raise InputError(f"llama.cpp lacks this model's kind of {kind} positions. Use the torch runtime.")
    tensors = {}
    if kind == "llama3":
        tensors[ROPE_DIVISORS] = Tensor.of(unscaled_frequencies(theta, shape.head_width) / shape.rope_frequencies)
    elif kind in ("linear", "yarn"):
        original, factor = stretch(config)
        values |= {"rope.scaling.type": kind, "rope.scaling.factor": factor}
        if kind == "yarn":
            values["rope.scaling.original_context_length"] = original
            values["rope.scaling.attn_factor"] = float(shape.rope_gain / yarn_gain(factor))  # beyond the usual
    metadata = {"general.architecture": shape.family, "general.type": "model"}
    return Contents(metadata | {f"{shape.family}.{key}": value for key, value in values.items()}, tensors)


def rebuild_config(model: Contents) -> dict[str, Any]:
    layout = Layout.of(model.metadata)
    values = {
        key.removeprefix(f"{layout.family}."): float(str(value)) if isinstance(value, np.floating) else value
        for key, value in model.metadata.items()
    }
    if values.get("rope.dimension_count", layout.head_width) != layout.head_width:
        raise InputError("This GGUF file's model rotates only part of each head. Choose a plain Llama or Qwen model.")
    return {
        "architectures": [FAMILIES[layout.family]],
        "model_type": layout.family,
        "hidden_act": "silu",
        "num_hidden_layers": int(values["block_count"]),
        "max_position_embeddings": int(values["context_length"]),
        "hidden_size": int(values["embedding_length"]),
        "intermediate_size": int(values["feed_forward_length"]),
        "vocab_size": model.tensors["token_embd.weight"].shape[0],
        "num_attention_heads": int(values["attention.head_count"]),
        "num_key_value_heads": int(values.get("attention.head_count_kv", values["attention.head_count"])),
        "head_dim": layout.head_width,
        "rms_norm_eps": values["attention.layer_norm_rms_epsilon"],
        "tie_word_embeddings": "output.weight" not in model.tensors,
        "attention_bias": "blk.0.attn_q.bias" in model.tensors,
        "mlp_bias": "blk.0.ffn_up.bias" in model.tensors,
        "rope_theta": (theta := values.get("rope.freq_base", 10_000.0)),
        "rope_scaling": _rebuild_scaling(values, model.tensors.get(ROPE_DIVISORS), theta),
    }


def _rebuild_scaling(values: Metadata, divisors: Tensor | None, theta: float) -> dict[str, Any] | None:
    kind = values.get("rope.scaling.type", "linear")
    factor = values.get("rope.scaling.factor") or values.get("rope.scale_linear") or 1.0
    if kind == "none" or (kind == "linear" and factor == 1):
        if not divisors:
            return None
        if scaling := _fit_llama3(divisors.read().astype(np.float64), theta):
            return scaling
    elif kind == "linear" and not divisors:
        return {"rope_type": kind, "factor": factor}
    elif kind == "yarn" and not divisors:
        original = values.get("rope.scaling.original_context_length") or values["context_length"]
        return {
            "rope_type": kind,
            "factor": factor,
            "original_max_position_embeddings": int(original),
            "attention_factor": yarn_gain(factor) * values.get("rope.scaling.attn_factor", 1.0),
        }
    raise InputError("This GGUF file scales its positions in an unknown way. Name the model's hub name or folder.")


def _fit_llama3(divisors: np.ndarray, theta: float) -> dict[str, Any] | None:
    """llama3 slows low frequencies by `factor`, leaves high ones alone, and blends the two along a straight line."""
    turns, factor = unscaled_frequencies(theta, 2 * len(divisors)) / (2 * math.pi), round(float(divisors.max()), 3)
    if factor <= 1:
        return None
    unscaled_share = (factor / divisors - 1) / (factor - 1)
    blended = (unscaled_share > 1e-4) & (unscaled_share < 1 - 1e-4)
    if blended.sum() < 2:
        return None
    slope, intercept = np.polyfit(turns[blended], unscaled_share[blended], 1)
    if intercept >= 0:
        return None
    original, high = round(-slope / intercept), round(float(1 - 1 / intercept), 3)
    if not np.allclose(np.clip((original * turns - 1) / (high - 1), 0, 1), unscaled_share, atol=1e-3):
        return None
    return {
        "rope_type": "llama3",
        "factor": factor,
        "low_freq_factor": 1.0,
        "high_freq_factor": high,
        "original_max_position_embeddings": original,
    }
