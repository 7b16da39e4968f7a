"""The geometry of the charts that `templates/charts.html` draws.

Places are percentages of the plot, so that it stretches to any width while its text keeps its size.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

_MOST_INTERVALS = 5  # between ticks; more labels would touch on a phone

Point = tuple[float, float]


@dataclass(frozen=True)
class Axis:
    label: str
    ticks: range

    @classmethod
    def covering(cls, label: str, low: float, high: float) -> "Axis":
        """With ticks at round whole numbers."""
        strides = (digit * 10**power for power in count() for digit in (1, 2, 5))
        stride = next(s for s in strides if math.ceil(high / s) - math.floor(low / s) <= _MOST_INTERVALS)
        first = math.floor(low / stride)
        last = max(math.ceil(high / stride), first + 1)
        return cls(label, range(first * stride, last * stride + 1, stride))

    def place(self, value: float) -> float:
        return round(100 * (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]), 2)


@dataclass(frozen=True)
class Line:
    name: str
    points: Sequence[Point]


@dataclass(frozen=True)
class Curves:
    x: Axis
    y: Axis
    lines: Sequence[Line]
    level: tuple[str, float] | None = None  # a named height to compare the lines with
    mark: tuple[str, Point] | None = None  # a named point to ring

    def place(self, point: Point) -> Point:
        """From the top left, as SVG counts."""
        return self.x.place(point[0]), round(100 - self.y.place(point[1]), 2)
