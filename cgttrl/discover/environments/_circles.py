"""Packing a given number of circles into the unit square."""

from dataclasses import dataclass
from itertools import combinations
from math import dist, fsum

from cgttrl.discover.environments._numbers import finite_numbers
from cgttrl.discover.environments._pictures import BLUE, framed

_SLACK = 1e-12


@dataclass(frozen=True)
class Circles:
    count: int
    record: float
    file_key = "circles"

    @property
    def description(self) -> str:
        return (
            f"Place {self.count} circles inside the unit square, so that no two overlap.\n"
            f"A solution is a list of {self.count} rows [x, y, radius]. Circles may touch each other and the sides; "
            f"the check allows only {_SLACK} for rounding.\n"
            f"The score is the sum of the radii. The best published score is about {self.record}."
        )

    def score(self, circles: list[list[float]]) -> float:
        if not isinstance(circles, list) or not all(isinstance(row, list) and len(row) == 3 for row in circles):
            raise ValueError("a solution must be a list of rows [x, y, radius]")
        if len(circles) != self.count:
            raise ValueError(f"there are {len(circles)} circles, not {self.count}")
        for index, circle in enumerate(circles):
            x, y, radius = finite_numbers(circle, 3)
            if radius < 0:
                raise ValueError(f"circle {index} has a radius of {radius}")
            if (beyond := radius - min(x, y, 1 - x, 1 - y)) > _SLACK:
                raise ValueError(f"circle {index} leaves the square by {beyond:.3g}")
        for (i, one), (j, other) in combinations(enumerate(circles), 2):
            if (depth := one[2] + other[2] - dist(one[:2], other[:2])) > _SLACK:
                raise ValueError(f"circles {i} and {j} overlap by {depth:.3g}")
        return fsum(radius for _, _, radius in circles)

    def picture(self, circles: list[list[float]]) -> str:
        discs = "".join(
            f'<circle cx="{400 * x:.2f}" cy="{400 - 400 * y:.2f}" r="{400 * r:.2f}"/>' for x, y, r in circles
        )
        return framed(f'<g fill="{BLUE}" fill-opacity=".3" stroke="{BLUE}">{discs}</g>')
