"""A runtime made of a sampler that cannot learn, and another runtime's learner."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np

from cgttrl.adapter import Adapter
from cgttrl.errors import InputError
from cgttrl.objective import Batch, Objective, Tokens
from cgttrl.runtime import (
    Completion,
    Embedder,
    Heartbeat,
    OnTokens,
    Optimizer,
    Prompt,
    Runtime,
    Sampler,
    Sampling,
    ignore,
)


class Paired:
    """The learner is loaded only when it is first needed, so answering costs the sampler alone."""

    samples_apart = True

    def __init__(self, sampler: Sampler, start_learner: Callable[[], Runtime]) -> None:
        self.sampler, self._start_learner = sampler, start_learner
        self.layer_shapes = sampler.layer_shapes
        self._adapter: Adapter | None = None
        self._sampler_is_behind = False

    @cached_property
    def learner(self) -> Runtime:
        learner = self._start_learner()
        learner.set_adapter(self._adapter)
        return learner

    @property
    def description(self) -> str:
        return self.sampler.description + (f"; learning on {self.learner.description}" if self._learns else "")

    @property
    def _learns(self) -> bool:
        return "learner" in vars(self)

    def set_adapter(self, adapter: Adapter | None) -> None:
        self.sampler.set_adapter(adapter)
        self._adapter, self._sampler_is_behind = adapter, False
        if self._learns:
            self.learner.set_adapter(adapter)

    def sample(
        self, prompts: Sequence[Prompt], sampling: Sampling, on_tokens: OnTokens = ignore
    ) -> list[list[Completion]]:
        if self._sampler_is_behind:  # one swap serves all of a step's updates
            self.sampler.set_adapter(self.learner.get_adapter())
            self._sampler_is_behind = False
        return self.sampler.sample(prompts, sampling, on_tokens)

    def logprobs(
        self, prompt: Tokens, completions: Sequence[Tokens], temperature: float, *, adapted: bool = True
    ) -> list[np.ndarray]:
        return self.learner.logprobs(prompt, completions, temperature, adapted=adapted)

    def embed(self, texts: Sequence[Tokens], heartbeat: Heartbeat = ignore) -> np.ndarray:
        if not isinstance(self.learner, Embedder):
            raise InputError(f"This runtime ({self.description}) cannot embed texts. Use the torch runtime.")
        return self.learner.embed(texts, heartbeat)

    def accumulate(self, batch: Batch, objective: Objective, heartbeat: Heartbeat = ignore) -> list[np.ndarray]:
        return self.learner.accumulate(batch, objective, heartbeat)

    def step(self, optimizer: Optimizer) -> float:
        self._sampler_is_behind = True
        return self.learner.step(optimizer)

    def get_adapter(self) -> Adapter:
        return self.learner.get_adapter()

    def get_optimizer_state(self) -> dict[str, np.ndarray]:
        return self.learner.get_optimizer_state()

    def set_optimizer_state(self, state: Mapping[str, np.ndarray]) -> None:
        self.learner.set_optimizer_state(state)
