"""A search as one self-contained page."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, count
from typing import NamedTuple

import numpy as np

from cgttrl.discover.method import TttDiscover, step_of
from cgttrl.discover.results import Discovery
from cgttrl.loop import Step
from cgttrl.report.charts import Axis, Point
from cgttrl.report.page import render
from cgttrl.run_folder import Identity

_MOST_BOXES = 100
_MOST_ANCESTORS = 200


@dataclass(frozen=True)
class Scale:
    """A vertical axis for figures that may differ only in their seventh digit."""

    ticks: Sequence[float]
    digits: int  # that tell the ticks apart

    @classmethod
    def covering(cls, values: Sequence[float]) -> "Scale":
        low, high = min(values), max(values)
        size = max(abs(low), abs(high)) or 1.0
        span = max(high / 5 - low / 5, size * 1e-12) if high > low else size / 5
        strides = (digit * 10.0**power for power in count(math.floor(math.log10(span))) for digit in (1, 2, 5))
        stride = next(stride for stride in strides if stride >= span)
        first = math.floor(low / stride)
        ticks = [index * stride for index in range(first, max(math.ceil(high / stride), first + 1) + 1)]
        return cls(ticks, max(6, math.ceil(math.log10(size / stride)) + 2))

    def place(self, value: float) -> float:
        """A percentage from the top, as SVG counts."""
        return round(100 * (self.ticks[-1] - value) / (self.ticks[-1] - self.ticks[0]), 2)


class Box(NamedTuple):
    """The rewards of a step's valid candidates."""

    step: int
    low: float
    lower_quartile: float
    median: float
    upper_quartile: float
    high: float


def render_discovery(found: Discovery, identity: Identity, method: TttDiscover) -> str:
    best, environment = method.shelf.best, method.environment
    starts = [node.figure for node in method.archive.initial if node.figure is not None]
    records, boxes = _records(starts, found.figures, environment.maximize), _boxes(found.steps)
    ancestry = [(best.id, best.state.figure)] if best else []
    ancestry += [(node.id, node.figure) for node in method.archive.lineage(best.parent if best else None)]
    return render(
        "discover.html",
        found=found,
        identity=identity,
        maximize=environment.maximize,
        records=records,
        candidates=Axis.covering("Candidates", 0, len(found.figures)),
        figures=records and Scale.covering([figure for _, figure in records]),
        boxes=boxes,
        steps=Axis.covering("Step", 0, len(found.steps)),
        rewards=boxes and Scale.covering([end for box in boxes for end in (box.low, box.high)]),
        ancestry=[(step_of(id, method.settings), figure) for id, figure in ancestry[:_MOST_ANCESTORS]],
        earlier_ancestors=len(ancestry[_MOST_ANCESTORS:]),
        picture=best and environment.picture(best.state),
        solution=found.solution if isinstance(found.solution, str) else json.dumps(found.solution),
    )


def _records(starts: Sequence[float], figures: Sequence[float | None], maximize: bool) -> list[Point]:
    """The corners of a staircase: the best figure so far, by the number of candidates."""
    valid = [(0, figure) for figure in starts]
    valid += [(number, figure) for number, figure in enumerate(figures, 1) if figure is not None]
    bests = accumulate((figure for _, figure in valid), max if maximize else min)
    corners: list[Point] = []
    for (number, _), figure in zip(valid, bests, strict=True):
        if not (corners and number):
            corners = [(number, figure)]
        elif figure != corners[-1][1]:
            corners += [(number, corners[-1][1]), (number, figure)]
    return corners and [*corners, (len(figures), corners[-1][1])]


def _boxes(steps: Sequence[Step]) -> list[Box]:
    boxes = []
    for step in steps[:: max(math.ceil(len(steps) / _MOST_BOXES), 1)]:
        if rewards := [reward for group in step.record for reward in group["rewards"] if reward is not None]:
            boxes.append(Box(step.step, *np.percentile(rewards, [0, 25, 50, 75, 100]).tolist()))
    return boxes
