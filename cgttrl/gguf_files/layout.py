"""How llama.cpp names and orders the weights that transformers has."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from cgttrl.adapter import Adapter, LayerShapes, tensor_names
from cgttrl.gguf_files.container import Contents, Metadata, Tensor

_OUTER = {"model.embed_tokens": "token_embd", "model.norm": "output_norm", "lm_head": "output"}
_IN_LAYER = {
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "self_attn.q_norm": "attn_q_norm",
    "self_attn.k_norm": "attn_k_norm",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}


@dataclass(frozen=True)
class Layout:
    family: str
    head_width: int
    names: Mapping[str, str]  # from transformers' name to llama.cpp's, for every tensor that the model may have

    @classmethod
    def of(cls, metadata: Metadata) -> "Layout":
        family = metadata["general.architecture"]
        usual_width = metadata[f"{family}.embedding_length"] // metadata[f"{family}.attention.head_count"]
        modules = _OUTER | {
            f"model.layers.{layer}.{ours}": f"blk.{layer}.{theirs}"
            for layer in range(metadata[f"{family}.block_count"])
            for ours, theirs in _IN_LAYER.items()
        }
        names = {f"{ours}.weight": f"{theirs}.weight" for ours, theirs in modules.items()}
        names |= {f"{ours}.bias": f"{theirs}.bias" for ours, theirs in modules.items() if ours.endswith("_proj")}
        return cls(family, int(metadata.get(f"{family}.attention.key_length", usual_width)), names)

    def to_gguf(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {
            theirs: self._reorder(theirs, tensors[ours], (2, self.head_width // 2))
            for ours, theirs in self.names.items()
            if ours in tensors
        }

    def from_gguf(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {
            ours: self._reorder(theirs, tensors[theirs], (self.head_width // 2, 2))
            for ours, theirs in self.names.items()
            if theirs in tensors
        }

    def layer_shapes(self, tensors: Mapping[str, Tensor]) -> LayerShapes:
        return {
            name.removesuffix(".weight"): (tensor.shape[0], tensor.shape[1])
            for name, tensor in self.from_gguf(tensors).items()
            if name.endswith("_proj.weight")
        }

    def factors(self, adapter: Adapter) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """A and B, by llama.cpp's name for the weight that they change. B's rows are in that weight's order."""
        factors = {}
        for ours, theirs in self.names.items():
            name_a, name_b = tensor_names(ours.removesuffix(".weight"))
            if name_a in adapter.tensors:
                b = self.to_gguf({ours: Tensor.of(adapter.tensors[name_b])})[theirs]
                factors[theirs] = adapter.tensors[name_a], b.read()
        return factors

    def adapter_contents(self, adapter: Adapter) -> Contents:
        metadata = {
            "general.architecture": self.family,
            "general.type": "adapter",
            "adapter.type": "lora",
            "adapter.lora.alpha": float(adapter.alpha),  # llama.cpp divides it by the rank
        }
        tensors: dict[str, Tensor] = {}
        for name, (a, b) in self.factors(adapter).items():
            tensors |= {f"{name}.lora_a": Tensor.of(a), f"{name}.lora_b": Tensor.of(b)}
        return Contents(metadata, tensors)

    def _reorder(self, name: str, tensor: Tensor, head_grid: tuple[int, int]) -> Tensor:
        """RoPE pairs the two halves of a head in transformers, and neighbouring values in llama.cpp's llama.

        So each head's rows of q and k are transposed, as a grid. Its Qwen models keep transformers' order.
        """
        if self.family != "llama" or not re.search(r"\.attn_[qk]\.", name):
            return tensor
        return tensor.changed(
            lambda rows: rows.reshape(-1, *head_grid, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape)
        )
