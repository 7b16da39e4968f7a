"""An adapter's thin products. oneDNN would compile, and keep, new code for each number of tokens."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from cgttrl_torch.fast.cpu.arrays import raw, scratch
from cgttrl_torch.fast.cpu.products import PANEL, multiply, weave_transposed, widen_panel
from cgttrl_torch.fast.cpu.simd import at, kernel, routine

_STRETCH = 128  # of the inner dimension at a time, so that its panel stays in the first-level cache
_FLOAT32 = np.dtype(np.float32)


def project(x: Tensor, factor: Tensor) -> Tensor:
    """`x @ factor.T`, computed as its transpose: the tokens fill a vector's lanes, which so low a rank would not."""
    narrow, rows = torch.empty(len(x), len(factor), dtype=torch.float32), raw(x)
    workers = min(torch.get_num_threads(), -(-len(x) // PANEL))
    sums, woven = (
        scratch(workers, len(factor), PANEL, dtype=_FLOAT32),
        scratch(workers, _STRETCH, PANEL, dtype=rows.dtype),
    )
    _project(rows, raw(factor), sums, woven, raw(narrow))
    return narrow


def correlate(narrow: Tensor, x: Tensor) -> Tensor:
    """`narrow.T @ x`, in float32."""
    result = torch.empty(narrow.shape[1], x.shape[1], dtype=torch.float32)
    _correlate(raw(narrow), raw(x), scratch(torch.get_num_threads(), _STRETCH, PANEL, dtype=_FLOAT32), raw(result))
    return result


@kernel
def _project(x: np.ndarray, factor: np.ndarray, sums: np.ndarray, woven: np.ndarray, narrow: np.ndarray) -> None:
    workers = len(sums)
    for worker in prange(workers):
        for first in range(len(x) * worker // workers, len(x) * (worker + 1) // workers, PANEL):
            tokens = min(PANEL, len(x) * (worker + 1) // workers - first)
            _project_tokens(x, factor, first, tokens, sums[worker], at(woven[worker], 0), narrow)


@routine
def _project_tokens(
    x: np.ndarray, factor: np.ndarray, first: int, tokens: int, sums: np.ndarray, woven: Any, narrow: np.ndarray
) -> None:
    rank, width = factor.shape
    for start in range(0, width, _STRETCH):
        count = min(_STRETCH, width - start)
        weave_transposed(at(x, first * width + start), width, tokens, count, woven)
        multiply((at(sums, 0), PANEL), (at(factor, start), width, 1), woven, (rank, count, PANEL), add=start > 0)
    for token in range(tokens):
        for k in range(rank):
            narrow[first + token, k] = sums[k, token]


@kernel
def _correlate(narrow: np.ndarray, x: np.ndarray, widened: np.ndarray, result: np.ndarray) -> None:
    (rank, width), workers = result.shape, len(widened)
    for worker in prange(workers):
        panel = at(widened[worker], 0)
        for start in range(0, len(x), _STRETCH):
            count = min(_STRETCH, len(x) - start)
            for index in range(width // PANEL * worker // workers, width // PANEL * (worker + 1) // workers):
                widen_panel(at(x, start * width + index * PANEL), width, count, panel)
                sums, factors = at(result, index * PANEL), at(narrow, start * rank)
                multiply((sums, width), (factors, 1, rank), panel, (rank, count, PANEL), add=start > 0)
