"""A model's weights, block by block, under the names that the graphs take them by."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cgttrl.engine.architecture import Architecture
from cgttrl.engine.weights import Weights
from cgttrl_onnx import nibbles
from cgttrl_onnx.conversion.rounding import round_matrix
from cgttrl_onnx.layout import LINEARS, VOCABULARY_BLOCK, block_starts, part_names
from cgttrl_onnx.session import Arrays

_NORMS = {"qkv": "input_layernorm", "widen": "post_attention_layernorm"}


@dataclass(frozen=True)
class Converter:
    architecture: Architecture
    weights: Weights
    precision: str

    def blocks(self) -> Iterator[tuple[str, Arrays]]:
        for index in range(self.architecture.layers):
            yield f"layer.{index}", self._layer(index)
        tied = self.architecture.tied_head and "lm_head.weight" not in self.weights
        final_gain = self._read("model.norm.weight", self.architecture.width)
        yield from self._table("head", "model.embed_tokens.weight" if tied else "lm_head.weight", final_gain)
        if not tied:
            yield from self._table("embeddings", "model.embed_tokens.weight", None)

    def _layer(self, index: int) -> Arrays:
        tensors: Arrays = {}
        for linear in LINEARS:
            tensors |= _within(linear, self._linear(linear, index))
        for name, part in (("query", "q"), ("key", "k")):  # Qwen3 normalises each head
            if (norm := f"model.layers.{index}.self_attn.{part}_norm.weight") in self.weights:
                tensors[f"{name}.gain"] = self._read(norm, self.architecture.head_width)
        return tensors

    def _linear(self, linear: str, layer: int) -> Arrays:
        shapes = self.architecture.layer_shapes
        parts, gain = part_names(linear, layer), None
        if linear in _NORMS:
            gain = self._read(f"model.layers.{layer}.{_NORMS[linear]}.weight", self.architecture.width)
        weight = np.concatenate([self._read(f"{part}.weight", *shapes[part]) for part in parts])
        tensors = self._matrix(weight, gain)
        if self.precision == "int4" and weight.shape[1] % nibbles.GROUP == 0:
            tensors |= nibbles.pack(tensors.pop("matrix"))
        if f"{parts[0]}.bias" in self.weights:
            tensors["bias"] = np.concatenate([self._read(f"{part}.bias", shapes[part][0]) for part in parts])
        return tensors

    def _table(self, name: str, source: str, gain: np.ndarray | None) -> Iterator[tuple[str, Arrays]]:
        """Stored without its mean row, which is large, and which only shifts all of a token's logits alike."""
        self.weights.require(source, self.architecture.vocabulary, self.architecture.width)
        table = self.weights.read(source)
        mean = table.mean(axis=0, dtype=np.float32)
        for index, start in enumerate(block_starts(self.architecture)):
            rows = table[start : start + VOCABULARY_BLOCK].astype(np.float32) - mean
            yield f"{name}.{index}", _within("table", self._matrix(rows, gain) | {"mean": mean})

    def _matrix(self, weight: np.ndarray, gain: np.ndarray | None) -> Arrays:
        tensors = {"matrix": weight.T} if self.precision == "float32" else round_matrix(weight, gain)
        return tensors if gain is None else tensors | {"gain": gain}

    def _read(self, name: str, *shape: int) -> np.ndarray:
        self.weights.require(name, *shape)
        return self.weights.read(name).astype(np.float32)


def _within(linear: str, tensors: Arrays) -> Arrays:
    return {f"{linear}.{name}": tensor for name, tensor in tensors.items()}
