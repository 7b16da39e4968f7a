"""Comparing two ways of answering on the same questions. Only the questions on which they differ are evidence."""

import math
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Difference:
    """In accuracy, as a share, with its 95% interval."""

    value: float
    low: float
    high: float

    @classmethod
    def between(cls, right: Sequence[bool], other: Sequence[bool]) -> "Difference":
        """Bonett and Price's interval: Wald's, after adding a win and a loss, so that it holds for few questions."""
        wins, losses = _wins_and_losses(right, other)
        size = len(right) + 2
        centre = (wins - losses) / size
        margin = 1.96 * math.sqrt(((wins + losses + 2) / size - centre**2) / size)
        return cls((wins - losses) / len(right), max(centre - margin, -1.0), min(centre + margin, 1.0))

    def __str__(self) -> str:
        return f"{100 * self.value:+.1f} ({100 * self.low:+.1f} to {100 * self.high:+.1f})"


def is_clearly_behind(right: Sequence[bool], other: Sequence[bool]) -> bool:
    """The exact sign test, at 95% like the interval, which on a handful of differences is too quick to exclude zero."""
    wins, losses = _wins_and_losses(right, other)
    return sum(math.comb(wins + losses, few) for few in range(wins + 1)) / 2 ** (wins + losses) <= 0.025


def _wins_and_losses(right: Sequence[bool], other: Sequence[bool]) -> tuple[int, int]:
    pairs = list(zip(right, other, strict=True))
    return pairs.count((True, False)), pairs.count((False, True))
