"""32 circles in the unit square, with the largest sum of radii."""

from cgttrl.discover.environments._circles import Circles


def build() -> Circles:
    return Circles(32, record=2.94)
