"""Decoding every running sample in one batch, on mlx-lm's batch cache.

The model runs a token ahead of the scheduler: chosen tokens go straight back in, before the host has seen them. So
the device is busy while Python builds the next step, and the host waits once for each token.
"""

from collections.abc import Mapping, Sequence

import mlx.core as mx
import numpy as np
from mlx_lm.models.cache import BatchKVCache, KVCache

from cgttrl.engine.sampling import Row
from cgttrl.objective import Tokens
from cgttrl_mlx.choosing import draw_tokens
from cgttrl_mlx.network import Network, logprobs_of

PREFILL_TOKENS = 1024
_LEAST_RUNNING = 0.75  # dropping rows copies the whole cache, so ended ones ride along until this share is left


class MlxDecoding:
    def __init__(self, network: Network, temperature: float) -> None:
        self._network, self._decoder, self._temperature = network, network.model.model, temperature
        self._starting: dict[int, list[KVCache]] = {}  # the prompts that were just read, by place
        self._slots: dict[tuple[int, int], int] = {}  # a sample's row in the batch, by its place and number
        self._cache: list[BatchKVCache] = []  # one for each layer
        self._states = mx.zeros((0,))  # (batch, width): what predicts each row's next token

    def prefill(self, prefixes: Mapping[int, Tokens]) -> None:
        for place, tokens in prefixes.items():
            cache = self._starting[place] = [KVCache() for _ in self._decoder.layers]
            for start in range(0, len(tokens), PREFILL_TOKENS):
                self._decoder(mx.array(list(tokens[start : start + PREFILL_TOKENS]))[None], cache)
                mx.async_eval([(layer.keys, layer.values) for layer in cache])

    def decode(
        self, rows: Sequence[Row], inputs: Tokens, positions: Sequence[int], draws: np.ndarray
    ) -> tuple[Tokens, Sequence[float]]:
        if self._starting or len(rows) < _LEAST_RUNNING * len(self._slots):
            self._rebatch(rows, inputs)
        slots = mx.array([self._slots[row.place, row.sample] for row in rows])
        logits = self._network.logits(self._states[slots], self._temperature or 1.0)
        tokens = draw_tokens(logits, mx.array(draws)) if self._temperature else logits.argmax(axis=-1)
        logprobs = logprobs_of(tokens, logits)
        mx.async_eval(tokens, logprobs)

        next_inputs = mx.zeros(len(self._slots), tokens.dtype)
        next_inputs[slots] = tokens
        self._states = self._decoder(next_inputs[:, None], self._cache)[:, 0]
        mx.async_eval(self._states)
        return np.array(tokens).tolist(), np.array(logprobs).tolist()

    def _rebatch(self, rows: Sequence[Row], inputs: Tokens) -> None:
        """Drop the rows that have ended, and add those of the starting groups."""
        staying = [row for row in rows if row.place not in self._starting]
        joining = [row for row in rows if row.place in self._starting]
        states = []
        if staying:
            kept = mx.array([self._slots[row.place, row.sample] for row in staying])
            states.append(self._states[kept])
            for layer in self._cache:
                layer.filter(kept)
        if joining:
            last_tokens = {row.place: token for row, token in zip(rows, inputs, strict=True)}
            cache, first_states = self._start_groups(joining, last_tokens)
            states.append(first_states)
            if staying:
                for layer, more in zip(self._cache, cache, strict=True):
                    layer.extend(more)
            else:
                self._cache = cache
        self._states = mx.concatenate(states)
        self._slots = {(row.place, row.sample): slot for slot, row in enumerate([*staying, *joining])}
        mx.clear_cache()  # MLX keeps freed buffers for reuse, and these sizes will not come again

    def _start_groups(self, rows: Sequence[Row], last_tokens: Mapping[int, int]) -> tuple[list[BatchKVCache], mx.array]:
        """Read each prompt's last token once, then copy the group's cache and state to each of its rows."""
        places = list(self._starting)
        cache = [BatchKVCache.merge(layers) for layers in zip(*self._starting.values(), strict=True)]
        self._starting = {}
        states = self._decoder(mx.array([[last_tokens[place]] for place in places]), cache)[:, 0]
        copies = mx.array([places.index(row.place) for row in rows])
        for layer in cache:
            layer.filter(copies)
        return cache, states[copies]
