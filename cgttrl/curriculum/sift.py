"""SIFT: each pick is the item that most lowers the targets' summed variance.

With S the posterior covariance and T the targets, item x gains |T S x|^2 / (x' S x + regulariser). Reading every item
for every pick is bound by memory. So a round guesses many picks from a shortlist, in float64, checks the guesses
against all items in one float32 matrix product, and keeps them up to the first that an outsider might beat.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from cgttrl.errors import InputError

Vectors = Any  # (rows, width): a NumPy array, or SciPy's CSR array

LEAST_REGULARISER = 1e-4  # below it, float32's rounding would rival the denominator
_SHORTLIST = 4096
_MOST_GUESSES = 64
_TARGETS_FOR_MANY, _TARGETS_FOR_FEW = 64, 512  # at once, as each takes a number for every item
_MARGIN = 2e-3  # an outsider this close to a guess casts doubt on it; far more than float32 loses
_TIE = 1e-10  # gains this close are equal, and the first item wins
_SHRINKAGE = 16  # running sums start afresh once gains are this much smaller, as their rounding errors are not


@dataclass(frozen=True)
class _Pick:
    """S loses the outer product of `direction`, v, with itself."""

    item: int
    gain: float  # |T v|^2
    direction: np.ndarray
    pull: np.ndarray  # S T'T v, with S as it was before


@dataclass
class _Gains:
    """The numerator and denominator of many items' gains."""

    relevance: np.ndarray  # |T S x|^2
    spread: np.ndarray  # x' S x + regulariser

    def values(self) -> np.ndarray:
        return self.relevance / self.spread

    def follow(self, pick: _Pick, along_direction: np.ndarray, along_pull: np.ndarray) -> None:
        along = along_direction.astype(float)
        self.relevance += along * (pick.gain * along - 2 * along_pull)
        self.spread -= along * along


class _Posterior:
    """S = I - V'V. Only V is held, which is far smaller where the vectors are wide."""

    def __init__(self, targets: Vectors, capacity: int, regulariser: float) -> None:
        self.picks = 0  # lowering it takes picks back
        self._targets, self._regulariser = targets, regulariser
        self._directions = np.empty((capacity, targets.shape[1]))  # V
        self._explained = np.empty((capacity, targets.shape[0]))  # V T'

    def add(self, item: int, vector: np.ndarray) -> _Pick:
        direction = self._times(vector)
        direction /= np.sqrt(vector @ direction + self._regulariser)
        explained = self._targets @ direction
        pick = _Pick(item, explained @ explained, direction, self._times(explained @ self._targets))
        self._directions[self.picks], self._explained[self.picks] = direction, explained
        self.picks += 1
        return pick

    def gains_of_few(self, items: Vectors) -> _Gains:
        along = items @ self._directions[: self.picks].T
        relevance = np.zeros(items.shape[0])
        for some in self._target_slices(_TARGETS_FOR_FEW):
            unexplained = dense(items @ self._targets[some].T) - along @ self._explained[: self.picks, some]
            relevance += _squared_lengths(unexplained)
        return _Gains(relevance, _squared_lengths(items) - _squared_lengths(along) + self._regulariser)

    def relevance_of_many(self, items: Vectors) -> np.ndarray:
        total = np.zeros(items.shape[0])
        for some in self._target_slices(_TARGETS_FOR_MANY):
            unexplained = self._times(dense(self._targets[some]))
            total += _squared_lengths(items @ unexplained.T.astype(items.dtype))
        return total

    def _target_slices(self, size: int) -> Iterator[slice]:
        return (slice(start, start + size) for start in range(0, self._targets.shape[0], size))

    def _times(self, rows: np.ndarray) -> np.ndarray:
        directions = self._directions[: self.picks]
        return rows - (rows @ directions.T) @ directions


def sift(
    vectors: Vectors, targets: Vectors, count: int, regulariser: float = 0.1, among: np.ndarray | None = None
) -> Iterator[int]:
    """Yield `count` rows of the unit `vectors`, or of those that the mask `among` leaves. A row may come up again."""
    if not LEAST_REGULARISER <= regulariser < np.inf:
        raise InputError(f"The regulariser is {regulariser}; it must be a number of at least {LEAST_REGULARISER}.")
    posterior = _Posterior(_fewest_rows(targets.astype(float)), count, regulariser)
    rows = np.arange(vectors.shape[0]) if among is None else np.flatnonzero(among)
    if len(rows) <= _SHORTLIST:
        while posterior.picks < count:
            yield from (pick.item for pick in islice(_greedy(vectors, rows, posterior), count - posterior.picks))
        return

    estimates = _Gains(posterior.relevance_of_many(vectors)[rows], _squared_lengths(vectors)[rows] + regulariser)
    afresh_at, guesses = estimates.values().max(), 2
    while (before := posterior.picks) < count:
        if estimates.values().max() * _SHRINKAGE < afresh_at:
            estimates.relevance = posterior.relevance_of_many(vectors)[rows]
            afresh_at = estimates.values().max()
        shortlist = _highest(estimates.values(), _SHORTLIST)
        picks = list(islice(_greedy(vectors, rows[shortlist], posterior), min(guesses, count - before)))
        kept = _check(picks, vectors, rows, shortlist, estimates)
        posterior.picks = before + kept
        guesses = min(2 * kept, _MOST_GUESSES)
        yield from (pick.item for pick in picks[:kept])


def _greedy(vectors: Vectors, rows: np.ndarray, posterior: _Posterior) -> Iterator[_Pick]:
    """SIFT itself, on a few rows, until its sums should start afresh. A yielded pick is already in the posterior."""
    items = vectors[rows].astype(float)
    gains = posterior.gains_of_few(items)
    values = gains.values()
    floor = values.max() / _SHRINKAGE
    while True:
        best = int(np.argmax(values >= values.max() * (1 - _TIE)))
        yield (pick := posterior.add(int(rows[best]), dense(items[best : best + 1])[0]))
        gains.follow(pick, items @ pick.direction, items @ pick.pull)
        if (values := gains.values()).max() < floor:
            return


def _check(picks: list[_Pick], vectors: Vectors, rows: np.ndarray, shortlist: np.ndarray, estimates: _Gains) -> int:
    """Bring the estimates up to the first pick in doubt, and return how many came before it."""
    probes = np.array([probe for pick in picks for probe in (pick.direction, pick.pull)], vectors.dtype)
    along = (probes @ vectors.T).reshape(len(picks), 2, -1)
    for kept, pick in enumerate(picks):
        outsiders = estimates.values()
        outsiders[shortlist] = -np.inf
        if kept and outsiders.max() > pick.gain * (1 - _MARGIN):  # the shortlist was drawn up for the first
            return kept
        estimates.follow(pick, along[kept, 0][rows], along[kept, 1][rows])
    return len(picks)


def _highest(values: np.ndarray, count: int) -> np.ndarray:
    """The positions of the highest values, in order of position. Ties go to the first."""
    cutoff = np.partition(values, -count)[-count]
    above = np.flatnonzero(values > cutoff)
    return np.union1d(above, np.flatnonzero(values == cutoff)[: count - len(above)])


def _fewest_rows(targets: Vectors) -> Vectors:
    """Gains depend on T'T alone, so no more targets are needed than there are dimensions."""
    return np.linalg.qr(dense(targets), mode="r") if targets.shape[0] > targets.shape[1] else targets


def _squared_lengths(rows: Vectors) -> np.ndarray:
    lengths = np.einsum("ij,ij->i", rows, rows) if isinstance(rows, np.ndarray) else rows.power(2).sum(axis=1)
    return lengths.astype(float)


def dense(rows: Vectors) -> np.ndarray:
    return rows if isinstance(rows, np.ndarray) else rows.toarray()
