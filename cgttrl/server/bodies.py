"""The JSON that the runtime's routes take. `check` refuses what the types alone let through."""

import math
from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat

from cgttrl.errors import InputError
from cgttrl.objective import Batch, Objective, Rollout
from cgttrl.runtime import Optimizer, Prompt, Sampling
from cgttrl.server.limits import LEAST_TEMPERATURE, MOST_SAMPLES, MOST_TOKENS, ModelShape, check_range

TokenIds = Annotated[list[int], Field(min_length=1, fail_fast=True)]
PerToken = Annotated[list[float], Field(fail_fast=True)] | None
Several = Field(min_length=1, max_length=MOST_SAMPLES, fail_fast=True)


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class PromptBody(Body):
    tokens: TokenIds
    seed: Annotated[int, Field(ge=0, lt=2**256)] = 0


class SampleBody(Body):
    prompts: Annotated[list[PromptBody], Several]
    sampling: Sampling

    def check(self, model: ModelShape) -> None:
        sampling, samples = self.sampling, len(self.prompts) * self.sampling.group_size
        check_range("group_size", sampling.group_size, 1, MOST_SAMPLES)
        check_range("max_tokens", sampling.max_tokens, 1, model.context)
        check_range("The number of samples", samples, 1, MOST_SAMPLES)
        check_range("The number of samples times max_tokens", samples * sampling.max_tokens, 1, MOST_TOKENS)
        if sampling.temperature:
            _check_temperature(sampling.temperature)
        model.check_tokens("A prompt", [prompt.tokens for prompt in self.prompts], besides=sampling.max_tokens)
        model.check_tokens("end_ids", [list(sampling.end_ids)])

    def to_prompts(self) -> list[Prompt]:
        return [Prompt(prompt.tokens, prompt.seed) for prompt in self.prompts]


class LogprobsBody(Body):
    prompt: TokenIds
    completions: Annotated[list[TokenIds], Several]
    temperature: float
    adapted: bool = True

    def check(self, model: ModelShape) -> None:
        _check_temperature(self.temperature)
        _check_group(model, self.prompt, self.completions)


class RolloutBody(Body):
    tokens: TokenIds
    advantage: FiniteFloat
    sampled_logprobs: PerToken = None
    base_logprobs: PerToken = None
    importance: PerToken = None
    mask: Annotated[list[bool], Field(fail_fast=True)] | None = None
    shaping: PerToken = None

    def to_rollout(self) -> Rollout:
        fields = dict(self)
        fields |= {name: np.array(fields[name]) for name in ("base_logprobs", "importance", "shaping") if fields[name]}
        return Rollout(**fields)


class BatchBody(Body):
    prompt: TokenIds
    rollouts: Annotated[list[RolloutBody], Several]
    update_tokens: Annotated[int, Field(ge=0, lt=2**53)] | None = None

    def to_batch(self) -> Batch:
        return Batch(self.prompt, [rollout.to_rollout() for rollout in self.rollouts], self.update_tokens)


class AccumulateBody(Body):
    batch: BatchBody
    objective: Objective

    def check(self, model: ModelShape) -> None:
        _check_temperature(self.objective.temperature)
        _check_group(model, self.batch.prompt, [rollout.tokens for rollout in self.batch.rollouts])
        for rollout in self.batch.rollouts:
            for name, values in rollout:
                if isinstance(values, list) and len(values) != len(rollout.tokens):
                    raise InputError(f"A rollout has {len(rollout.tokens)} tokens, but {len(values)} values of {name}.")
            if self.objective.kl_weight and rollout.base_logprobs is None:
                raise InputError("With a kl_weight, every rollout needs its base_logprobs.")


class StepBody(Body):
    optimizer: Optimizer

    def check(self) -> None:
        check_range("learning_rate", self.optimizer.learning_rate, 0, 1)
        check_range("weight_decay", self.optimizer.weight_decay, 0, 1)
        check_range("max_gradient_norm", self.optimizer.max_gradient_norm, 0, math.inf)
        for beta in self.optimizer.betas:
            check_range("A beta", beta, 0, 0.999999)


class EmbedBody(Body):
    texts: Annotated[list[TokenIds], Field(max_length=MOST_SAMPLES, fail_fast=True)]

    def check(self, model: ModelShape) -> None:
        check_range("The number of tokens", sum(map(len, self.texts)), 0, MOST_TOKENS)
        model.check_tokens("A text", self.texts)


def _check_temperature(temperature: float) -> None:
    check_range("temperature", temperature, LEAST_TEMPERATURE, 100)


def _check_group(model: ModelShape, prompt: list[int], completions: list[list[int]]) -> None:
    check_range("The number of tokens", sum(map(len, completions)), 1, MOST_TOKENS)
    model.check_tokens("The prompt", [prompt])
    model.check_tokens("A completion", completions, besides=len(prompt))
