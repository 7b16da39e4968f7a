"""The model itself, over a flat run of tokens. Who attends to whom is the caller's business."""

from collections.abc import Callable, Sequence

import numpy as np

from cgttrl.adapter import Adapter
from cgttrl.objective import Tokens
from cgttrl.runtime import Heartbeat, ignore
from cgttrl_onnx import lora, nibbles
from cgttrl_onnx.layout import LINEARS, VOCABULARY_BLOCK, block_starts, cache_type
from cgttrl_onnx.session import Arrays, Session
from cgttrl_onnx.store import StoredModel

# For the sampler's cache, or for the learner's activations. It follows from the model alone, so that batches, and with
# them a run's result, are the same on every device.
_WORKING_BYTES, WORKING_BYTES_PER_PARAMETER = 500_000_000, 1

Tape = list[Arrays]  # what each layer computed, for a backward pass


# Given a layer, its queries, (tokens, -1), and its keys and values to keep, (kv heads, tokens, head width), attend
Attention = Callable[[int, np.ndarray, np.ndarray, np.ndarray], np.ndarray]
# Given a layer, its queries and its attention's slope, the slopes of its queries, keys and values
AttentionBackward = Callable[[int, np.ndarray, np.ndarray], Arrays]


class Decoder:
    def __init__(self, model: StoredModel) -> None:
        self.architecture = architecture = model.architecture
        self.cache_type = np.dtype(cache_type(model.precision))
        self._model = model
        self._sessions: dict[str, Session] = {}
        self._embeddings = "embeddings" if "embeddings.0" in model.blocks else "head"
        parameters = sum(outputs * inputs for outputs, inputs in architecture.layer_shapes.values())
        self.working_bytes = _WORKING_BYTES + WORKING_BYTES_PER_PARAMETER * parameters
        self.heartbeat: Heartbeat = ignore  # before every graph, for a caller that must be able to stop at once
        self.attach(None)

    def attach(self, adapter: Adapter | None) -> None:
        shapes = self.architecture.layer_shapes
        self.adapters = [lora.graph_inputs(adapter, shapes, layer) for layer in range(self.architecture.layers)]

    def run(self, graph: str, arrays: Arrays) -> Arrays:
        self.heartbeat()
        if graph not in self._sessions:  # answering never needs the backward graphs
            self._sessions[graph] = Session(self._model.graphs[graph])
        return self._sessions[graph](arrays)

    def forward(
        self, tokens: Tokens, positions: Sequence[int], attention: Attention, tape: Tape | None = None
    ) -> np.ndarray:
        """The last layer's states, (tokens, width)."""
        hidden, waves = self._embed(np.asarray(tokens, np.int64)), self._waves(positions)
        for layer in range(self.architecture.layers):
            weights, seen = self._weights(layer), waves | {"hidden": hidden}
            seen |= self.run("project", weights | seen)
            seen["attended"] = attention(layer, seen["queries"], seen.pop("keys"), seen.pop("values"))
            seen |= self.run("finish", weights | seen)
            hidden = seen.pop("result")
            if tape is not None:
                tape.append(seen)
        return hidden

    def backward(
        self, tape: Tape, slope: np.ndarray, attention: AttentionBackward, collect: Callable[[int, Arrays], None]
    ) -> None:
        """Use up the tape, and hand each layer's adapter slopes to `collect`."""
        for layer in reversed(range(self.architecture.layers)):
            seen = self._weights(layer) | tape.pop() | {"result_slope": slope}
            seen |= self.run("finish_backward", seen)
            seen |= attention(layer, seen["queries"], seen["attended_slope"])
            seen |= self.run("project_backward", seen)
            collect(layer, seen)
            slope = seen["hidden_slope"]

    def logits(self, hidden: np.ndarray) -> np.ndarray:
        """(tokens, vocabulary), each row shifted by some constant."""
        logits = np.empty((len(hidden), self.architecture.vocabulary), np.float32)
        for weights, columns in self._head():
            logits[:, columns] = self.run("logits", weights | {"hidden": hidden})["logits"]
        return logits

    def logits_backward(self, hidden: np.ndarray, slope: np.ndarray) -> np.ndarray:
        total = np.zeros_like(hidden)
        for weights, columns in self._head():
            inputs = weights | {"hidden": hidden, "logits_slope": slope[:, columns]}
            total += self.run("logits_backward", inputs)["hidden_slope"]
        return total

    def _head(self) -> list[tuple[Arrays, slice]]:
        return [
            (self._model.blocks[f"head.{index}"], slice(start, start + VOCABULARY_BLOCK))
            for index, start in enumerate(block_starts(self.architecture))
        ]

    def _embed(self, tokens: np.ndarray) -> np.ndarray:
        hidden = np.empty((len(tokens), self.architecture.width), np.float32)
        blocks, indices = np.divmod(tokens, VOCABULARY_BLOCK)
        for block in set(blocks.tolist()):
            weights, chosen = self._model.blocks[f"{self._embeddings}.{block}"], blocks == block
            hidden[chosen] = self.run("embed", weights | {"indices": indices[chosen]})["hidden"]
        return hidden

    def _waves(self, positions: Sequence[int]) -> Arrays:
        angles = np.asarray(positions, np.float32)[:, None, None] * self.architecture.rope_frequencies
        gain = np.float32(self.architecture.rope_gain)
        return {"cos": gain * np.cos(angles), "sin": gain * np.sin(angles)}

    def _weights(self, layer: int) -> Arrays:
        weights = self._model.blocks[f"layer.{layer}"] | self.adapters[layer]
        for linear in LINEARS:
            if f"{linear}.nibbles" in weights:
                packed = (weights[f"{linear}.{name}"] for name in ("nibbles", "lows", "steps"))
                weights[f"{linear}.matrix"] = nibbles.unpack(*packed)
        return weights
