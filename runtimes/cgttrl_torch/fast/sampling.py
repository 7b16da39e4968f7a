"""Sampling many groups at once. Each prompt is read once, and a waiting group starts as soon as there is room."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from cgttrl.objective import Tokens
from cgttrl.runtime import Completion, OnTokens, Prompt, Sampling
from cgttrl_torch.fast.backend import Backend, Cache, CacheSize, Row
from cgttrl_torch.fast.decoder import Decoder


@dataclass
class _Draft:
    """A completion in the making. Its first input is its prompt's last token, so a prefill yields no logits."""

    prompt: Prompt
    sample: int
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    draws: np.ndarray = field(init=False)


def sample(
    decoder: Decoder, prompts: Sequence[Prompt], sampling: Sampling, on_tokens: OnTokens
) -> list[list[Completion]]:
    backend = decoder.backend
    size = _cache_size(backend, prompts, sampling)
    cache = backend.cache(size)
    groups = [[_Draft(prompt, sample) for sample in range(sampling.group_size)] for prompt in prompts]
    waiting = deque(
        group[start : start + size.samples] for group in groups for start in range(0, len(group), size.samples)
    )
    running: list[tuple[int, _Draft]] = []  # with its place in the cache
    ended = 0

    while waiting or running:
        free_places = sorted(set(range(size.places)) - {place for place, _ in running})
        starting: dict[int, Tokens] = {}  # by place: all of the prompt but its last token
        while waiting and free_places and len(running) + len(waiting[0]) <= backend.rows_at_once:
            prefix = waiting[0][0].prompt.tokens[:-1]
            if starting and sum(map(len, starting.values())) + len(prefix) > backend.tokens_at_once:
                break
            starting[place := free_places.pop(0)] = prefix
            for draft in waiting.popleft():
                draft.draws = draft.prompt.draws(draft.sample, sampling.max_tokens)
                running.append((place, draft))
        if starting:
            _prefill(decoder, cache, starting)
            on_tokens([], ended)
            continue

        drafts = [draft for _, draft in running]
        attend = cache.decode([Row(place, draft.sample % size.samples, len(draft.tokens)) for place, draft in running])
        inputs = [(draft.tokens or draft.prompt.tokens)[-1] for draft in drafts]
        positions = [len(draft.prompt.tokens) + len(draft.tokens) - 1 for draft in drafts]
        draws = torch.from_numpy(np.array([draft.draws[len(draft.tokens)] for draft in drafts])).to(backend.device)
        logits = decoder.logits(decoder(inputs, positions, attend))
        tokens, logprobs = (chosen.tolist() for chosen in backend.choose_tokens(logits, sampling.temperature, draws))
        for draft, token, logprob in zip(drafts, tokens, logprobs, strict=True):
            draft.tokens.append(token)
            draft.logprobs.append(logprob)
        running = [
            (place, draft)
            for place, draft in running
            if draft.tokens[-1] not in sampling.end_ids and len(draft.tokens) < sampling.max_tokens
        ]
        ended += len(drafts) - len(running)
        on_tokens(tokens, ended)

    return [[Completion(d.tokens, d.logprobs, d.tokens[-1] in sampling.end_ids) for d in group] for group in groups]


def _prefill(decoder: Decoder, cache: Cache, prefixes: Mapping[int, Tokens]) -> None:
    """Short prompts share a pass over the weights."""
    attends = {place: cache.prefill(place, len(prefix)) for place, prefix in prefixes.items()}
    prefixes = {place: prefix for place, prefix in prefixes.items() if prefix}
    lengths = [len(prefix) for prefix in prefixes.values()]

    def attend(layer: int, queries: Tensor, kv: Tensor) -> Tensor:
        parts = zip(prefixes, queries.split(lengths), kv.split(lengths), strict=True)
        return torch.cat([attends[place](layer, *own) for place, *own in parts])

    if prefixes:
        decoder.through_attention([*chain(*prefixes.values())], [*chain(*map(range, lengths))], attend)


def _cache_size(backend: Backend, prompts: Sequence[Prompt], sampling: Sampling) -> CacheSize:
    """As many whole groups as would fit if every sample ran to the limit; failing that, part of one group."""
    slots = backend.memory_bytes // (backend.architecture.kv_values_per_token * backend.dtype.itemsize)
    prompt_tokens = max((len(prompt.tokens) for prompt in prompts), default=0)
    samples = max(1, min(sampling.group_size, backend.rows_at_once, (slots - prompt_tokens) // sampling.max_tokens))
    places = max(1, min(len(prompts), slots // (prompt_tokens + samples * sampling.max_tokens)))
    return CacheSize(places, samples, prompt_tokens, sampling.max_tokens)
