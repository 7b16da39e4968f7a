"""What a runtime needs to know of a Llama-, Qwen2- or Qwen3-shaped model, read from its own files."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from cgttrl.adapter import LayerShapes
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
    def kv_values_per_token(self) -> int:
        return 2 * self.layers * self.kv_heads * self.head_width

    @property
    def saved_values_per_token(self) -> int:
        """What a backward pass keeps from the forward one."""
        return self.layers * (2 * self.width + 2 * self.heads * self.head_width + 2 * self.mlp_width)


def is_plain(config: dict[str, Any]) -> bool:
    """Whether a model has one of the three shapes, and nothing that they lack."""
    return (
        config.get("model_type") in ("llama", "qwen2", "qwen3")
        and config.get("hidden_act", "silu") == "silu"
        and read_rope(config)["rope_type"] in ("default", "linear", "llama3", "yarn")
        and not config.get("use_sliding_window")
        and "sliding_attention" not in (config.get("layer_types") or ())
        and config.keys() >= {"hidden_size", "intermediate_size", "num_attention_heads", "num_hidden_layers"}
    )


def read_rope(config: dict[str, Any]) -> dict[str, Any]:
    """With `rope_type` and `rope_theta`, wherever a version of transformers put them."""
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    return rope | {
        "rope_type": rope.get("rope_type") or rope.get("type") or "default",
        "rope_theta": rope.get("rope_theta") or config.get("rope_theta") or 10_000.0,
    }


def read_architecture(folder: Path) -> Architecture | None:
    """None unless the model is plain, with weights that are not quantised."""
    config = read_json(folder / "config.json")
    if not is_plain(config) or config.get("quantization_config"):
        return None
    heads = config["num_attention_heads"]
    head_width = config.get("head_dim") or (128 if config["model_type"] == "qwen3" else config["hidden_size"] // heads)
    if (rope := read_rope(config))["rope_type"] == "default":
        frequencies, gain = 1.0 / rope["rope_theta"] ** (np.arange(0, head_width, 2) / head_width), 1.0
    else:
        frequencies, gain = _scaled_rope(folder, rope["rope_type"])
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
        rope_frequencies=frequencies.astype(np.float32),
        rope_gain=gain,
    )


def require_architecture(folder: Path, runtime: str) -> Architecture:
    if architecture := read_architecture(folder):
        return architecture
    raise InputError(f"{runtime} takes only plain Llama-, Qwen2- and Qwen3-shaped models. Use the torch runtime.")


def _scaled_rope(folder: Path, rope_type: str) -> tuple[np.ndarray, float]:
    """Worth the seconds that importing transformers takes."""
    if not (find_spec("torch") and find_spec("transformers")):
        raise InputError(f"Reading this model's {rope_type} positions needs: pip install torch transformers")
    from transformers import AutoConfig
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    frequencies, gain = ROPE_INIT_FUNCTIONS[rope_type](AutoConfig.from_pretrained(folder))
    return frequencies.numpy(), gain
