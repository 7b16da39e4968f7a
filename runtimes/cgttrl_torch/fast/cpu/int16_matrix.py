"""A frozen weight in int16, for processors without bfloat16: an instruction multiplies twice as many as of floats.

A dot product is at most the product of its two vectors' lengths. So each stretch of a weight is scaled to a length of
at most 2^16, and each stretch of an input to just under 2^15, and no sum can overflow 32 bits. That leaves about 11
bits for a typical value, where bfloat16 has 8.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from cgttrl_torch.fast.backend import LowRank
from cgttrl_torch.fast.cpu.arrays import raw, scratch
from cgttrl_torch.fast.cpu.products import PANEL, weave_transposed
from cgttrl_torch.fast.cpu.simd import LANES, at, fma, highest, inline, kernel, load, maximum, splat, store, total
from cgttrl_torch.fast.cpu.woven_matrix import STRETCH, WovenMatrix

_LONGEST = 32_700.0  # short of 2^15 by more than rounding can add
_NOTHING = 1e-32  # the least squared length, so that one stretch's sums stay finite in another's units


@dataclass(frozen=True)
class Int16Matrix:
    levels: WovenMatrix
    step: float  # one for the whole weight, so that it serves both directions

    @classmethod
    def of(cls, parts: Sequence[Tensor]) -> "Int16Matrix":
        step, inputs = _finest_step(parts), parts[0].shape[1]
        levels = scratch(torch.get_num_threads(), PANEL, inputs, dtype=np.dtype(np.int16))
        return cls(WovenMatrix.filled(parts, torch.int16, partial(_round_and_weave, step, levels)), step)

    @property
    def transposed(self) -> "Int16Matrix":
        return replace(self, levels=self.levels.transposed)

    def apply(self, x: Tensor, low_rank: LowRank | None, base: Tensor | None, dtype: torch.dtype) -> Tensor:
        levels = torch.empty(x.shape, dtype=torch.int16)
        scales = np.empty((len(x), -(-x.shape[1] // STRETCH)), np.float32)
        _round_inputs(raw(x), self.step, raw(levels), scales)
        return self.levels.apply(levels, low_rank, base, dtype, scales)


def _finest_step(parts: Sequence[Tensor]) -> float:
    """At which every value fits in 16 bits, and no stretch of a row or of a column is too long."""
    of_panels = []
    for part in parts:
        of_panels.append(np.zeros((len(part) // PANEL, part.shape[1] + 2), np.float32))
        _measure_panels(raw(part), of_panels[-1])
    squares = np.concatenate(of_panels)
    of_columns = np.add.reduceat(squares[:, :-2], range(0, len(squares), STRETCH // PANEL))
    largest = np.max([of_columns.max() / 4, squares[:, -2].max() / 4, squares[:, -1].max(), _NOTHING])
    return math.sqrt(largest) / _LONGEST


@kernel
def _measure_panels(weight: np.ndarray, squares: np.ndarray) -> None:
    """For each panel, squared: the length of every column, then of its longest stretch of a row, and its top value."""
    inputs = weight.shape[1]
    for panel in prange(len(squares)):
        of_columns, longest, top = at(squares, panel * squares.shape[1]), 0.0, splat(0.0)
        for row in range(panel * PANEL, (panel + 1) * PANEL):
            for start in range(0, inputs, STRETCH):
                of_row = splat(0.0)
                for i in range(start, min(start + STRETCH, inputs), LANES):
                    values = load(at(weight, row * inputs), i)
                    of_row, top = fma(values, values, of_row), maximum(top, values * values)
                    store(of_columns, i, fma(values, values, load(of_columns, i)))
                longest = max(longest, total(of_row))
        squares[panel, inputs], squares[panel, inputs + 1] = longest, highest(top)


@kernel
def _round_and_weave(step: float, levels: np.ndarray, weight: np.ndarray, panels: np.ndarray) -> None:
    inputs, workers = weight.shape[1], len(levels)
    for worker in prange(workers):
        for panel in range(len(panels) * worker // workers, len(panels) * (worker + 1) // workers):
            _round(at(weight, panel * PANEL * inputs), PANEL * inputs, step, at(levels[worker], 0))
            weave_transposed(at(levels[worker], 0), inputs, PANEL, inputs, at(panels, panel * PANEL * inputs))


@kernel
def _round_inputs(x: np.ndarray, weight_step: float, levels: np.ndarray, scales: np.ndarray) -> None:
    """Each scale turns the sums so far into the next stretch's units, and the last one into the result's."""
    inputs = x.shape[1]
    for row in prange(len(x)):
        for stretch in range(scales.shape[1]):
            start, count = row * inputs + stretch * STRETCH, min(STRETCH, inputs - stretch * STRETCH)
            step = _length(at(x, start), count) / _LONGEST
            _round(at(x, start), count, step, at(levels, start))
            scales[row, stretch] = step * weight_step
            if stretch:
                scales[row, stretch - 1] /= step * weight_step


@inline
def _length(values: Any, count: int) -> float:
    squares = splat(0.0)
    for i in range(0, count, LANES):
        squares = fma(load(values, i), load(values, i), squares)
    return math.sqrt(total(squares) + _NOTHING)


@inline
def _round(values: Any, count: int, step: float, levels: Any) -> None:
    for i in range(0, count, LANES):
        store(levels, i, load(values, i) * splat(1 / step))
