"""An mlx-lm model, with LoRA layers that can be swapped in and out."""

from typing import Any

import mlx.core as mx
import numpy as np
from mlx import nn
from mlx.utils import tree_reduce, tree_unflatten
from mlx_lm.tuner.lora import LoRALinear

from cgttrl.adapter import Adapter, LayerShapes, tensor_names
from cgttrl.engine.architecture import kv_values_per_token
from cgttrl.errors import InputError


def peft_name(name: str) -> str:
    """PEFT's name for one of mlx-lm's LoRA tensors, each of which is the transpose of PEFT's."""
    layer, _, part = name.rpartition(".")
    return tensor_names(layer)[("lora_a", "lora_b").index(part)]


class Network:
    def __init__(self, model: Any) -> None:
        self.model = model
        model.freeze()
        self._lora = {
            name: LoRALinear.from_base(layer)
            for name, layer in model.named_modules()
            if name.startswith("model.layers.") and type(layer) in (nn.Linear, nn.QuantizedLinear)
        }
        if not self._lora:
            raise InputError("mlx-lm cannot train a model that is quantised in this way. Use its original weights.")
        self.layer_shapes: LayerShapes = {
            name: (lora.lora_b.shape[1], lora.lora_a.shape[0]) for name, lora in self._lora.items()
        }

    @property
    def weight_bytes(self) -> int:
        return tree_reduce(lambda total, array: total + array.nbytes, self.model.parameters(), 0)

    @property
    def kv_bytes_per_token(self) -> int:
        return kv_values_per_token(self.layer_shapes) * self.model.model.norm.weight.dtype.size

    def tensors_of(self, adapter: Adapter) -> dict[str, mx.array]:
        """In mlx-lm's names and layout."""
        names = [f"{layer}.{part}" for layer in self._lora for part in ("lora_a", "lora_b")]
        return {name: mx.array(np.ascontiguousarray(adapter.tensors[peft_name(name)].T)) for name in names}

    def load_adapter(self, adapter: Adapter) -> None:
        tensors = self.tensors_of(adapter)
        for name, lora in self._lora.items():
            lora.lora_a, lora.lora_b, lora.scale = tensors[f"{name}.lora_a"], tensors[f"{name}.lora_b"], adapter.scale

    def switch_adapter(self, *, on: bool) -> None:
        layers = [(name, lora if on else lora.linear) for name, lora in self._lora.items()]
        self.model.update_modules(tree_unflatten(layers))

    def logits(self, states: mx.array, temperature: float) -> mx.array:
        """(..., width), after the final norm -> (..., vocabulary), in float32."""
        head = self.model.lm_head if "lm_head" in self.model else self.model.model.embed_tokens.as_linear
        return head(states).astype(mx.float32) / temperature


def logprobs_of(tokens: mx.array, logits: mx.array) -> mx.array:
    """(rows,) and (rows, vocabulary) -> (rows,)."""
    return mx.take_along_axis(logits, tokens[:, None], axis=-1)[:, 0] - mx.logsumexp(logits, axis=-1)
