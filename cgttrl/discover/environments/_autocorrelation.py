"""What the two autocorrelation inequalities share."""

import numpy as np

from cgttrl.discover.environments._numbers import finite_numbers, within

RULES = """\
A solution is a list of 1,000 to 100,000 heights f, each in [0, 1000], whose sum is at least 0.01.
They are the equal steps of a function on [-1/4, 1/4], and g is f convolved with itself."""

_LONGEST = 1_000_000


def autoconvolution(f: np.ndarray) -> np.ndarray:
    size = 1 << (2 * len(f)).bit_length()
    return np.fft.irfft(np.fft.rfft(f, size) ** 2, size)[: 2 * len(f) - 1]


def heights(solution: list[float]) -> np.ndarray:
    f = within(finite_numbers(solution, _LONGEST), 0, 1000)
    if f.sum() < 0.01:
        raise ValueError(f"the heights sum to {f.sum()}, under 0.01")
    return f


def clamped(solution: list[float]) -> list[float]:
    return finite_numbers(solution, _LONGEST).clip(0, 1000).tolist()


def constant(seed: int) -> list[float]:
    return [1.0] * int(np.random.default_rng(seed).integers(1000, 8000))


def has_usual_length(solution: list[float]) -> bool:
    return 1000 <= len(solution) <= 100_000


def hill_climber(is_better: str) -> str:
    return f"""\
import numpy as np

def solve():
    random = np.random.default_rng()
    best = np.array(previous)
    best_score = ratio(best)
    for _ in range(500):
        f = best.copy()
        low, high = np.sort(random.integers(len(f) + 1, size=2))
        f[low:high] *= np.exp(random.normal(0, 0.2))
        f /= f.max()
        if (score := ratio(f)) {is_better} best_score:
            best, best_score = f, score
    return best
"""
