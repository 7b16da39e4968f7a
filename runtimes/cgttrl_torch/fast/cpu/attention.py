"""Attention over pages: one forward kernel for prefill, decoding and training, and its backward."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import prange
from torch import Tensor

from cgttrl.engine.architecture import Architecture
from cgttrl_torch.fast.cpu.arrays import raw
from cgttrl_torch.fast.cpu.pages import PAGE, Plan, pages_for
from cgttrl_torch.fast.cpu.products import depth, multiply, store_rows, weave
from cgttrl_torch.fast.cpu.simd import (
    LANES,
    at,
    exp,
    fma,
    highest,
    inline,
    kernel,
    load,
    maximum,
    routine,
    splat,
    store,
    total,
)
from cgttrl_torch.fast.cpu.tiles import fill_pages, hide, query_offset, to_mix, to_score


class Attention:
    """A plan, with the working memory to carry it out in any layer."""

    def __init__(self, model: Architecture, dtype: torch.dtype, plan: Plan) -> None:
        self._model, self._plan = model, plan
        most_tokens = int((plan.blocks[:, 1] - plan.blocks[:, 0]).max(initial=0))
        queries = most_tokens * model.heads // model.kv_heads + 1  # the backward pass rounds up to a pair
        columns = max(int(plan.tiles[:, 3].max(initial=0)) + PAGE, 2 * PAGE + 4 * model.head_width)
        shape = (torch.get_num_threads(), queries, columns + model.head_width + PAGE // 2)
        self._scratch = raw(torch.empty(shape, dtype=torch.float32)), raw(torch.empty(shape, dtype=dtype))

    def __call__(self, queries: Tensor, kv: Tensor) -> Tensor:
        """Differentiable, with the rows of `kv` as slots."""
        return _Differentiable.apply(self, queries, kv)

    def forward(self, queries: Tensor, pages: np.ndarray) -> tuple[Tensor, np.ndarray]:
        """The mixed values, and the log of each query's softmax denominator."""
        mixed, log_sums = torch.empty_like(queries), np.empty((len(queries), self._model.heads), np.float32)
        _forward(raw(queries), pages, *self._plan, *self._scratch, raw(mixed), log_sums)
        return mixed, log_sums

    def backward(
        self, slope: Tensor, queries: Tensor, kv: Tensor, mixed: Tensor, log_sums: np.ndarray
    ) -> tuple[Tensor, Tensor]:
        threads, heads = len(self._scratch[0]), self._model.kv_heads
        shares = min(threads // math.gcd(threads, heads), 4)  # of each head's blocks, to keep all threads busy
        query_slope = torch.empty_like(queries)
        kv_slopes = torch.zeros(shares, pages_for(len(kv)) * PAGE, kv.shape[1], dtype=torch.float32)
        inputs = raw(queries), self.pages(kv), self.pages(kv, swapped=True), raw(mixed), log_sums, raw(slope)
        _backward(inputs, *self._plan, *self._scratch, raw(query_slope), raw(kv_slopes))
        return query_slope, sum(kv_slopes[1:], kv_slopes[0])[: len(kv)].to(kv.dtype)

    def pages(self, kv: Tensor, *, swapped: bool = False) -> np.ndarray:
        pages = raw(kv.new_empty(pages_for(len(kv)), self._model.kv_heads, 2, PAGE * self._model.head_width))
        fill_pages(raw(F.pad(kv, (0, 0, 0, -len(kv) % PAGE))), pages, swapped)
        return pages


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, attention: Attention, queries: Tensor, kv: Tensor) -> Tensor:
        mixed, ctx.log_sums = attention.forward(queries, attention.pages(kv))
        ctx.attention = attention
        ctx.save_for_backward(queries, kv, mixed)
        return mixed

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> tuple[None, Tensor, Tensor]:
        query_slope, kv_slope = ctx.attention.backward(slope, *ctx.saved_tensors, ctx.log_sums)
        return None, query_slope, kv_slope


@kernel
def _forward(
    queries: np.ndarray,
    pages: np.ndarray,
    blocks: np.ndarray,
    tiles: np.ndarray,
    sight: np.ndarray,
    exact: np.ndarray,
    rounded: np.ndarray,
    mixed: np.ndarray,
    log_sums: np.ndarray,
) -> None:
    workers = len(exact)
    for worker in prange(workers):
        for task in range(worker, len(blocks) * pages.shape[1], workers):
            block, head = divmod(np.int64(task), pages.shape[1])
            plan = blocks[block, 0], blocks[block, 1], tiles[blocks[block, 2] : blocks[block, 3]], sight
            _forward_block(queries, pages, head, plan, exact[worker], rounded[worker], mixed, log_sums)


@routine
def _forward_block(
    queries: np.ndarray,
    pages: np.ndarray,
    head: int,
    plan: Any,
    exact: np.ndarray,
    rounded: np.ndarray,
    mixed: np.ndarray,
    log_sums: np.ndarray,
) -> None:
    first, end, tiles, sight = plan
    heads, width, stride = pages.shape[1], pages.shape[3] // PAGE, exact.shape[1]
    sharing = log_sums.shape[1] // heads
    count, scale = (end - first) * sharing, 1 / math.sqrt(width)
    # A query's row of `exact` is its sums, then its scores; of `rounded`, the query itself, then its odds.
    sums, scores, gathered, odds = at(exact, 0), at(exact, width), at(rounded, 0), at(rounded, width)

    for query in range(count):
        offset = query_offset(query, first, head, heads, sharing, width)
        for i in range(0, width, LANES):
            store(gathered, query * stride + i, load(at(queries, offset), i))
            store(sums, query * stride + i, splat(0.0))
    for tile in range(len(tiles)):
        top, rows, column, page, next_page = _tile(tiles, tile, first, sharing)
        keys, coming = to_score(pages, head, page), to_score(pages, head, next_page)
        target, source = (at(scores, top * stride + column), stride), (at(gathered, top * stride), stride, 1)
        multiply(target, source, keys, (rows, width, PAGE), add=False, coming=coming)
    for query in range(count):
        token, member = first + query // sharing, query % sharing
        row, columns = at(scores, query * stride), sight[token, 3]
        hide(row, 0, columns, at(sight, 4 * token))
        log_sums[token, head * sharing + member] = _softmax(row, columns, scale, at(odds, query * stride))
    for tile in range(len(tiles)):
        top, rows, column, page, next_page = _tile(tiles, tile, first, sharing)
        values, coming = to_mix(pages, head, page), to_mix(pages, head, next_page)
        target, source = (at(sums, top * stride), stride), (at(odds, top * stride + column), stride, 1)
        multiply(target, source, values, (rows, PAGE, width), add=True, coming=coming)
    for query in range(count):
        offset = query_offset(query, first, head, heads, sharing, width)
        for i in range(0, width, LANES):
            store(at(mixed, offset), i, load(sums, query * stride + i) * splat(scores[query * stride]))


@inline
def _tile(tiles: np.ndarray, tile: int, first_token: int, sharing: int) -> tuple[int, int, int, int, int]:
    """A tile's first query within its block, its number of queries, its column, its page and the next tile's."""
    top, rows = (tiles[tile, 0] - first_token) * sharing, (tiles[tile, 1] - tiles[tile, 0]) * sharing
    return top, rows, tiles[tile, 3], tiles[tile, 2], tiles[min(tile + 1, len(tiles) - 1), 2]


@inline
def _softmax(scores: Any, count: int, scale: float, odds: Any) -> float:
    """Write unnormalised odds, leave the factor that normalises them in `scores[0]`, and return their log sum."""
    peaks, sums = splat(-np.inf), splat(0.0)
    for i in range(0, count, LANES):
        peaks = maximum(peaks, load(scores, i))
    peak = highest(peaks) * np.float32(scale)
    for i in range(0, count, LANES):
        weights = exp(fma(load(scores, i), splat(scale), splat(-peak)))
        store(odds, i, weights)
        sums = sums + weights
    scores[0] = 1 / total(sums)
    return peak + math.log(total(sums))


@kernel
def _backward(
    inputs: Any,
    blocks: np.ndarray,
    tiles: np.ndarray,
    sight: np.ndarray,
    exact: np.ndarray,
    rounded: np.ndarray,
    query_slope: np.ndarray,
    kv_slopes: np.ndarray,
) -> None:
    workers, shares, heads = len(exact), len(kv_slopes), inputs[1].shape[1]
    for worker in prange(workers):
        for task in range(worker, heads * shares, workers):  # no two tasks add to the same slopes
            head, share = divmod(np.int64(task), shares)
            for block in range(share, len(blocks), shares):
                plan = blocks[block, 0], blocks[block, 1], tiles[blocks[block, 2] : blocks[block, 3]], sight
                _backward_block(inputs, head, plan, exact[worker], rounded[worker], query_slope, kv_slopes[share])


@routine
def _backward_block(
    inputs: Any,
    head: int,
    plan: Any,
    exact: np.ndarray,
    rounded: np.ndarray,
    query_slope: np.ndarray,
    kv_slope: np.ndarray,
) -> None:
    """A page at a time, recomputing its odds. In training a block is one run, so every tile spans all its queries."""
    queries, pages, swapped_pages, mixed, log_sums, slope = inputs
    first, end, tiles, sight = plan
    heads, width = pages.shape[1], pages.shape[3] // PAGE
    sharing = log_sums.shape[1] // heads
    count, scale = (end - first) * sharing, 1 / math.sqrt(width)
    rows = count + count % 2  # the extra query is zero, and so adds nothing
    tile_size, block_size = rows * PAGE, rows * width
    scores, odds_slopes, sums = at(exact, 0), at(exact, tile_size), at(exact, 2 * tile_size)
    offsets, baselines = at(sums, block_size), at(sums, block_size + rows)
    q, woven_q = at(rounded, 0), at(rounded, block_size)  # the block's queries
    g, woven_g = at(rounded, 2 * block_size), at(rounded, 3 * block_size)  # the slopes of what they mixed
    woven_odds = at(rounded, 4 * block_size)
    score_slopes, woven_score_slopes = at(woven_odds, tile_size), at(woven_odds, 2 * tile_size)

    for query in range(rows):
        real = min(query, count - 1)
        source, keep = query_offset(real, first, head, heads, sharing, width), splat(query == real)
        dots = splat(0.0)
        for i in range(0, width, LANES):
            store(q, query * width + i, load(at(queries, source), i) * keep)
            store(g, query * width + i, load(at(slope, source), i) * keep)
            store(sums, query * width + i, splat(0.0))
            dots = fma(load(g, query * width + i), load(at(mixed, source), i), dots)
        offsets[query] = -log_sums[first + real // sharing, head * sharing + real % sharing] if query == real else 0.0
        baselines[query] = total(dots)
    weave(q, width, rows, width, woven_q)
    weave(g, width, rows, width, woven_g)

    for tile in range(len(tiles)):
        page, column = tiles[tile, 2], tiles[tile, 3]
        keys, values = to_score(pages, head, page), to_score(swapped_pages, head, page)
        multiply((scores, PAGE), (q, width, 1), keys, (rows, width, PAGE), add=False)
        multiply((odds_slopes, PAGE), (g, width, 1), values, (rows, width, PAGE), add=False)
        if column + PAGE > sight[first, 0]:  # else it is all prompt
            for query in range(count):
                hide(at(scores, query * PAGE), column, PAGE, at(sight, 4 * (first + query // sharing)))
        for query in range(0, rows, 2):
            for i in range(0, PAGE, LANES):
                here, below = query * PAGE + i, (query + 1) * PAGE + i
                p0 = exp(fma(load(scores, here), splat(scale), splat(offsets[query])))
                p1 = exp(fma(load(scores, below), splat(scale), splat(offsets[query + 1])))
                d0 = p0 * (load(odds_slopes, here) - splat(baselines[query])) * splat(scale)
                d1 = p1 * (load(odds_slopes, below) - splat(baselines[query + 1])) * splat(scale)
                store(score_slopes, here, d0)
                store(score_slopes, below, d1)
                store_rows(at(woven_odds, query * PAGE), i, PAGE, p0, p1)
                store_rows(at(woven_score_slopes, query * PAGE), i, PAGE, d0, d1)
        keys = to_mix(swapped_pages, head, page)
        multiply((sums, width), (score_slopes, PAGE, 1), keys, (rows, PAGE, width), add=True)
        # A woven matrix, read with its strides exchanged, is its own transpose.
        stride, shape = 2 * heads * width, (PAGE, rows, width)
        key_slopes = at(kv_slope, page * PAGE * stride + head * width)
        multiply((key_slopes, stride), (woven_score_slopes, depth(q), PAGE), woven_q, shape, add=True)
        multiply((at(key_slopes, heads * width), stride), (woven_odds, depth(q), PAGE), woven_g, shape, add=True)

    for query in range(count):
        target = at(query_slope, query_offset(query, first, head, heads, sharing, width))
        for i in range(0, width, LANES):
            store(target, i, load(sums, query * width + i))
