"""Erdős's minimum overlap problem: a step function whose overlap is an upper bound on the constant."""

import numpy as np

from cgttrl.discover.environments._numbers import finite_numbers, within
from cgttrl.discover.environments._pictures import step_function

description = """\
Find a step function h on [0, 2] that bounds the constant of Erdős's minimum overlap problem from above.
A solution is a list of n heights, each in [0, 1], whose sum is n/2. You choose n, up to 1000.
Its score is overlap(h): the largest, over all shifts k, of (2/n) * sum of h[i] * (1 - h[i + k]).
The best published score is 0.380876."""
maximize = False
file_key = "sequence"
picture = step_function

_LONGEST = 100_000
_SUM_SLACK = 1e-9  # for rounding alone: it moves the score by under 4e-9 / n


def overlap(h: np.ndarray) -> float:
    h = np.asarray(h, dtype=float)
    return float(np.correlate(h, 1 - h, mode="full").max() * 2 / len(h))


helpers = [overlap]


def start(seed: int) -> list[float]:
    random = np.random.default_rng(seed)
    noise = random.uniform(-0.4, 0.4, random.integers(40, 100))
    noise -= noise.mean()
    return list(0.5 + noise * min(1, 0.4 / abs(noise).max()))


def tidy(solution: list[float]) -> list[float]:
    h = within(finite_numbers(solution, _LONGEST), 0, 1)
    if h.sum() < 1e-100 or abs(h.sum() - len(h) / 2) <= _SUM_SLACK:  # rescaling by rounding could lift a 1 above 1
        return solution
    return (h * (len(h) / 2 / h.sum())).tolist()


def score(solution: list[float]) -> float:
    h = within(finite_numbers(solution, _LONGEST), 0, 1)
    if abs(h.sum() - len(h) / 2) > _SUM_SLACK:
        raise ValueError(f"the {len(h)} heights sum to {h.sum()}, not {len(h) / 2}")
    return overlap(h)


def reward(figure: float) -> float:
    return 1 / figure


def archivable(solution: list[float]) -> bool:
    return len(solution) <= 1000
