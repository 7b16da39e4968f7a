"""A frozen weight, held once, for both the forward and the backward pass.

Libraries reach full speed only from a packed copy for each direction, which doubles the memory. Here the backward
pass transposes each piece just before it uses it, at a few percent of the cost of the product.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from cgttrl_torch.fast.backend import LowRank
from cgttrl_torch.fast.cpu.arrays import mapped_zeros, raw, scratch
from cgttrl_torch.fast.cpu.products import (
    PANEL,
    SQUARE,
    depth,
    multiply,
    transpose_square,
    weave_transposed,
    widen_panel,
)
from cgttrl_torch.fast.cpu.simd import LANES, at, inline, kernel, load, routine, splat, store

STRETCH = 1024  # inputs multiplied at a time, so that their weights stay in the second-level cache
_ABSENT = np.empty((0, 0), np.float32)


@dataclass(frozen=True)
class WovenMatrix:
    panels: np.ndarray  # (outputs / PANEL, inputs, PANEL), each one woven
    is_transposed: bool = False

    @classmethod
    def of(cls, parts: Sequence[Tensor]) -> "WovenMatrix":
        """From weights with the same inputs, one below the other."""
        return cls.filled(parts, parts[0].dtype, _weave_panels)

    @classmethod
    def filled(
        cls, parts: Sequence[Tensor], dtype: torch.dtype, weave: Callable[[np.ndarray, np.ndarray], None]
    ) -> "WovenMatrix":
        counts = [len(part) // PANEL for part in parts]
        panels = mapped_zeros(sum(counts), parts[0].shape[1], PANEL, dtype=dtype)
        for part, room in zip(parts, panels.split(counts), strict=True):
            weave(raw(part), raw(room))
        return cls(raw(panels))

    @property
    def transposed(self) -> "WovenMatrix":
        return replace(self, is_transposed=not self.is_transposed)

    def apply(
        self, x: Tensor, low_rank: LowRank | None, base: Tensor | None, dtype: torch.dtype, scales: np.ndarray = _ABSENT
    ) -> Tensor:
        """`scales` is (rows, stretches): what a row's sums so far are multiplied by after each stretch."""
        outputs = self.panels.shape[1] if self.is_transposed else len(self.panels) * PANEL
        result = torch.empty(len(x), outputs, dtype=dtype)
        terms = extra_terms(x, low_rank, base)
        sums = panel_sums(x, terms)
        turned = scratch(len(sums), STRETCH * PANEL, dtype=self.panels.dtype)
        _apply(raw(x), scales, self.panels, self.is_transposed, terms, sums, turned, raw(result))
        return result


def extra_terms(x: Tensor, low_rank: LowRank | None, base: Tensor | None) -> tuple[np.ndarray, ...]:
    """As `finish_panel` takes them. A term that is absent has no rows."""
    narrow, wide = map(raw, low_rank) if low_rank else (_ABSENT, _ABSENT if x.dtype == torch.int16 else raw(x)[:0])
    return narrow, wide, _ABSENT if base is None else raw(base)


def panel_sums(x: Tensor, terms: tuple[np.ndarray, ...]) -> np.ndarray:
    """Each thread's room for a panel of the result, and after it for a panel of the low-rank term's factor."""
    return scratch(torch.get_num_threads(), len(x) + len(terms[1]), PANEL, dtype=np.dtype(np.float32))


@kernel
def _weave_panels(weight: np.ndarray, panels: np.ndarray) -> None:
    inputs = weight.shape[1]
    for panel in prange(len(panels)):
        weave_transposed(at(weight, panel * PANEL * inputs), inputs, PANEL, inputs, at(panels, panel * PANEL * inputs))


@kernel
def _apply(
    x: np.ndarray,
    scales: np.ndarray,
    panels: np.ndarray,
    transposed: bool,
    terms: Any,
    sums: np.ndarray,
    turned: np.ndarray,
    result: np.ndarray,
) -> None:
    for worker in prange(len(sums)):
        own_sums, own_turned = at(sums[worker], 0), at(turned[worker], 0)
        _apply_share(x, scales, panels, transposed, terms, own_sums, own_turned, result, worker, len(sums))


@routine
def _apply_share(
    x: np.ndarray,
    scales: np.ndarray,
    panels: np.ndarray,
    transposed: bool,
    terms: Any,
    sums: Any,
    turned: Any,
    result: np.ndarray,
    worker: int,
    workers: int,
) -> None:
    inputs = x.shape[1]
    for panel, first, rows in share_of_panels(result, worker, workers):
        for start in range(0, inputs, STRETCH):
            count = min(STRETCH, inputs - start)
            weights = at(panels, (panel * inputs + start) * PANEL)
            coming = at(weights, count * PANEL)
            if transposed:
                _transpose(panels, start, count, panel, turned)
                weights = coming = turned
            factors = at(x, first * inputs + start), inputs, 1
            multiply((sums, PANEL), factors, weights, (rows, count, PANEL), add=start > 0, coming=coming)
            for row in range(rows if len(scales) else 0):
                scale_row(at(sums, row * PANEL), at(sums, row * PANEL), scales[first + row, start // STRETCH])
        finish_panel(sums, terms, result, panel, first, rows)


@inline
def share_of_panels(result: np.ndarray, worker: int, workers: int) -> list[tuple[int, int, int]]:
    """A worker's even part of the result, as panels with the first row and number of rows in each."""
    rows, size = len(result), result.size // PANEL
    start, end = size * worker // workers, size * (worker + 1) // workers
    return [
        (panel, max(start - panel * rows, 0), min(end, (panel + 1) * rows) - max(start, panel * rows))
        for panel in range(start // rows, -(-end // rows))
    ]


@inline
def scale_row(target: Any, source: Any, scale: float) -> None:
    for i in range(0, PANEL, LANES):
        store(target, i, load(source, i) * splat(scale))


@inline
def _transpose(panels: np.ndarray, start: int, count: int, panel: int, turned: Any) -> None:
    """Part of one panel of the transposed weight: `count` outputs from `start`, by PANEL inputs."""
    pair = depth(turned)
    for output in range(0, count, PANEL):
        source = at(panels, ((start + output) // PANEL * panels.shape[1] + panel * PANEL) * PANEL)
        for i in range(0, PANEL, SQUARE):
            for j in range(0, PANEL, SQUARE):
                transpose_square(at(turned, (output + j) * PANEL + i * pair), at(source, i * PANEL + j * pair))


@routine
def finish_panel(sums: Any, terms: Any, result: np.ndarray, panel: int, first: int, rows: int) -> None:
    """Add the other terms to a panel's float32 sums, and round once."""
    narrow, wide, base = terms
    rank, width, column = len(wide), result.shape[1], panel * PANEL
    if rank:
        factors = at(sums, rows * PANEL)
        widen_panel(at(wide, column), width, rank, factors)
        multiply((sums, PANEL), (at(narrow, first * rank), rank, 1), factors, (rows, rank, PANEL), add=True)
    for row in range(first, first + rows):
        for i in range(0, PANEL, LANES):
            offset = load(at(base, min(row, len(base) - 1) * width + column), i) if len(base) else splat(0.0)
            store(at(result, row * width + column), i, load(sums, (row - first) * PANEL + i) + offset)
