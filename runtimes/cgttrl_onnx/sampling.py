"""Decoding many groups together. Each holds its prompt's keys and values once, and its samples' in a growing cache."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import groupby

import numpy as np

from cgttrl.engine.sampling import Row, choose_tokens
from cgttrl.objective import Tokens
from cgttrl_onnx.decoder import Decoder
from cgttrl_onnx.passage import Passage

_GROWTH = 16  # tokens; a graph reads a cache whole, so spare room costs time, as growing does


class _Group:
    def __init__(self, decoder: Decoder, prefix: Tokens) -> None:
        self._decoder = decoder
        passage = Passage(decoder, len(prefix))
        for chunk in passage.chunks(prefix, range(len(prefix))):
            passage.forward(chunk)
        self._prompt = passage.cache
        self._own: dict[int, np.ndarray] = {}  # by layer, (2, kv heads, samples, room, head width)
        self._samples: list[int] = []
        self._length = self._room = 0

    def begin_step(self, rows: Sequence[Row]) -> None:
        """Drop the samples that have ended, and make room for one more token of the others."""
        samples, self._length = [row.sample for row in rows], rows[0].length
        if self._length == self._room or samples != self._samples:
            self._room = (self._length // _GROWTH + 1) * _GROWTH
            self._rebuild(samples)
        self._mask = np.where(np.arange(self._room) > self._length, np.float32(-np.inf), np.float32(0))

    def attend(self, layer: int, queries: np.ndarray, keys: np.ndarray, values: np.ndarray) -> np.ndarray:
        (prompt_keys, prompt_values), (own_keys, own_values) = self._prompt[layer], self._own[layer]
        own_keys[:, :, self._length], own_values[:, :, self._length] = keys, values
        inputs = {"queries": queries, "mask": self._mask, "own_keys": own_keys, "own_values": own_values}
        inputs |= {"prompt_keys": prompt_keys, "prompt_values": prompt_values}
        return self._decoder.run("attend_group", inputs)["attended"]

    def _rebuild(self, samples: list[int]) -> None:
        """A layer at a time, so that the cache is never held twice."""
        model, length = self._decoder.architecture, self._length
        kept = [index for index, sample in enumerate(self._samples) if sample in samples]
        for layer in range(model.layers):
            cache = np.zeros((2, model.kv_heads, len(samples), self._room, model.head_width), self._prompt.dtype)
            if length:
                cache[:, :, :, :length] = self._own[layer][:, :, kept, :length]
            self._own[layer] = cache
        self._samples = samples


class OnnxDecoding:
    def __init__(self, decoder: Decoder, temperature: float) -> None:
        self._decoder, self._temperature = decoder, temperature
        self._groups: dict[int, _Group] = {}

    def prefill(self, prefixes: Mapping[int, Tokens]) -> None:
        for place, prefix in prefixes.items():
            self._groups.pop(place, None)
            self._groups[place] = _Group(self._decoder, prefix)

    def decode(
        self, rows: Sequence[Row], inputs: Tokens, positions: Sequence[int], draws: np.ndarray
    ) -> tuple[Tokens, Sequence[float]]:
        spans, start = {}, 0
        for place, members in groupby(rows, key=lambda row: row.place):
            self._groups[place].begin_step(own := list(members))
            spans[place], start = slice(start, start + len(own)), start + len(own)
        self._groups = {place: self._groups[place] for place in spans}
        hidden = self._decoder.forward(inputs, positions, partial(self._attend, spans))
        return choose_tokens(self._decoder.logits(hidden), self._temperature, draws)

    def _attend(
        self, spans: Mapping[int, slice], layer: int, queries: np.ndarray, keys: np.ndarray, values: np.ndarray
    ) -> np.ndarray:
        attended = np.empty_like(queries)
        for place, rows in spans.items():
            attended[rows] = self._groups[place].attend(layer, queries[rows], keys[:, rows], values[:, rows])
        return attended
