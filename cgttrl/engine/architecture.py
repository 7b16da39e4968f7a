"""What a runtime needs to know of a Llama-, Qwen2- or Qwen3-shaped model, read from its own files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cgttrl.adapter import LayerShapes
from cgttrl.engine import rope
from cgttrl.errors import InputError
from cgttrl.model_files import read_json


@dataclass(frozen=True, kw_only=True)
class Architecture:
    family: str  # transformers' model_type
    layers: int
    width: int
    mlp_width: int
    heads: int
    kv_heads: int
    head_width: int
    vocabulary: int
    norm_eps: float
    tied_head: bool
    rope_frequencies: np.ndarray  # (head_width / 2,), float32
    rope_gain: float

    @property
    def layer_shapes(self) -> LayerShapes:
        queries, keys = self.heads * self.head_width, self.kv_heads * self.head_width
        shapes = {
            "self_attn.q_proj": (queries, self.width),
            "self_attn.k_proj": (keys, self.width),
            "self_attn.v_proj": (keys, self.width),
            "self_attn.o_proj": (self.width, queries),
            "mlp.gate_proj": (self.mlp_width, self.width),
            "mlp.up_proj": (self.mlp_width, self.width),
            "mlp.down_proj": (self.width, self.mlp_width),
        }
        return {f"model.layers.{i}.{name}": shape for i in range(self.layers) for name, shape in shapes.items()}

    @property
    def parameters(self) -> int:
        """In the layers' matrices and the head."""
        return sum(outputs * inputs for outputs, inputs in self.layer_shapes.values()) + self.vocabulary * self.width

    @property
    def kv_values_per_token(self) -> int:
        return 2 * self.layers * self.kv_heads * self.head_width

    @property
    def saved_values_per_token(self) -> int:
        """What a backward pass keeps from the forward one."""
        return self.layers * (2 * self.width + 2 * self.heads * self.head_width + 2 * self.mlp_width)


def kv_values_per_token(layers: LayerShapes) -> int:
    return sum(outputs for name, (outputs, _) in layers.items() if name.endswith(("k_proj", "v_proj")))


def is_plain(config: dict[str, Any]) -> bool:
    """Whether a model has one of the three shapes, and nothing that they lack."""
    return (
        config.get("model_type") in ("llama", "qwen2", "qwen3")
        and config.get("hidden_act", "silu") == "silu"
        and rope.read_rope(config)["rope_type"] in rope.KINDS
        and not config.get("use_sliding_window")
        and "sliding_attention" not in (config.get("layer_types") or ())
        and config.keys() >= {"hidden_size", "intermediate_size", "num_attention_heads", "num_hidden_layers"}
    )


def read_architecture(folder: Path) -> Architecture | None:
    """None unless the model is plain, with weights that are not quantised."""
    config = read_json(folder / "config.json")
    if not is_plain(config) or config.get("quantization_config"):
        return None
    heads = config["num_attention_heads"]
    head_width = config.get("head_dim") or (128 if config["model_type"] == "qwen3" else config["hidden_size"] // heads)
    frequencies, gain = rope.frequencies_and_gain(config, head_width)
    return Architecture(
        family=config["model_type"],
        layers=config["num_hidden_layers"],
        width=config["hidden_size"],
        mlp_width=config["intermediate_size"],
        heads=heads,
        kv_heads=config.get("num_key_value_heads") or heads,
        head_width=head_width,
        vocabulary=config["vocab_size"],
        norm_eps=config.get("rms_norm_eps", 1e-6),
        tied_head=config.get("tie_word_embeddings", False),
        rope_frequencies=frequencies,
        rope_gain=gain,
    )


def require_architecture(folder: Path, runtime: str) -> Architecture:
    if architecture := read_architecture(folder):
        return architecture
    raise InputError(f"{runtime} takes only plain Llama-, Qwen2- and Qwen3-shaped models. Use the torch runtime.")
