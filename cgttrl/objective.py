"""The GRPO objective, in NumPy, once for every runtime.

A learner computes log-probabilities, asks `token_weights` for the loss's derivative at each, and differentiates
`sum(weight * logp)`. So no runtime knows of clipping or KL.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

Tokens = Sequence[int]

_MOST_IMPORTANCE = 2.0


@dataclass(frozen=True, kw_only=True)
class Objective:
    temperature: float = 1.0
    clipped: bool = True  # False: the ratio only corrects for the sampler
    clip_low: float = 0.2
    clip_high: float = 0.2
    dual_clip: float = 3.0  # bounds the penalty on a bad token that has grown far more likely
    kl_weight: float = 0.0  # pull toward the base model; needs each rollout's `base_logprobs`
    kl_shaping: float = 0.0  # the same pull, put into the advantages by `with_kl_shaping`


@dataclass(frozen=True)
class Rollout:
    """A completion to learn from. The optional fields hold a value for each token."""

    tokens: Tokens
    advantage: float
    sampled_logprobs: Sequence[float] | None = None  # None: it came from the policy as it is now
    base_logprobs: np.ndarray | None = None
    importance: np.ndarray | None = None  # corrects for a sampler that is not quite the policy
    mask: Sequence[bool] | None = None  # None: every token counts
    shaping: np.ndarray | None = None  # added to the advantage


@dataclass(frozen=True)
class Batch:
    prompt: Tokens
    rollouts: Sequence[Rollout]
    update_tokens: int | None = None  # of the whole update, where this batch is only a part of it

    @property
    def trained_tokens(self) -> int:
        return sum(len(rollout.tokens) if rollout.mask is None else sum(rollout.mask) for rollout in self.rollouts)

    @property
    def divisor(self) -> int:
        """The loss is a mean over this many tokens."""
        return max(self.update_tokens or self.trained_tokens, 1)


def group_advantages(rewards: Sequence[float]) -> list[float]:
    """How far each reward is from its group's mean, in standard deviations."""
    if len(set(rewards)) < 2:
        return [0.0] * len(rewards)
    values = np.asarray(rewards, dtype=np.float64)
    return ((values - values.mean()) / (values.std(ddof=1) + 1e-6)).tolist()


def corrected_for_sampler(rollout: Rollout, logprobs: np.ndarray) -> Rollout:
    """Truncated importance sampling. `logprobs` are the learner's, under the adapter that the sampler had.

    The clip then measures how far training has moved, and no longer how far the two runtimes are apart.
    """
    importance = np.minimum(np.exp(logprobs - rollout.sampled_logprobs), _MOST_IMPORTANCE)
    return replace(rollout, sampled_logprobs=logprobs.tolist(), importance=importance)


def with_kl_shaping(batches: Sequence[Batch], weight: float) -> list[Batch]:
    """Favour the tokens that have drifted less from the base model than the mean token of the update has."""

    def drift(rollout: Rollout) -> np.ndarray:
        return np.asarray(rollout.sampled_logprobs, np.float64) - np.asarray(rollout.base_logprobs)

    rollouts = [rollout for batch in batches for rollout in batch.rollouts]
    mean = np.concatenate([drift(r) if r.mask is None else drift(r)[np.asarray(r.mask)] for r in rollouts]).mean()
    return [
        replace(batch, rollouts=[replace(r, shaping=weight * (mean - drift(r))) for r in batch.rollouts])
        for batch in batches
    ]


def token_weights(objective: Objective, batch: Batch, index: int, logprobs: np.ndarray) -> np.ndarray:
    """The derivative of the batch's mean token loss by each log-probability of rollout `index`."""
    rollout = batch.rollouts[index]
    logprobs = logprobs.astype(np.float64)
    ratio = np.exp(logprobs - (logprobs if rollout.sampled_logprobs is None else rollout.sampled_logprobs))
    advantage = rollout.advantage + (0.0 if rollout.shaping is None else rollout.shaping)
    weights = -advantage * ratio
    if objective.clipped:  # where a clip binds, the loss is flat
        free_below = (ratio >= 1 - objective.clip_low) & (ratio <= objective.dual_clip)
        weights = np.where(np.where(advantage >= 0, ratio <= 1 + objective.clip_high, free_below), weights, 0.0)
    if rollout.importance is not None:
        weights *= rollout.importance
    if objective.kl_weight:  # the estimator is e^d - d - 1, with d = base - now
        weights += objective.kl_weight * (1 - np.exp(rollout.base_logprobs - logprobs))
    if rollout.mask is not None:
        weights *= rollout.mask
    return (weights / batch.divisor).astype(np.float32)
