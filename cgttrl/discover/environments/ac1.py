"""The first autocorrelation inequality: a step function whose ratio is an upper bound on the constant."""

import numpy as np

from cgttrl.discover.environments import _autocorrelation as shared
from cgttrl.discover.environments._autocorrelation import autoconvolution
from cgttrl.discover.environments._pictures import step_function

description = f"""\
Find a step function that bounds the constant of the first autocorrelation inequality from above.
{shared.RULES}
The score is ratio(f) = 2 * len(f) * max(g) / sum(f)^2. The best published score is 1.50287."""
maximize = False
file_key = "sequence"
start = shared.constant
starter = shared.hill_climber("<")
tidy = shared.clamped
archivable = shared.has_usual_length
picture = step_function


def ratio(f: np.ndarray) -> float:
    return float(2 * len(f) * autoconvolution(f).max() / np.sum(f) ** 2)


helpers = [autoconvolution, ratio]


def score(solution: list[float]) -> float:
    return ratio(shared.heights(solution))


def reward(figure: float) -> float:
    return 1 / figure
