"""Sampling many groups at once. Each prompt is read once, and a waiting group starts as soon as there is room."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from cgttrl.objective import Tokens
from cgttrl.runtime import Completion, OnTokens, Prompt, Sampling


class Row(NamedTuple):
    """A completion that is being written."""

    place: int  # of its group in the cache
    sample: int
    length: int  # tokens already in the cache, after the prompt's


@dataclass(frozen=True)
class CacheSize:
    places: int
    samples: int  # in each place
    prompt_tokens: int
    new_tokens: int


@dataclass(frozen=True, kw_only=True)
class Capacity:
    """How much a runtime takes at once."""

    cached_tokens: int
    rows: int  # decoded together
    prompt_tokens: int  # read together; a longer prompt comes alone


class Decoding(Protocol):
    """A model, with a cache that holds one copy of each group's prompt."""

    def prefill(self, prefixes: Mapping[int, Tokens]) -> None:
        """Give each of these places to a new group, and read its prompt's tokens, of which there may be none."""

    def decode(
        self, rows: Sequence[Row], inputs: Tokens, positions: Sequence[int], draws: np.ndarray
    ) -> tuple[Tokens, Sequence[float]]:
        """Read one token for each row, and choose the next by its draw, with its log-probability.

        The rows of a group are adjacent, and equally long. A row that is left out has ended.
        """


@dataclass
class _Draft:
    """A completion in the making. Its first input is its prompt's last token, so a prefill yields no logits."""

    prompt: Prompt
    sample: int
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    draws: np.ndarray = field(init=False)


def sample(
    start: Callable[[CacheSize], Decoding],
    capacity: Capacity,
    prompts: Sequence[Prompt],
    sampling: Sampling,
    on_tokens: OnTokens,
) -> list[list[Completion]]:
    size = _cache_size(capacity, prompts, sampling)
    decoding = start(size)
    groups = [[_Draft(prompt, sample) for sample in range(sampling.group_size)] for prompt in prompts]
    waiting = deque(
        group[first : first + size.samples] for group in groups for first in range(0, len(group), size.samples)
    )
    running: list[tuple[int, _Draft]] = []  # with its place in the cache
    ended = 0

    while waiting or running:
        free_places = sorted(set(range(size.places)) - {place for place, _ in running})
        starting: dict[int, Tokens] = {}
        while waiting and free_places and len(running) + len(waiting[0]) <= capacity.rows:
            prefix = waiting[0][0].prompt.tokens[:-1]
            if starting and sum(map(len, starting.values())) + len(prefix) > capacity.prompt_tokens:
                break
            starting[place := free_places.pop(0)] = prefix
            for draft in waiting.popleft():
                draft.draws = draft.prompt.draws(draft.sample, sampling.max_tokens)
                running.append((place, draft))
        if starting:
            decoding.prefill(starting)
            on_tokens([], ended)
            continue

        drafts = [draft for _, draft in running]
        tokens, logprobs = decoding.decode(
            [Row(place, draft.sample % size.samples, len(draft.tokens)) for place, draft in running],
            [(draft.tokens or draft.prompt.tokens)[-1] for draft in drafts],
            [len(draft.prompt.tokens) + len(draft.tokens) - 1 for draft in drafts],
            np.array([draft.draws[len(draft.tokens)] for draft in drafts]),
        )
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


def _cache_size(capacity: Capacity, prompts: Sequence[Prompt], sampling: Sampling) -> CacheSize:
    """As many whole groups as would fit if every sample ran to the limit; failing that, part of one group."""
    slots, prompt_tokens = capacity.cached_tokens, max((len(prompt.tokens) for prompt in prompts), default=0)
    samples = max(1, min(sampling.group_size, capacity.rows, (slots - prompt_tokens) // sampling.max_tokens))
    places = max(1, min(len(prompts), capacity.rows, slots // (prompt_tokens + samples * sampling.max_tokens)))
    return CacheSize(places, samples, prompt_tokens, sampling.max_tokens)


def choose_tokens(logits: np.ndarray, temperature: float, draws: np.ndarray) -> tuple[list[int], list[float]]:
    """Each row's next token and its log-probability. A row's uniform draw picks from its cumulative odds."""
    tokens, logprobs = [], []
    for row, draw in zip(logits, draws, strict=True):  # one at a time, a row stays in the processor's cache
        scaled = (row - row.max()) / np.float32(temperature or 1.0)
        odds = np.exp(scaled)
        token = _pick(odds, float(draw)) if temperature else int(scaled.argmax())
        tokens.append(token)
        logprobs.append(float(scaled[token] - np.log(odds.sum())))
    return tokens, logprobs


def _pick(odds: np.ndarray, draw: float, block: int = 256) -> int:
    """First a block, then a token in it: a running sum over a whole vocabulary is slow."""
    totals = np.add.reduceat(odds, np.arange(0, len(odds), block)).cumsum(dtype=np.float64)
    target = draw * totals[-1]
    index = int(totals.searchsorted(target, side="right"))
    within = odds[index * block : (index + 1) * block].cumsum(dtype=np.float64) + (index and totals[index - 1])
    return index * block + min(int(within.searchsorted(target, side="right")), len(within) - 1)
