"""`Backend`'s operations on single rows, each in one launch. They have no gradients."""

import torch
import triton
import triton.language as tl
from torch import Tensor

_BLOCK = 1024


def normalize(hidden: Tensor, eps: float, dtype: torch.dtype) -> Tensor:
    normed, width = hidden.new_empty(hidden.shape, dtype=dtype), hidden.shape[1]
    _normalize[(len(hidden),)](hidden.contiguous(), normed, eps, WIDTH=width, BLOCK=triton.next_power_of_2(width))
    return normed


@triton.jit
def _normalize(hidden: tl.tensor, normed: tl.tensor, eps: tl.float32, WIDTH: tl.constexpr, BLOCK: tl.constexpr) -> None:
    columns = tl.arange(0, BLOCK)
    places = tl.program_id(0).to(tl.int64) * WIDTH + columns
    row = tl.load(hidden + places, columns < WIDTH, 0.0)
    tl.store(normed + places, row * tl.rsqrt(tl.sum(row * row, 0) / WIDTH + eps), columns < WIDTH)


def rotate(qkv: Tensor, cos: Tensor, sin: Tensor, query_width: int) -> tuple[Tensor, Tensor]:
    rows, width = qkv.shape
    queries, kv = qkv.new_empty(rows, query_width), qkv.new_empty(rows, width - query_width)
    _rotate[rows, triton.cdiv(width, _BLOCK)](
        qkv, cos, sin, queries, kv, QUERIES=query_width, KV=kv.shape[1], HEAD=cos.shape[1], BLOCK=_BLOCK
    )
    return queries, kv


@triton.jit
def _rotate(
    qkv: tl.tensor,
    cos: tl.tensor,
    sin: tl.tensor,
    queries: tl.tensor,
    kv: tl.tensor,
    QUERIES: tl.constexpr,
    KV: tl.constexpr,
    HEAD: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    row, columns = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    source, angles = qkv + row * (QUERIES + KV), row * HEAD + columns % HEAD
    inside, turns = columns < QUERIES + KV, columns < QUERIES + KV // 2
    own = tl.load(source + columns, inside).to(tl.float32)
    partner = tl.load(source + (columns ^ (HEAD // 2)), turns).to(tl.float32)
    turned = tl.where(turns, own * tl.load(cos + angles) + partner * tl.load(sin + angles), own)
    tl.store(queries + row * QUERIES + columns, turned, columns < QUERIES)
    tl.store(kv + row * KV + columns - QUERIES, turned, inside & (columns >= QUERIES))


def gate(gate_and_up: Tensor) -> Tensor:
    rows, width = len(gate_and_up), gate_and_up.shape[1] // 2
    gated = gate_and_up.new_empty(rows, width)
    _gate[rows, triton.cdiv(width, _BLOCK)](gate_and_up, gated, WIDTH=width, BLOCK=_BLOCK)
    return gated


@triton.jit
def _gate(gate_and_up: tl.tensor, gated: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr) -> None:
    row, columns = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    source, inside = gate_and_up + 2 * row * WIDTH + columns, columns < WIDTH
    opening, up = tl.load(source, inside).to(tl.float32), tl.load(source + WIDTH, inside).to(tl.float32)
    tl.store(gated + row * WIDTH + columns, opening * tl.sigmoid(opening) * up, inside)
