"""What the fast path needs to know of a model, read from its own files."""

from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from cgttrl.errors import InputError
from cgttrl.model_files import read_json, weight_files


@dataclass(frozen=True, kw_only=True)
class Architecture:
    layers: int
    width: int
    mlp_width: int
    heads: int
    kv_heads: int
    head_width: int
    vocabulary: int
    norm_eps: float
    tied_head: bool
    rope_frequencies: Tensor  # (head_width / 2,)
    rope_gain: float

    @property
    def kv_values_per_token(self) -> int:
        return 2 * self.layers * self.kv_heads * self.head_width

    @property
    def saved_values_per_token(self) -> int:
        """What a backward pass keeps from the forward one."""
        return self.layers * (2 * self.width + 2 * self.heads * self.head_width + 2 * self.mlp_width)


def read_architecture(folder: Path) -> Architecture | None:
    """None if the model has anything that the fast path does not compute."""
    config = read_json(folder / "config.json")
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    rope_type = rope.get("rope_type") or rope.get("type") or "default"
    if (
        config.get("model_type") not in ("llama", "qwen2", "qwen3")
        or config.get("hidden_act", "silu") != "silu"
        or rope_type not in ("default", "linear", "llama3", "yarn")
        or any(config.get(key) for key in ("use_sliding_window", "quantization_config"))
        or not config.keys() >= {"hidden_size", "intermediate_size", "num_attention_heads", "num_hidden_layers"}
    ):
        return None
    heads = config["num_attention_heads"]
    head_width = config.get("head_dim") or (128 if config["model_type"] == "qwen3" else config["hidden_size"] // heads)
    if rope_type == "default":
        theta = rope.get("rope_theta") or config.get("rope_theta") or 10_000.0
        frequencies, gain = 1.0 / theta ** (torch.arange(0, head_width, 2, dtype=torch.float32) / head_width), 1.0
    else:  # worth the seconds that importing transformers takes
        from transformers import AutoConfig
        from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

        frequencies, gain = ROPE_INIT_FUNCTIONS[rope_type](AutoConfig.from_pretrained(folder))
    return Architecture(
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


class Weights:
    """A model's tensors on disk. Each is mapped for just as long as it is held."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: dict[str, Path] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        for path in weight_files(folder):
            try:
                with safe_open(path, "pt") as file:
                    for name in file.keys():  # noqa: SIM118
                        self._files[name], self.shapes[name] = path, tuple(file.get_slice(name).get_shape())
            except SafetensorError as error:
                raise InputError(f"{path} is damaged ({error}). Delete it, and fetch the model again.") from error

    def __contains__(self, name: str) -> bool:
        return name in self._files

    def require(self, name: str, *shape: int) -> None:
        if self.shapes.get(name) != shape:
            raise InputError(f"The weights in {self._folder} lack {name} of shape {shape}. Fetch the model again.")

    def read(self, name: str) -> Tensor:
        with safe_open(self._files[name], "pt") as file:
            return file.get_tensor(name)
