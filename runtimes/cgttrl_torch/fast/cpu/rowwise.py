"""Kernels that treat each token's row alone, each in one pass over memory. Every width is a multiple of LANES."""

import math
from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from cgttrl_torch.fast.cpu.arrays import raw
from cgttrl_torch.fast.cpu.simd import LANES, at, exp, fma, inline, kernel, load, splat, store, swap_halves, total


class Normalize(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hidden: Tensor, eps: float, dtype: torch.dtype) -> Tensor:
        normed, ctx.factors = torch.empty_like(hidden, dtype=dtype), np.empty(len(hidden), np.float32)
        _normalize(raw(hidden), eps, raw(normed), ctx.factors)
        ctx.save_for_backward(normed)
        return normed

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> tuple[Tensor, None, None]:
        result = torch.empty(slope.shape, dtype=torch.float32)
        _normalize_backward(raw(*ctx.saved_tensors), ctx.factors, raw(slope), raw(result))
        return result, None, None


@inline
def _mean_product(a: Any, b: Any, width: int) -> float:
    sums = splat(0.0)
    for i in range(0, width, LANES):
        sums = fma(load(a, i), load(b, i), sums)
    return total(sums) / width


@kernel
def _normalize(hidden: np.ndarray, eps: float, normed: np.ndarray, factors: np.ndarray) -> None:
    width = hidden.shape[1]
    for row in prange(len(hidden)):
        x = at(hidden, row * width)
        factor = 1 / math.sqrt(_mean_product(x, x, width) + eps)
        factors[row] = factor
        for i in range(0, width, LANES):
            store(at(normed, row * width), i, load(x, i) * splat(factor))


@kernel
def _normalize_backward(normed: np.ndarray, factors: np.ndarray, slopes: np.ndarray, result: np.ndarray) -> None:
    width = normed.shape[1]
    for row in prange(len(normed)):
        y, slope = at(normed, row * width), at(slopes, row * width)
        along = splat(_mean_product(y, slope, width))
        for i in range(0, width, LANES):
            store(at(result, row * width), i, (load(slope, i) - load(y, i) * along) * splat(factors[row]))


class Gate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gate_and_up: Tensor) -> Tensor:
        gated = gate_and_up.new_empty(len(gate_and_up), gate_and_up.shape[1] // 2)
        _gate(raw(gate_and_up), raw(gated))
        ctx.save_for_backward(gate_and_up)
        return gated

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> Tensor:
        [gate_and_up] = ctx.saved_tensors
        result = torch.empty_like(gate_and_up)
        _gate_backward(raw(gate_and_up), raw(slope), raw(result))
        return result


@inline
def _sigmoid(x: Any) -> Any:
    return splat(1.0) / (splat(1.0) + exp(splat(0.0) - x))


@kernel
def _gate(gate_and_up: np.ndarray, gated: np.ndarray) -> None:
    width = gated.shape[1]
    for row in prange(len(gated)):
        x = at(gate_and_up, 2 * row * width)
        for i in range(0, width, LANES):
            gate = load(x, i)
            store(at(gated, row * width), i, gate * _sigmoid(gate) * load(x, width + i))


@kernel
def _gate_backward(gate_and_up: np.ndarray, slopes: np.ndarray, result: np.ndarray) -> None:
    width = slopes.shape[1]
    for row in prange(len(slopes)):
        x, out = at(gate_and_up, 2 * row * width), at(result, 2 * row * width)
        for i in range(0, width, LANES):
            gate, up, slope = load(x, i), load(x, width + i), load(at(slopes, row * width), i)
            sigmoid = _sigmoid(gate)
            silu = gate * sigmoid
            store(out, i, slope * up * fma(silu, splat(1.0) - sigmoid, sigmoid))
            store(out, width + i, slope * silu)


class Rotate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, qkv: Tensor, cos: Tensor, sin: Tensor, query_width: int) -> tuple[Tensor, Tensor]:
        queries, kv = (qkv.new_empty(len(qkv), width) for width in (query_width, qkv.shape[1] - query_width))
        ctx.waves = raw(cos), raw(sin)
        _rotate(raw(qkv), raw(queries), raw(kv), *ctx.waves, False)
        return queries, kv

    @staticmethod
    def backward(ctx: Any, query_slope: Tensor, kv_slope: Tensor) -> tuple[Tensor, None, None, None]:
        result = kv_slope.new_empty(len(kv_slope), query_slope.shape[1] + kv_slope.shape[1])
        _rotate(raw(result), raw(query_slope), raw(kv_slope), *ctx.waves, True)
        return result, None, None, None


@kernel
def _rotate(qkv: np.ndarray, queries: np.ndarray, kv: np.ndarray, cos: np.ndarray, sin: np.ndarray, back: bool) -> None:
    """From `qkv` to the other two; or `back` from them, by the opposite angles."""
    query_width, kv_width, head_width = queries.shape[1], kv.shape[1], cos.shape[1]
    for row in prange(len(qkv)):
        for start in range(0, query_width + kv_width, head_width):
            whole = at(qkv, row * qkv.shape[1] + start)
            if start < query_width:
                part = at(queries, row * query_width + start)
            else:
                part = at(kv, row * kv_width + start - query_width)
            source, target = (part, whole) if back else (whole, part)
            for i in range(0, head_width, LANES):
                x = load(source, i)
                if start < query_width + kv_width // 2:  # values are not turned
                    partner = swap_halves(x) if head_width == LANES else load(source, i ^ head_width // 2)
                    sine = load(at(sin, row * head_width), i) * splat(-1.0 if back else 1.0)
                    x = fma(x, load(at(cos, row * head_width), i), partner * sine)
                store(target, i, x)
