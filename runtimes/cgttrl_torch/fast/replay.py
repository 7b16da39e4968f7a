"""Decoding in steps of fixed shapes, which CUDA records once and then replays.

Launched one by one, a step's thousands of small kernels leave a GPU idle most of the time. Other devices simply call
the function that CUDA records.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import accumulate, count

import numpy as np
import torch
from torch import Tensor

from cgttrl.engine.sampling import Row
from cgttrl.objective import Tokens
from cgttrl_torch.fast.decoder import Decoder
from cgttrl_torch.fast.prefill import Prefill
from cgttrl_torch.fast.sampling import Clients, Counts, next_tokens
from cgttrl_torch.fast.static_cache import Extent, StaticCache, Tables, rounded_up

Step = Callable[[], tuple[Tensor, Tensor]]

_side_stream = cache(torch.cuda.Stream)  # one for each device, since cuBLAS keeps a workspace for every stream


def record(step: Step, device: torch.device) -> Step:
    """What it returns repeats `step` on the same memory. A step may run twice: it writes the same values again."""
    if device.type != "cuda":
        return step
    graph, stream = torch.cuda.CUDAGraph(), _side_stream(device)
    stream.wait_stream(torch.cuda.current_stream(device))
    with torch.cuda.stream(stream):
        step()  # libraries set themselves up on first use, which cannot be recorded
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            outputs = step()

    def replay() -> tuple[Tensor, Tensor]:
        graph.replay()
        return outputs

    return replay


def steps_between_fits(device: torch.device) -> int:
    """Until a layout is fitted to the rows that are left, it computes empty seats; but a recording takes time."""
    return 256 if device.type == "cuda" else 8


@dataclass(frozen=True)
class _Layout:
    """All that a recording depends on."""

    seats: Counts
    extent: Extent
    cache_moves: int

    def holds(self, needed: "_Layout") -> bool:
        return (
            all(rows <= self.seats.get(client, 0) for client, rows in needed.seats.items())
            and all(wanted <= had for wanted, had in zip(needed.extent, self.extent, strict=True))
            and needed.cache_moves == self.cache_moves
        )


class ReplayedDecoding:
    def __init__(self, decoder: Decoder, cache: StaticCache, clients: Clients) -> None:
        self._decoder, self._cache, self._clients = decoder, cache, clients
        self._prefill = Prefill(decoder, cache, clients)
        self._layout = _Layout({}, Extent(0, 0), 0)
        self._steps = 0
        self._given: list[Tensor] = []  # on the device: what the recording reads
        self._replay: Step | None = None

    def prefill(self, prefixes: Mapping[int, Tokens]) -> None:
        self._cache.keep_places(self._clients.keys() - prefixes.keys())
        self._prefill(prefixes)

    def decode(
        self, rows: Sequence[Row], inputs: Tokens, positions: Sequence[int], draws: np.ndarray
    ) -> tuple[Tokens, Sequence[float]]:
        layout = self._layout_for(rows)
        *firsts, seats = accumulate(layout.seats.values(), initial=0)
        free = {client: count(first) for client, first in zip(layout.seats, firsts, strict=True)}
        taken = [next(free[self._clients[row.place]]) for row in rows]
        row_in = np.zeros(seats, int)  # an empty seat gets the first row's token
        row_in[taken] = range(len(rows))
        given = [
            torch.from_numpy(draws[row_in]),
            *self._decoder.look_up([inputs[row] for row in row_in], [positions[row] for row in row_in]),
            *self._cache.tables(dict(zip(taken, rows, strict=True)), seats, layout.extent),
        ]
        if self._replay is None:
            self._given = [part.to(self._decoder.backend.device) for part in given]
            self._replay = record(
                partial(_step, self._decoder, self._cache, layout.seats, self._given), self._given[0].device
            )
        for room, part in zip(self._given, given, strict=True):
            room.copy_(part)
        tokens, logprobs = (part.cpu()[taken].tolist() for part in self._replay())
        return tokens, logprobs

    def _layout_for(self, rows: Sequence[Row]) -> _Layout:
        extent, counts = self._cache.advance(rows), Counter(self._clients[row.place] for row in rows)
        is_due = self._steps % steps_between_fits(self._decoder.backend.device) == 0
        self._steps += 1
        if is_due or not self._layout.holds(_Layout(counts, extent, self._cache.moves)):
            self._cache.fit()
            seats = {client: rounded_up(rows) for client, rows in counts.items()}
            if (layout := _Layout(seats, Extent(*map(rounded_up, extent)), self._cache.moves)) != self._layout:
                self._layout, self._replay = layout, None
        return self._layout


def _step(decoder: Decoder, cache: StaticCache, seats: Counts, given: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    draws, embeddings, cos, sin, *tables = given
    return next_tokens(decoder, seats, cache.attention(Tables(*tables)), draws, (embeddings, cos, sin))
