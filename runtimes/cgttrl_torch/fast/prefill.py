"""Reading prompts into the cache. Most start as the last ones did, and that part is not computed again."""

import operator
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import chain, takewhile

import torch
import torch.nn.functional as F
from torch import Tensor

from cgttrl.objective import Tokens
from cgttrl_torch.fast.attention import Attend
from cgttrl_torch.fast.backend import Cache
from cgttrl_torch.fast.decoder import Decoder
from cgttrl_torch.fast.sampling import Client, Clients
from cgttrl_torch.fast.static_cache import StaticCache

_REMEMBERED_PROMPTS = 2  # the default recipe asks the same again after one other
_REMEMBERED_TOKENS = 512  # of each


@dataclass(frozen=True)
class _Opening:
    client: Client  # another's adapter gives other keys, and its speed would tell of this one's prompts
    tokens: Tokens
    kv: list[Tensor] = field(default_factory=list)  # by layer


class Prefill:
    def __init__(self, decoder: Decoder, cache: Cache | StaticCache, clients: Clients) -> None:
        self._decoder, self._cache, self._clients = decoder, cache, clients
        self._openings = deque[_Opening](maxlen=_REMEMBERED_PROMPTS)

    def __call__(self, prefixes: Mapping[int, Tokens]) -> None:
        """The places are all one client's."""
        client, tokens, attends = self._clients[min(prefixes)], [], []
        positions: list[int] = []
        for place, prefix in prefixes.items():
            whole = self._cache.prefill(place, len(prefix))
            if prefix:
                known, attend = self._after_known_part(client, prefix, whole)
                tokens.append(prefix[known:])
                positions += range(known, len(prefix))
                attends.append(attend)
        lengths = [len(rest) for rest in tokens]

        def attend_in_turn(layer: int, queries: Tensor, kv: Tensor) -> Tensor:
            parts = zip(attends, queries.split(lengths), kv.split(lengths), strict=True)
            return torch.cat([attend(layer, *own) for attend, *own in parts])

        if tokens:
            with self._decoder.under(client.loras):
                self._decoder.through_attention(self._decoder.look_up([*chain(*tokens)], positions), attend_in_turn)

    def _after_known_part(self, client: Client, prefix: Tokens, whole: Attend) -> tuple[int, Attend]:
        """How many tokens are known, and attention for the rest. What it copies may come earlier in the same pass."""
        opening = _Opening(client, prefix[:_REMEMBERED_TOKENS])
        matches = [(_in_common(one.tokens, prefix[:-1]), one.kv) for one in self._openings if one.client is client]
        known, source = max(matches, key=lambda match: match[0], default=(0, []))
        self._openings.append(opening)

        def attend(layer: int, queries: Tensor, kv: Tensor) -> Tensor:
            if known:
                queries, kv = F.pad(queries, (0, 0, known, 0)), torch.cat([source[layer][:known], kv])
            opening.kv.append(kv[:_REMEMBERED_TOKENS].clone())
            return whole(layer, queries, kv)[known:]

        return known, attend


def _in_common(first: Tokens, second: Tokens) -> int:
    return sum(takewhile(bool, map(operator.eq, first, second)))
