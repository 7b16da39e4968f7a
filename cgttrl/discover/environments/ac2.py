"""The second autocorrelation inequality: a step function whose ratio is a lower bound on the constant."""

import numpy as np

from cgttrl.discover.environments import _autocorrelation as shared
from cgttrl.discover.environments._autocorrelation import autoconvolution
from cgttrl.discover.environments._pictures import step_function

description = f"""\
Find a step function that bounds the constant of the second autocorrelation inequality from below.
{shared.RULES}
The score is ratio(f) = (L2 norm of g)^2 / (L1 norm of g * max(g)), with g linear between its points.
The best published score is 0.9610."""
file_key = "sequence"
start = shared.constant
starter = shared.hill_climber(">")
tidy = shared.clamped
archivable = shared.has_usual_length
picture = step_function


def ratio(f: np.ndarray) -> float:
    g = np.pad(autoconvolution(f), 1)
    left, right = g[:-1], g[1:]
    return float(np.sum(left**2 + left * right + right**2) / (3 * g.sum() * g.max()))


helpers = [autoconvolution, ratio]


def score(solution: list[float]) -> float:
    return ratio(shared.heights(solution))
