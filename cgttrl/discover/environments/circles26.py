"""26 circles in the unit square, with the largest sum of radii."""

from cgttrl.discover.environments._circles import Circles


def build() -> Circles:
    return Circles(26, record=2.636)
