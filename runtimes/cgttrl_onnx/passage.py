"""Running known tokens forward and backward, a chunk at a time, over one cache of keys and values."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from cgttrl.objective import Tokens
from cgttrl.runtime import Heartbeat, ignore
from cgttrl_onnx.decoder import Decoder, Tape
from cgttrl_onnx.session import Arrays

_MOST_TOKENS = 256  # in a chunk; more is no faster
_QUERIES_AT_ONCE = 64


@dataclass(frozen=True)
class Chunk:
    tokens: Tokens
    positions: Sequence[int]
    slots: slice  # in the cache


def chunk_tokens(decoder: Decoder) -> int:
    """So that two chunks' tapes fit in the working memory: a prompt's and a completion's."""
    model = decoder.architecture
    taped_bytes = 4 * (model.saved_values_per_token + model.layers * model.heads * model.head_width)
    return max(1, min(_MOST_TOKENS, decoder.working_bytes // (2 * taped_bytes)))


class Passage:
    """A prefix, followed by completions that see it but not each other. Later ones may overwrite them."""

    def __init__(self, decoder: Decoder, prefix: int, room: int = 0, heartbeat: Heartbeat = ignore) -> None:
        """`prefix` and `room` count tokens."""
        self._decoder, self._prefix, self._heartbeat = decoder, prefix, heartbeat
        model = decoder.architecture
        self.width = model.width
        self.cache = np.empty((model.layers, 2, model.kv_heads, prefix + room, model.head_width), decoder.cache_type)

    def chunks(self, tokens: Tokens, positions: Sequence[int]) -> list[Chunk]:
        """Of the prefix, or of completions end to end. The last is the full one, as only its tape is kept."""
        size = chunk_tokens(self._decoder)
        spans = [(max(end - size, 0), end) for end in reversed(range(len(tokens), 0, -size))]
        return [Chunk(tokens[a:b], positions[a:b], slice(positions[0] + a, positions[0] + b)) for a, b in spans]

    def forward(self, chunk: Chunk, tape: Tape | None = None) -> np.ndarray:
        return self._decoder.forward(chunk.tokens, chunk.positions, partial(self._attend, chunk), tape)

    def backward(self, chunk: Chunk, tape: Tape, slope: np.ndarray, collect: Callable[[int, Arrays], None]) -> None:
        """Every chunk that sees this one must have gone backward first. An empty tape is recorded now."""
        if not tape:
            self.forward(chunk, tape)
        self._decoder.backward(tape, slope, partial(self._attend_backward, chunk), collect)

    @cached_property
    def _cache_slope(self) -> np.ndarray:
        return np.zeros(self.cache.shape, np.float32)

    def _attend(
        self, chunk: Chunk, layer: int, queries: np.ndarray, keys: np.ndarray, values: np.ndarray
    ) -> np.ndarray:
        self._heartbeat()
        self.cache[layer, 0, :, chunk.slots], self.cache[layer, 1, :, chunk.slots] = keys, values
        attended = np.empty_like(queries)
        for rows, visible in self._views(chunk, layer):
            attended[rows] = self._decoder.run("attend", visible | {"queries": queries[rows]})["attended"]
        return attended

    def _attend_backward(self, chunk: Chunk, layer: int, queries: np.ndarray, slope: np.ndarray) -> Arrays:
        self._heartbeat()
        queries_slope, cache_slope = np.empty_like(queries), self._cache_slope[layer]
        for rows, visible in self._views(chunk, layer):
            inputs = visible | {"queries": queries[rows], "attended_slope": slope[rows]}
            slopes, seen = self._decoder.run("attend_backward", inputs), visible["keys"].shape[1]
            queries_slope[rows] = slopes["queries_slope"]
            cache_slope[0, :, :seen] += slopes["keys_slope"]
            cache_slope[1, :, :seen] += slopes["values_slope"]
        keys_slope, values_slope = cache_slope[:, :, chunk.slots].copy()
        cache_slope[:, :, chunk.slots] = 0  # for the next completions in these slots
        return {"queries_slope": queries_slope, "keys_slope": keys_slope, "values_slope": values_slope}

    def _views(self, chunk: Chunk, layer: int) -> Iterator[tuple[slice, Arrays]]:
        """A few of the chunk's rows at a time, with the cache up to the last of them, and their mask."""
        for start in range(0, len(chunk.tokens), _QUERIES_AT_ONCE):
            rows = slice(start, start + _QUERIES_AT_ONCE)
            slots = np.arange(chunk.slots.start, chunk.slots.stop)[rows, None, None]
            others = slots - np.asarray(chunk.positions[rows])[:, None, None]  # tokens of the completions in between
            seen = np.arange(slots.max() + 1)
            hidden = (seen > slots) | ((seen >= self._prefix) & (seen < self._prefix + others))
            keys, values = self.cache[layer, :, :, : len(seen)]
            yield rows, {"keys": keys, "values": values, "mask": np.where(hidden, np.float32(-np.inf), np.float32(0))}
