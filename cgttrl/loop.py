"""The one training loop: choose prompts, sample a group, score it, turn scores into advantages, update."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import fmean
from typing import Any, Protocol

import numpy as np

from cgttrl.budget import Cost, weighted_tokens
from cgttrl.objective import Batch, Objective, Rollout, corrected_for_sampler, with_kl_shaping
from cgttrl.runtime import Completion, Heartbeat, OnTokens, Optimizer, Prompt, Runtime, Sampling, ignore


@dataclass(frozen=True)
class Lesson:
    """What a method makes of one step's groups."""

    questions: int
    batches: Sequence[Batch]  # one update each; a group that teaches nothing has none
    diagnostics: dict[str, float]
    record: Any  # JSON that the method wants kept with the checkpoint
    one_update: bool = False  # for all the batches together

    @property
    def updates(self) -> list[list[Batch]]:
        if not (self.one_update and self.batches):
            return [[batch] for batch in self.batches]
        tokens = sum(batch.trained_tokens for batch in self.batches)
        return [[replace(batch, update_tokens=tokens) for batch in self.batches]]


class Method(Protocol):
    """The blanks in the loop. All that a method knows of a run is its earlier steps, whose times it must not use."""

    sampling: Sampling
    objective: Objective
    optimizer: Optimizer

    def prompts(self, history: Sequence["Step"]) -> Sequence[Prompt]: ...

    def sample(self, runtime: Runtime, prompts: Sequence[Prompt], on_tokens: OnTokens) -> list[list[Completion]]:
        """A method may draw its groups in several parts, or begin to score them meanwhile."""
        return runtime.sample(prompts, self.sampling, on_tokens)

    def teach(
        self, history: Sequence["Step"], prompts: Sequence[Prompt], groups: Sequence[Sequence[Completion]]
    ) -> Lesson: ...


@dataclass(frozen=True)
class Step:
    """One finished step. Every figure is for this step alone."""

    step: int  # counts from 1
    seconds: float
    questions: int
    sampled_tokens: int
    trained_tokens: int
    updates: int
    diagnostics: dict[str, float]
    record: Any = field(repr=False)

    @property
    def cost(self) -> Cost:
        return Cost(self.seconds, self.diagnostics["weighted_tokens"])

    def metrics(self) -> dict[str, float]:
        """The figures alone, in one flat row."""
        return {name: value for name, value in vars(self).items() if isinstance(value, int | float)} | self.diagnostics


def steps(
    runtime: Runtime, method: Method, history: Sequence[Step] = (), on_progress: Callable[[float], None] = ignore
) -> Iterator[Step]:
    """Yield the steps after `history`, for as long as the caller iterates.

    `on_progress` is told often what share of the current step is finished. It may raise to abandon that step, and
    the learner must then be restored from the last checkpoint.
    """
    history = list(history)
    while True:
        history.append(_take_step(runtime, method, history, on_progress))
        yield history[-1]


def warm_up(runtime: Runtime, method: Method) -> None:
    """Have the runtime load or compile what a step needs, before any clock starts. It adds a zero gradient."""
    runtime.sample([Prompt([0, 0])], replace(method.sampling, max_tokens=1))
    runtime.accumulate(Batch([0, 0], [Rollout([0], advantage=0.0)]), Objective())


def _take_step(runtime: Runtime, method: Method, history: Sequence[Step], on_progress: Callable[[float], None]) -> Step:
    start = time.perf_counter()
    prompts = method.prompts(history)
    samples = len(prompts) * method.sampling.group_size
    # Sampling and learning each take about half of a step.
    groups = method.sample(runtime, prompts, lambda _, ended: on_progress(ended / samples / 2))
    sampling_seconds = time.perf_counter() - start

    lesson = method.teach(history, prompts, groups)
    apart: dict[str, float] = {}
    if runtime.samples_apart and lesson.batches:  # before any update, while the learner has the adapter that sampled
        apart = {"sampler_gap": _sampler_gap(runtime, prompts[0], groups[0][0], method.sampling)}
        batches = [_corrected(runtime, batch, method.objective, partial(on_progress, 0.5)) for batch in lesson.batches]
        lesson = replace(lesson, batches=batches)
    norms, gaps, done = [], [], 0
    for update in lesson.updates:
        for batch in _with_pull_to_base(runtime, update, method.objective):
            heartbeat = partial(on_progress, (1 + done / len(lesson.batches)) / 2)
            gaps += _logprob_gaps(batch, runtime.accumulate(batch, method.objective, heartbeat))
            done += 1
        norms.append(runtime.step(method.optimizer))

    completions = [completion for group in groups for completion in group]
    trained_tokens = sum(batch.trained_tokens for batch in lesson.batches)
    trained_prompt_tokens = sum(len(batch.prompt) for batch in lesson.batches)
    diagnostics = {
        "weighted_tokens": weighted_tokens(prompts, groups, trained_prompt_tokens + trained_tokens),
        "sampling_seconds": sampling_seconds,
        "finished": fmean(completion.finished for completion in completions),
        "entropy": -fmean(logprob for completion in completions for logprob in completion.logprobs),
    }
    if norms:
        diagnostics["gradient_norm"] = fmean(norms)
    if gaps:
        diagnostics["logprob_gap"] = float(np.concatenate(gaps).mean())
    return Step(
        step=len(history) + 1,
        seconds=time.perf_counter() - start,
        questions=lesson.questions,
        sampled_tokens=sum(len(completion.tokens) for completion in completions),
        trained_tokens=trained_tokens,
        updates=len(norms),
        diagnostics=lesson.diagnostics | diagnostics | apart,
        record=lesson.record,
    )


def _sampler_gap(runtime: Runtime, prompt: Prompt, completion: Completion, sampling: Sampling) -> float:
    [logprobs] = runtime.logprobs(prompt.tokens, [completion.tokens], sampling.temperature or 1.0)
    return float(abs(logprobs - completion.logprobs).mean())


def _corrected(runtime: Runtime, batch: Batch, objective: Objective, heartbeat: Heartbeat) -> Batch:
    if any(rollout.sampled_logprobs is None for rollout in batch.rollouts):  # imitation needs no sampler's odds
        return batch
    heartbeat()
    logprobs = runtime.logprobs(batch.prompt, [rollout.tokens for rollout in batch.rollouts], objective.temperature)
    return replace(batch, rollouts=list(map(corrected_for_sampler, batch.rollouts, logprobs)))


def _with_pull_to_base(runtime: Runtime, update: list[Batch], objective: Objective) -> list[Batch]:
    if objective.kl_weight or objective.kl_shaping:
        update = [_with_base_logprobs(runtime, batch, objective) for batch in update]
    return with_kl_shaping(update, objective.kl_shaping) if objective.kl_shaping else update


def _with_base_logprobs(runtime: Runtime, batch: Batch, objective: Objective) -> Batch:
    completions = [rollout.tokens for rollout in batch.rollouts]
    base = runtime.logprobs(batch.prompt, completions, objective.temperature, adapted=False)
    rollouts = [replace(rollout, base_logprobs=row) for rollout, row in zip(batch.rollouts, base, strict=True)]
    return replace(batch, rollouts=rollouts)


def _logprob_gaps(batch: Batch, logprobs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """How far each token's log-probability now is from when it was sampled, where that is known."""
    pairs = zip(batch.rollouts, logprobs, strict=True)
    return [abs(now - rollout.sampled_logprobs) for rollout, now in pairs if rollout.sampled_logprobs is not None]
