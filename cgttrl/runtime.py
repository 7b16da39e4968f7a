"""The seam between the methods and whatever runs the model.

A runtime knows token ids and arrays, and nothing of questions, votes or rewards. Every log-probability that crosses
the seam is taken after temperature, so it belongs to the distribution that was really sampled.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np

from cgttrl.adapter import Adapter, LayerShapes
from cgttrl.objective import Batch, Objective, Tokens


def derive_seed(*place: int) -> int:
    return int(np.random.SeedSequence(place).generate_state(1, np.uint64)[0])


@dataclass(frozen=True)
class Prompt:
    tokens: Tokens
    seed: int = 0

    def draws(self, sample: int, count: int) -> np.ndarray:
        """The uniform numbers that choose one sample's tokens, however the samples are batched."""
        return np.random.default_rng([self.seed, sample]).random(count, dtype=np.float32)


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """How a group is drawn. The model's own generation settings play no part."""

    group_size: int
    max_tokens: int
    temperature: float  # 0 is greedy, with log-probabilities at temperature 1
    end_ids: frozenset[int]


@dataclass(frozen=True)
class Completion:
    tokens: Tokens  # with the end token, if it finished
    logprobs: Sequence[float]
    finished: bool  # False when the token limit cut it off


@dataclass(frozen=True, kw_only=True)
class Optimizer:
    """AdamW, after clipping the gradient's norm."""

    learning_rate: float
    betas: tuple[float, float] = (0.9, 0.999)
    weight_decay: float = 0.01
    max_gradient_norm: float = 1.0


# Told the newest tokens of each running sample in turn, and how many samples have ended. Raising abandons the work.
OnTokens = Callable[[Sequence[int], int], None]
# Called often during a forward and backward pass. Raising abandons the work.
Heartbeat = Callable[[], None]


def ignore(*_: object) -> None:
    """The listener for callers that have none."""


class Sampler(Protocol):
    layer_shapes: LayerShapes

    @property
    def description(self) -> str:
        """Such as "torch, fast path, cpu, bfloat16"."""

    def set_adapter(self, adapter: Adapter | None) -> None:
        """Run with this adapter from now on, or with none. A learner also forgets its gradients and optimiser."""

    def sample(
        self, prompts: Sequence[Prompt], sampling: Sampling, on_tokens: OnTokens = ignore
    ) -> list[list[Completion]]:
        """Return a group of completions for each prompt."""


class Learner(Protocol):
    def logprobs(
        self, prompt: Tokens, completions: Sequence[Tokens], temperature: float, *, adapted: bool = True
    ) -> list[np.ndarray]:
        """Return each completion's log-probabilities, token by token."""

    def accumulate(self, batch: Batch, objective: Objective, heartbeat: Heartbeat = ignore) -> list[np.ndarray]:
        """Add the gradient of `sum(token_weights(...) * logp)`, and return the log-probabilities that it used."""

    def step(self, optimizer: Optimizer) -> float:
        """Apply the accumulated gradient, clear it, and return its norm before clipping."""

    def get_adapter(self) -> Adapter: ...

    def get_optimizer_state(self) -> dict[str, np.ndarray]:
        """Nothing before the first update; then `updates`, and `mean` and `square`, flat, by sorted tensor name."""

    def set_optimizer_state(self, state: Mapping[str, np.ndarray]) -> None: ...


class Runtime(Sampler, Learner, Protocol):
    """A model that can sample and learn."""

    samples_apart: bool  # whether it samples from other weights than it learns with, such as quantised ones


@runtime_checkable
class Embedder(Protocol):
    """An ability that a runtime may have besides."""

    def embed(self, texts: Sequence[Tokens], heartbeat: Heartbeat = ignore) -> np.ndarray:
        """(texts, width), float32: the last layer's normed state at each text's last token, without any adapter."""


@dataclass(frozen=True)
class Order:
    """The arguments of one call of a tenant's `sample`."""

    tenant: Runtime
    prompts: Sequence[Prompt]
    sampling: Sampling
    on_tokens: OnTokens = ignore


@runtime_checkable
class Host(Protocol):
    """The ability to serve several clients from one copy of the weights. All calls come from one thread."""

    def tenant(self) -> Runtime:
        """Another runtime on these weights, with its own adapter, gradients and optimiser. Dropping it frees them."""

    def sample_together(
        self,
        take: Callable[[], Sequence[Order]],
        deliver: Callable[[Order, list[list[Completion]] | BaseException], None],
    ) -> None:
        """Ask `take` for new orders between decoding steps, deliver each once it is done, and return when none is left.

        An `on_tokens` that raises abandons its own order, and what it raised is delivered.
        """


@dataclass(frozen=True, kw_only=True)
class Hardware:
    """Where and how precisely a runtime computes. "auto" takes the fastest that the machine has."""

    device: str = "auto"
    precision: str = "auto"


class Provider(Protocol):
    """What a `cgttrl.runtimes` entry point names; a module will do.

    One that can do without a model's safetensors also has `has_weights(folder) -> bool`.
    """

    def describe(self) -> dict[str, str]:
        """Facts for `cgttrl doctor`."""

    def check_fits(self, parameters: int, hardware: Hardware) -> None:
        """Raise InputError if a model of this size cannot be held."""

    def load(self, folder: Path, hardware: Hardware) -> Runtime: ...
