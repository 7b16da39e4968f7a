"""Inside a page of keys and values.

A page holds two woven matrices for each head: one is (head_width, PAGE), to score queries against, and the other is
(PAGE, head_width), to mix by those scores. An array of pages is (page, head, 2, PAGE * head_width).
"""

from typing import Any

import numpy as np
from numba import prange

from cgttrl_torch.fast.cpu.pages import PAGE
from cgttrl_torch.fast.cpu.products import depth, weave, weave_transposed
from cgttrl_torch.fast.cpu.simd import at, inline, kernel


@inline
def to_score(pages: np.ndarray, head: int, page: int) -> Any:
    return at(pages, (page * pages.shape[1] + head) * 2 * pages.shape[3])


@inline
def to_mix(pages: np.ndarray, head: int, page: int) -> Any:
    return at(to_score(pages, head, page), pages.shape[3])


@kernel
def fill_pages(kv: np.ndarray, pages: np.ndarray, swapped: bool) -> None:
    """Whole pages at once. Keys go where they score and values where they mix, or `swapped`."""
    heads, width, stride = pages.shape[1], pages.shape[3] // PAGE, kv.shape[1]
    for task in prange(len(pages) * heads):
        page, head = divmod(np.int64(task), heads)
        keys = at(kv, page * PAGE * stride + head * width)
        scoring, mixing = (at(keys, heads * width), keys) if swapped else (keys, at(keys, heads * width))
        weave_transposed(scoring, stride, PAGE, width, to_score(pages, head, page))
        weave(mixing, stride, PAGE, width, to_mix(pages, head, page))


@kernel
def write_slots(kv: np.ndarray, slots: np.ndarray, pages: np.ndarray) -> None:
    """Each token's keys and values, into its own slot."""
    heads, width = pages.shape[1], pages.shape[3] // PAGE
    for task in prange(heads * len(kv)):
        head, token = divmod(np.int64(task), len(kv))
        page, slot = divmod(slots[token], PAGE)
        key = at(kv, token * kv.shape[1] + head * width)
        _weave_in(key, to_score(pages, head, page), at(key, heads * width), to_mix(pages, head, page), slot, width)


@inline
def _weave_in(key: Any, keys: Any, value: Any, values: Any, slot: int, width: int) -> None:
    pair = depth(key)
    for i in range(0, width, pair):
        for j in range(pair):
            keys[i * PAGE + slot * pair + j] = key[i + j]
            values[(slot - slot % pair) * width + (i + j) * pair + slot % pair] = value[i + j]


@inline
def hide(scores: Any, column: int, count: int, sight: Any) -> None:
    """Among `count` scores that start at `column`, blank those that a token with this row of `sight` does not see."""
    for i in range(max(sight[0] - column, 0), min(sight[1] - column, count)):
        scores[i] = -np.inf
    for i in range(max(sight[2] - column, 0), count):
        scores[i] = -np.inf


@inline
def query_offset(query: int, first_token: int, head: int, heads: int, sharing: int, width: int) -> int:
    """Where a block's query lies in (tokens, heads * sharing * width). `sharing` query heads read each kv head."""
    token, member = divmod(query, sharing)
    return (((first_token + token) * heads + head) * sharing + member) * width
