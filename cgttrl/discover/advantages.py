"""A group's rewards as advantages: entropic, which aims at the best reward, or expected, which aims at the mean."""

import math
from collections.abc import Sequence

import numpy as np

_MOST_BETA = 2.0**20
_KL_BUDGET = math.log(2)


def expected_advantages(rewards: Sequence[float]) -> list[float]:
    return (np.asarray(rewards, np.float64) - np.mean(rewards)).tolist()


def entropic_advantages(rewards: Sequence[float], beta: float) -> list[float]:
    """Each sample's weight, over the mean weight of the others, less 1."""
    weights = _weights(rewards, beta)
    others = (weights.sum() - weights) / (len(weights) - 1)
    return (weights / (others + 1e-12) - 1).tolist()


def adaptive_beta(rewards: Sequence[float]) -> float:
    """The beta at which the weights are ln 2 from uniform, in KL. If half the group ties for best, there is none."""

    def is_short(beta: float) -> bool:
        weights = _weights(rewards, beta)
        shares = weights[weights > 0] / weights.sum()
        return shares @ np.log(len(weights) * shares + 1e-300) < _KL_BUDGET

    low, high = 0.0, 1.0
    while is_short(high):
        if high == _MOST_BETA:
            return high
        high *= 2
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if is_short(middle) else (low, middle)
    return high


def _weights(rewards: Sequence[float], beta: float) -> np.ndarray:
    values = np.asarray(rewards, np.float64)  # rewards may differ only in their seventh digit
    return np.exp(beta * (values - values.max()))
