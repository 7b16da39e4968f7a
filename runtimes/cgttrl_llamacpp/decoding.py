"""A llama.cpp context, as the shared sampler drives it."""

from collections.abc import Mapping, Sequence

import numpy as np

from cgttrl.engine.sampling import Row, choose_tokens
from cgttrl.objective import Tokens
from cgttrl_llamacpp.native import Context, Input


class LlamaDecoding:
    """Each sample is a sequence that shares its prompt's cells.

    A prompt is read as the sequence numbered for its place, which lasts only until the samples have joined it. So its
    cells are free again as soon as the last of them ends.
    """

    def __init__(self, context: Context, places: int, temperature: float) -> None:
        context.clear()
        self._context, self._temperature = context, temperature
        self._sequences: dict[tuple[int, int], int] = {}  # by place and sample
        self._unused = list(reversed(range(places, context.sequences)))

    def prefill(self, prefixes: Mapping[int, Tokens]) -> None:
        self._release([key for key in self._sequences if key[0] in prefixes])
        for place, prefix in prefixes.items():
            self._context.read([Input(place, position, token) for position, token in enumerate(prefix)])

    def decode(
        self, rows: Sequence[Row], inputs: Tokens, positions: Sequence[int], draws: np.ndarray
    ) -> tuple[Tokens, Sequence[float]]:
        self._release(sorted(self._sequences.keys() - {(row.place, row.sample) for row in rows}))
        sequences = [self._sequences[row.place, row.sample] if row.length else row.place for row in rows]
        wanted = list(map(Input, sequences, positions, inputs))
        batch = list(dict.fromkeys(wanted))  # a new group's rows all ask for their prompt's last token
        logits = self._context.logits(batch)[[batch.index(one) for one in wanted]]

        starting = [row for row in rows if not row.length]
        for place, sample, _ in starting:
            self._sequences[place, sample] = self._unused.pop()
            self._context.share(place, self._sequences[place, sample])
        for place in {row.place for row in starting}:
            self._context.forget(place)
        return choose_tokens(logits, self._temperature, draws)

    def _release(self, keys: Sequence[tuple[int, int]]) -> None:
        for key in keys:
            self._context.forget(sequence := self._sequences.pop(key))
            self._unused.append(sequence)
