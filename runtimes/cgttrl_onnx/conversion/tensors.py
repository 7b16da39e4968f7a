"""A model's weights in float32, block by block, under the names that the graphs take them by."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np

from cgttrl.engine.architecture import Architecture
from cgttrl.engine.weights import Weights
from cgttrl_onnx.layout import LINEARS, VOCABULARY_BLOCK, block_starts, part_names
from cgttrl_onnx.session import Arrays

_NORMS = {"qkv": "input_layernorm", "widen": "post_attention_layernorm"}


class FloatBlocks(Mapping[str, Arrays]):
    """A block is read whenever it is asked for, so the whole model is never in memory."""

    def __init__(self, architecture: Architecture, weights: Weights) -> None:
        self._model, self._weights = architecture, weights
        self._readers: dict[str, Callable[[], Arrays]] = {
            f"layer.{index}": partial(self._layer, index) for index in range(architecture.layers)
        }
        if architecture.tied_head and "lm_head.weight" not in weights:
            self._add_table("head", "model.embed_tokens.weight")
        else:
            self._add_table("head", "lm_head.weight")
            self._add_table("embeddings", "model.embed_tokens.weight")

    def __getitem__(self, name: str) -> Arrays:
        return self._readers[name]()

    def __iter__(self) -> Iterator[str]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)

    def _layer(self, index: int) -> Arrays:
        tensors, shapes, layer = {}, self._model.layer_shapes, f"model.layers.{index}"
        for linear in LINEARS:
            parts = part_names(linear, index)
            tensors[f"{linear}.matrix"] = np.concatenate([self._read(f"{p}.weight", *shapes[p]) for p in parts]).T
            if f"{parts[0]}.bias" in self._weights:
                tensors[f"{linear}.bias"] = np.concatenate([self._read(f"{p}.bias", shapes[p][0]) for p in parts])
        for linear, norm in _NORMS.items():
            tensors[f"{linear}.gain"] = self._read(f"{layer}.{norm}.weight", self._model.width)
        if self._model.family == "qwen3":  # it normalises each head
            tensors["query.gain"] = self._read(f"{layer}.self_attn.q_norm.weight", self._model.head_width)
            tensors["key.gain"] = self._read(f"{layer}.self_attn.k_norm.weight", self._model.head_width)
        return tensors

    def _add_table(self, name: str, source: str) -> None:
        """It loses its mean row, which is large, and which only shifts all of a token's logits alike."""
        self._weights.require(source, self._model.vocabulary, self._model.width)
        table = self._weights.read(source)
        mean = table.mean(axis=0, dtype=np.float32)
        shared = {"table.mean": mean, "table.gain": self._read("model.norm.weight", self._model.width)}

        def block(start: int) -> Arrays:
            return shared | {"table.matrix": (table[start : start + VOCABULARY_BLOCK].astype(np.float32) - mean).T}

        for index, start in enumerate(block_starts(self._model)):
            self._readers[f"{name}.{index}"] = partial(block, start)

    def _read(self, name: str, *shape: int) -> np.ndarray:
        self._weights.require(name, *shape)
        return self._weights.read(name).astype(np.float32)
