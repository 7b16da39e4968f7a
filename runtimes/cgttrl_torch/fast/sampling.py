"""The decoder and its cache, as the shared scheduler drives them."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from cgttrl.engine.sampling import Row
from cgttrl.objective import Tokens
from cgttrl.runtime import Order
from cgttrl_torch.fast.attention import Attend
from cgttrl_torch.fast.backend import Cache
from cgttrl_torch.fast.decoder import Decoder, Loras


@dataclass(frozen=True, eq=False)
class Client:
    """An order, with the adapter that its tenant had when it was taken."""

    order: Order
    loras: Loras


Clients = Mapping[int, Client]  # by place
Counts = Mapping[Client, int]  # how many rows each has, in the order in which they lie


def next_tokens(
    decoder: Decoder, counts: Counts, attend: Attend, draws: Tensor, inputs: Sequence[Tensor]
) -> tuple[Tensor, Tensor]:
    """One decoding step: each row's next token, and its log-probability."""
    with decoder.shared_by([(client.loras, rows) for client, rows in _runs(counts, lambda c: id(c.loras))]):
        logits = decoder.logits(decoder.finish(decoder.through_attention(inputs, attend)))
    chosen = [
        decoder.backend.choose_tokens(logits[rows], client.order.sampling.temperature, draws[rows])
        for client, rows in _runs(counts, lambda client: client.order.sampling.temperature)
    ]
    return torch.cat([tokens for tokens, _ in chosen]), torch.cat([logprobs for _, logprobs in chosen])


def _runs(counts: Counts, key: Callable[[Client], object]) -> Iterator[tuple[Client, slice]]:
    """The rows of neighbours that agree on `key`, with the first of those."""
    end = 0
    for _, group in groupby(counts, key):
        alike = list(group)
        yield alike[0], slice(end, end := end + sum(counts[client] for client in alike))


@dataclass(frozen=True)
class EagerDecoding:
    """Each step computes just the rows that are running."""

    decoder: Decoder
    cache: Cache
    clients: Clients
    prefill: Callable[[Mapping[int, Tokens]], None]

    def decode(
        self, rows: Sequence[Row], inputs: Tokens, positions: Sequence[int], draws: np.ndarray
    ) -> tuple[Tokens, Sequence[float]]:
        counts, looked_up = Counter(self.clients[row.place] for row in rows), self.decoder.look_up(inputs, positions)
        tokens, logprobs = next_tokens(
            self.decoder, counts, self.cache.decode(rows), torch.from_numpy(draws), looked_up
        )
        return tokens.tolist(), logprobs.tolist()
