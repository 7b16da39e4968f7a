"""A-TTC: pick only among tasks that the model sometimes solves, since only those have advantages to learn from."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

ROUND = 10  # steps between picks

_USUAL_PRIOR = 0.5
_BAND = (0.2, 0.6)
_LEAST_CANDIDATES = 1000
_MOST_SHIFT = 0.5


class Estimates:
    """Every task's success rate, carried from one round to the next."""

    def __init__(self, priors: Sequence[float | None]) -> None:
        self.first = np.array([_USUAL_PRIOR if prior is None else prior for prior in priors])
        self._rates, self._rounds = self.first, 0

    def after(self, rounds: int, observed_in: Callable[[int], Mapping[int, float]]) -> np.ndarray:
        """`rounds` never goes back."""
        for number in range(self._rounds, rounds):
            self._rates, self._rounds = updated(self._rates, observed_in(number)), number + 1
        return self._rates


def updated(rates: np.ndarray, observed: Mapping[int, float]) -> np.ndarray:
    """Each task's estimated success rate. Those that were not tried move as the tried ones did."""
    tried, seen = list(observed), np.array(list(observed.values()))
    shift = np.clip(np.mean(_logit(seen) - _logit(rates[tried])), -_MOST_SHIFT, _MOST_SHIFT)
    rates = 1 / (1 + np.exp(-_logit(rates) - shift))
    rates[tried] = seen
    return rates


def candidates(rates: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """Those in the band, which widens until there are enough. Tasks that tie come in together."""
    distance = np.where(usable, abs(rates - np.mean(_BAND)), np.inf)
    enough = np.sort(distance)[min(_LEAST_CANDIDATES, usable.sum()) - 1]
    return usable & ((distance <= enough) | ((_BAND[0] <= rates) & (rates <= _BAND[1])))


def _logit(rates: np.ndarray) -> np.ndarray:
    rates = np.clip(rates, 0.05, 0.95)
    return np.log(rates / (1 - rates))
