"""Sampling many groups at once. Each prompt is read once, and a waiting group starts as soon as there is room."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, count, islice
from typing import NamedTuple, Protocol

import numpy as np

from cgttrl.engine.guessing import as_text, guess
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

    @property
    def place_tokens(self) -> int:
        return self.prompt_tokens + self.samples * self.new_tokens


@dataclass(frozen=True, kw_only=True)
class Capacity:
    """How much a runtime takes at once."""

    cached_tokens: int
    rows: int  # decoded together
    prompt_tokens: int  # read together; a longer prompt comes alone
    cheap_rows: int = 0  # that take about as long as one; guesses make up a smaller number


class Decoding(Protocol):
    """A model, with a cache that holds one copy of each group's prompt."""

    def prefill(self, prefixes: Mapping[int, Tokens]) -> None:
        """Give each of these places to a new group, and read its prompt's tokens, of which there may be none."""

    def decode(
        self, rows: Sequence[Row], inputs: Tokens, positions: Sequence[int], draws: np.ndarray
    ) -> tuple[Tokens, Sequence[float]]:
        """Read one token for each row, and choose the next by its draw, with its log-probability.

        The rows of a group are adjacent, and equally long. A row that is left out has ended. With `cheap_rows`, they
        differ in length, and a row may come again, longer by a guess. A wrong guess is later written over.
        """


@dataclass
class _Draft:
    """A completion in the making. Its first input is its prompt's last token, so a prefill yields no logits."""

    prompt: Prompt
    sample: int
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    draws: np.ndarray = field(init=False)
    _text: str = ""

    def inputs(self, most_guesses: int) -> Tokens:
        """The token to read next, and any guesses at those after it."""
        if not self.tokens:
            return self.prompt.tokens[-1:]
        if (most_guesses := min(most_guesses, len(self.draws) - len(self.tokens) - 1)) <= 0:
            return self.tokens[-1:]
        self._text = self._text or as_text(self.prompt.tokens)
        self._text += as_text(self.tokens[len(self._text) - len(self.prompt.tokens) :])
        return [self.tokens[-1], *guess(self._text, most_guesses)]


class Job[Client]:
    """The groups that one caller wants. They start in parts that each fill one place of the cache."""

    def __init__(self, client: Client, capacity: Capacity, prompts: Sequence[Prompt], sampling: Sampling) -> None:
        self.client, self.sampling = client, sampling
        self.size = size = _cache_size(capacity, prompts, sampling)
        self._groups = [[_Draft(prompt, sample) for sample in range(sampling.group_size)] for prompt in prompts]
        self.waiting = deque(
            group[first : first + size.samples]
            for group in self._groups
            for first in range(0, len(group), size.samples)
        )
        self.running: list[tuple[int, _Draft]] = []  # with its place in the cache
        self.ended = 0

    @property
    def places(self) -> set[int]:
        return {place for place, _ in self.running}

    @property
    def is_done(self) -> bool:
        return not (self.waiting or self.running)

    def completions(self) -> list[list[Completion]]:
        end_ids = self.sampling.end_ids
        return [[Completion(d.tokens, d.logprobs, d.tokens[-1] in end_ids) for d in group] for group in self._groups]

    def start_part(self, place: int) -> None:
        for draft in self.waiting.popleft():
            draft.draws = draft.prompt.draws(draft.sample, self.sampling.max_tokens)
            self.running.append((place, draft))

    def extend(self, inputs: Iterator[Tokens], chosen: Iterator[tuple[int, float]]) -> Tokens:
        """Take each running draft's inputs, and what was chosen after them, as far as its guesses were right."""
        newest, running = [], []
        for place, draft in self.running:
            _, *guesses = next(inputs)
            for (token, logprob), guessed in list(zip(islice(chosen, len(guesses) + 1), [*guesses, None], strict=True)):
                newest.append(token)
                draft.tokens.append(token)
                draft.logprobs.append(logprob)
                if token != guessed or token in self.sampling.end_ids:
                    break
            if token not in self.sampling.end_ids and len(draft.tokens) < self.sampling.max_tokens:
                running.append((place, draft))
        self.ended += len(self.running) - len(running)
        self.running = running
        return newest


class Scheduler[Client]:
    """Between steps, jobs may be added to `jobs` and taken out of it. Each one's rows are adjacent."""

    def __init__(self, start: Callable[[CacheSize, Mapping[int, Client]], Decoding], capacity: Capacity) -> None:
        """`start` gets the first job's size, which more jobs may exceed, and a live view of whose each place is."""
        self._start, self._capacity = start, capacity
        self._clients: dict[int, Client] = {}
        self._decoding: Decoding | None = None
        self.jobs: list[Job[Client]] = []

    def step(self) -> list[tuple[Job[Client], Tokens]]:
        """Read some prompts if there is room, or else decode once. Returns the jobs served, and their new tokens."""
        self._decoding = self._decoding or self._start(self.jobs[0].size, self._clients)
        self._clients.clear()
        self._clients.update({place: job.client for job in self.jobs for place, _ in job.running})
        if (job := self._next_in_line()) and (prefixes := self._start_parts(job)):
            self._decoding.prefill(prefixes)
            return [(job, [])]
        return self._decode(self._decoding)

    def _next_in_line(self) -> Job[Client] | None:
        """The job with the fewest rows, or that has waited longest, so that none starves another."""
        ready = [job for job in self.jobs if job.waiting and len(job.places) < job.size.places]
        return min(ready, key=lambda job: len(job.running), default=None)

    def _start_parts(self, job: Job[Client]) -> dict[int, Tokens]:
        prefixes: dict[int, Tokens] = {}
        while self._next_in_line() is job and self._has_room(job):
            prefix = job.waiting[0][0].prompt.tokens[:-1]
            if prefixes and sum(map(len, prefixes.values())) + len(prefix) > self._capacity.prompt_tokens:
                break
            place = next(place for place in count() if place not in self._clients)
            prefixes[place], self._clients[place] = prefix, job.client
            job.start_part(place)
            self.jobs.sort(key=lambda other: other is job)  # to the back of the line
        return prefixes

    def _has_room(self, job: Job[Client]) -> bool:
        rows = sum(len(other.running) for other in self.jobs)
        promised = sum(len(other.places) * other.size.place_tokens for other in self.jobs)
        return not rows or (
            rows + len(job.waiting[0]) <= self._capacity.rows
            and promised + job.size.place_tokens <= self._capacity.cached_tokens
        )

    def _decode(self, decoding: Decoding) -> list[tuple[Job[Client], Tokens]]:
        jobs = [job for job in self.jobs if job.running]
        running = [(place, draft.sample % job.size.samples, draft) for job in jobs for place, draft in job.running]
        spare, inputs = self._capacity.cheap_rows - len(running), []
        rows, positions, draws = [], [], []
        for index, (place, sample, draft) in enumerate(running):
            inputs.append(draft.inputs(spare // (len(running) - index)))
            spare -= len(inputs[-1]) - 1
            for length in range(len(draft.tokens), len(draft.tokens) + len(inputs[-1])):
                rows.append(Row(place, sample, length))
                positions.append(len(draft.prompt.tokens) + length - 1)
                draws.append(draft.draws[length])
        chosen = zip(*decoding.decode(rows, [*chain(*inputs)], positions, np.array(draws)), strict=True)
        read = iter(inputs)
        return [(job, job.extend(read, chosen)) for job in jobs]


def sample(
    start: Callable[[CacheSize], Decoding],
    capacity: Capacity,
    prompts: Sequence[Prompt],
    sampling: Sampling,
    on_tokens: OnTokens,
) -> list[list[Completion]]:
    """For one caller, whose work never exceeds the size that `start` is given."""
    scheduler = Scheduler[None](lambda size, _: start(size), capacity)
    scheduler.jobs.append(job := Job(None, capacity, prompts, sampling))
    while not job.is_done:
        [(_, tokens)] = scheduler.step()
        on_tokens(tokens, job.ended)
    return job.completions()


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
