"""Sampling for a benchmark: nothing is drawn twice, and each reply remembers what it cost."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from time import perf_counter
from typing import Any

import psutil

from cgttrl.adapter import Adapter
from cgttrl.answering import answered_together
from cgttrl.bench.folder import BenchFolder
from cgttrl.budget import Cost, weighted_tokens
from cgttrl.data import Question
from cgttrl.model import Model
from cgttrl.prompts import Prompter, Reply
from cgttrl.runtime import Completion, Prompt, Sampling
from cgttrl.storage import digest

_VOTED_TOGETHER = 32  # questions; after the last of them has started, the batch runs ever emptier


class MemoryGauge:
    """The most that the process held whenever it was read."""

    def __init__(self) -> None:
        self._process, self.peak_bytes = psutil.Process(), 0

    def read(self, *_: object) -> None:
        self.peak_bytes = max(self.peak_bytes, self._process.memory_info().rss)


@dataclass(frozen=True)
class Drawn:
    """One question's replies."""

    replies: list[Reply]
    cost: Cost
    peak_bytes: int

    def __add__(self, other: "Drawn") -> "Drawn":
        return Drawn(self.replies + other.replies, self.cost + other.cost, max(self.peak_bytes, other.peak_bytes))


@dataclass(frozen=True)
class Sampler:
    model: Model
    conditions: Any  # what samples depend on, besides the adapter, the prompt and the sampling
    folder: BenchFolder
    prompter: Prompter
    adapter: Adapter | None
    on_share: Callable[[float], None]

    def draw(self, questions: Sequence[Question], count: int, turn: int = 0) -> list[Drawn]:
        """`count` replies to each question; a lone one is greedy. Each `turn` gives new ones."""
        sampling, settings = self.prompter.sampling(count), self.prompter.settings
        seeds = (
            zlib.crc32(f"{settings.seed} {turn} {question.text}".encode()) if count > 1 else 0 for question in questions
        )
        prompts = [
            Prompt(self.prompter.prompt(question), seed) for question, seed in zip(questions, seeds, strict=True)
        ]
        shared = [
            self.conditions,
            self.adapter and self.adapter.fingerprint(),
            count,
            sampling.max_tokens,
            sampling.temperature,
        ]
        keys = [digest([shared, prompt.tokens, prompt.seed]) for prompt in prompts]

        missing = [
            (key, prompt) for key, prompt in dict(zip(keys, prompts, strict=True)).items() if not self.folder.get(key)
        ]
        if missing:
            self.model.runtime.set_adapter(self.adapter)
            self.model.runtime.sample([Prompt([0, 0])], replace(sampling, max_tokens=1))  # compiling is not its cost
        together = answered_together(settings) if count == 1 else _VOTED_TOGETHER
        for first in range(0, len(missing), together):
            self.on_share(first / len(missing))
            self._sample(dict(missing[first : first + together]), sampling)
        return [self._read(question, self.folder.get(key)) for question, key in zip(questions, keys, strict=True)]

    def _sample(self, prompts: dict[str, Prompt], sampling: Sampling) -> None:
        """The prompts run together, and share the time by their tokens."""
        gauge, start = MemoryGauge(), perf_counter()
        groups = self.model.runtime.sample(list(prompts.values()), sampling, gauge.read)
        seconds = perf_counter() - start
        tokens = [weighted_tokens([prompt], [group]) for prompt, group in zip(prompts.values(), groups, strict=True)]
        entries = {
            key: {
                "completions": [[completion.tokens, completion.finished] for completion in group],
                "cost": asdict(Cost(seconds * count / sum(tokens), count)),
                "peak_bytes": gauge.peak_bytes,
            }
            for key, group, count in zip(prompts, groups, tokens, strict=True)
        }
        self.folder.put(entries)

    def _read(self, question: Question, entry: dict[str, Any]) -> Drawn:
        completions = (Completion(tokens, [], finished) for tokens, finished in entry["completions"])
        return Drawn([self.prompter.read(question, c) for c in completions], Cost(**entry["cost"]), entry["peak_bytes"])
