"""The decoder and its cache, as the shared sampler drives them."""

from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from cgttrl.engine.sampling import CacheSize, Row
from cgttrl.objective import Tokens
from cgttrl_torch.fast.decoder import Decoder


class TorchDecoding:
    def __init__(self, decoder: Decoder, temperature: float, size: CacheSize) -> None:
        self._decoder, self._temperature = decoder, temperature
        self._cache = decoder.backend.cache(size)

    def prefill(self, prefixes: Mapping[int, Tokens]) -> None:
        attends = {place: self._cache.prefill(place, len(prefix)) for place, prefix in prefixes.items()}
        prefixes = {place: prefix for place, prefix in prefixes.items() if prefix}
        lengths = [len(prefix) for prefix in prefixes.values()]

        def attend(layer: int, queries: Tensor, kv: Tensor) -> Tensor:
            parts = zip(prefixes, queries.split(lengths), kv.split(lengths), strict=True)
            return torch.cat([attends[place](layer, *own) for place, *own in parts])

        if prefixes:
            self._decoder.through_attention([*chain(*prefixes.values())], [*chain(*map(range, lengths))], attend)

    def decode(
        self, rows: Sequence[Row], inputs: Tokens, positions: Sequence[int], draws: np.ndarray
    ) -> tuple[Tokens, Sequence[float]]:
        decoder, on_device = self._decoder, torch.from_numpy(draws).to(self._decoder.backend.device)
        logits = decoder.logits(decoder(inputs, positions, self._cache.decode(rows)))
        tokens, logprobs = decoder.backend.choose_tokens(logits, self._temperature, on_device)
        return tokens.tolist(), logprobs.tolist()
