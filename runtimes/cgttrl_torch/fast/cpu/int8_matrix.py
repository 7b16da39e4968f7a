"""A frozen weight in int8, multiplied by oneDNN.

A language model's activations have a few huge channels, which would use up the whole range of 8 bits. So weights and
activations are first turned by the same rotation, which spreads each channel over the others and leaves their product
as it was. Then each row of either gets a scale of its own.
"""

import math
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from cgttrl_torch.fast.backend import LowRank
from cgttrl_torch.fast.cpu.arrays import raw
from cgttrl_torch.fast.cpu.products import PANEL
from cgttrl_torch.fast.cpu.simd import LANES, at, fma, hadamard, highest, inline, kernel, load, maximum, splat, store
from cgttrl_torch.fast.cpu.woven_matrix import extra_terms, finish_panel, panel_sums, scale_row, share_of_panels

_USUAL_ROWS = 128  # oneDNN chooses a layout for this many


class Int8Matrix:
    def __init__(self, read: Callable[[], Tensor]) -> None:
        self._read = read
        weight = read().contiguous()
        levels, scales = _quantize(weight, torch.int8)
        self._scales, self._zeros = torch.from_numpy(scales), torch.zeros(len(scales), dtype=torch.long)
        self._packed = torch.ops.onednn.qlinear_prepack(levels, [_USUAL_ROWS, levels.shape[1]])

    @cached_property
    def transposed(self) -> "Int8Matrix":
        return Int8Matrix(lambda: self._read().T)

    def apply(self, x: Tensor, low_rank: LowRank | None, base: Tensor | None, dtype: torch.dtype) -> Tensor:
        levels, scales = _quantize(x, torch.uint8)
        result = torch.ops.onednn.qlinear_pointwise.default(
            levels, 1.0, 128, self._packed, self._scales, self._zeros, None, 1.0, 0, dtype, "none", [], ""
        )
        terms = extra_terms(x, low_rank, base)
        _finish(raw(result), scales, terms, panel_sums(x, terms))
        return result


@kernel
def _finish(result: np.ndarray, scales: np.ndarray, terms: Any, sums: np.ndarray) -> None:
    for worker in prange(len(sums)):
        own = at(sums[worker], 0)
        for panel, first, rows in share_of_panels(result, worker, len(sums)):
            for row in range(rows):
                product = at(result, (first + row) * result.shape[1] + panel * PANEL)
                scale_row(at(own, row * PANEL), product, scales[first + row])
            finish_panel(own, terms, result, panel, first, rows)


def _quantize(x: Tensor, dtype: torch.dtype) -> tuple[Tensor, np.ndarray]:
    """Rotated rows as whole numbers, which are centred on 128 if unsigned, and the scale of each."""
    levels, scales = torch.empty(x.shape, dtype=dtype), np.empty(len(x), np.float32)
    scratch = np.empty((min(len(x), torch.get_num_threads()), x.shape[1]), np.float32)
    centre = 128.0 if dtype == torch.uint8 else 0.0
    _rotate_and_round(raw(x), _signs(x.shape[1]), centre, scratch, levels.numpy().view(np.uint8), scales)
    return levels, scales


@cache
def _signs(width: int) -> np.ndarray:
    """Random flips before each transform, so that no pattern in the input survives it."""
    return np.where(np.random.default_rng(width).random((2, width)) < 0.5, np.float32(-1), np.float32(1))


@kernel
def _rotate_and_round(
    x: np.ndarray, signs: np.ndarray, centre: float, scratch: np.ndarray, levels: np.ndarray, scales: np.ndarray
) -> None:
    rows, width = x.shape
    workers = len(scratch)
    for worker in prange(workers):
        turned = at(scratch, worker * width)
        for row in range(rows * worker // workers, rows * (worker + 1) // workers):
            _rotate(at(x, row * width), at(signs, 0), width, turned)
            peaks = splat(1e-30)
            for i in range(0, width, LANES):
                peaks = maximum(peaks, maximum(load(turned, i), splat(0.0) - load(turned, i)))
            step = highest(peaks) / 127
            scales[row] = step / math.sqrt(LANES)
            for i in range(0, width, LANES):
                store(at(levels, row * width), i, fma(load(turned, i), splat(1 / step), splat(centre)))


@inline
def _rotate(x: Any, signs: Any, width: int, turned: Any) -> None:
    """A Hadamard transform needs a power of two, so two that overlap cover any other width."""
    for i in range(0, width, LANES):
        store(turned, i, hadamard(load(x, i) * load(signs, i)))
    span = LANES
    while 2 * span <= width:
        span *= 2
    _mix_vectors(turned, span)
    if span < width:
        for i in range(width - span, width, LANES):
            store(turned, i, load(turned, i) * load(signs, width + i))
        _mix_vectors(at(turned, width - span), span)


@inline
def _mix_vectors(x: Any, span: int) -> None:
    gap = LANES
    while gap < span:
        for start in range(0, span, 2 * gap):
            for i in range(start, start + gap, LANES):
                a, b = load(x, i) * splat(0.5**0.5), load(x, i + gap) * splat(0.5**0.5)
                store(x, i, a + b)
                store(x, i + gap, a - b)
        gap *= 2
