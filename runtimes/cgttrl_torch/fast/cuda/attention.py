"""A decoding step's attention over the static cache, in two launches: each reading of a page, and then their mix."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from cgttrl_torch.fast.attention import Attend
from cgttrl_torch.fast.static_cache import UNSEEN, StaticCache, Tables

_UNSEEN = tl.constexpr(UNSEEN)
_LEAST_ROWS = 16  # of a product
_MIXED_AT_ONCE = 16


class KernelCache(StaticCache):
    def attention(self, tables: Tables) -> Attend:
        model, (seats, visits) = self._model, tables.visits.shape
        sharing = model.heads // model.kv_heads

        def attend(layer: int, queries: Tensor, kv: Tensor) -> Tensor:
            prompts, own = self._prompts.layers[layer], self._own.layers[layer]
            parts = queries.new_empty(seats, model.heads, visits, model.head_width, dtype=torch.float32)
            log_sums, mixed = parts.new_empty(parts.shape[:3]), torch.empty_like(queries)
            _read[seats, model.kv_heads, visits](
                *(queries, kv, prompts, own, parts, log_sums),
                *(tables.visits, tables.prompt_filled, tables.own_filled, tables.newest),
                *(prompts.shape[1], own.shape[1], tables.prompt_readers.shape[1]),
                SHARING=sharing,
                ROWS=max(triton.next_power_of_2(sharing), _LEAST_ROWS),
                PAGE=own.shape[3],
                WIDTH=model.head_width,
            )
            _mix[(seats * model.heads,)](parts, log_sums, mixed, visits, WIDTH=model.head_width, BLOCK=_MIXED_AT_ONCE)
            return mixed

        return attend


@triton.jit(do_not_specialize=["prompt_room", "own_room", "readers"])
def _read(
    queries: tl.tensor,
    kv: tl.tensor,
    prompts: tl.tensor,
    own: tl.tensor,
    parts: tl.tensor,
    log_sums: tl.tensor,
    readings: tl.tensor,
    prompt_filled: tl.tensor,
    own_filled: tl.tensor,
    newest: tl.tensor,
    prompt_room: tl.int32,
    own_room: tl.int32,
    readers: tl.int32,
    SHARING: tl.constexpr,
    ROWS: tl.constexpr,
    PAGE: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """One seat's attention within one page, for the heads that share its keys. It first writes any new token there."""
    seat, kv_head, visit = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    seats, kv_heads, visits = tl.num_programs(0), tl.num_programs(1), tl.num_programs(2)
    rows, slots, columns = tl.arange(0, ROWS), tl.arange(0, PAGE), tl.arange(0, WIDTH)
    heads, is_head = (seat * kv_heads + kv_head) * SHARING + rows, rows < SHARING

    reading = tl.load(readings + seat * visits + visit)
    if reading < prompt_room * readers:
        page = reading // readers
        filled = tl.load(prompt_filled + page)
        keys = prompts + (page * kv_heads + kv_head) * PAGE * WIDTH
        values = prompts + ((prompt_room + page) * kv_heads + kv_head) * PAGE * WIDTH
    else:
        page = reading - prompt_room * readers
        filled = tl.load(own_filled + page)
        keys = own + (page * kv_heads + kv_head) * PAGE * WIDTH
        values = own + ((own_room + page) * kv_heads + kv_head) * PAGE * WIDTH
        if page == tl.load(newest + seat):
            source = kv + (2 * seat * kv_heads + kv_head) * WIDTH + columns
            target = tl.load(newest + seats + seat) * WIDTH + columns
            tl.store(keys + target, tl.load(source))
            tl.store(values + target, tl.load(source + kv_heads * WIDTH))
    tl.debug_barrier()

    log_sum = tl.full([ROWS], _UNSEEN, tl.float32)
    if filled > 0:
        places, seen = slots[:, None] * WIDTH + columns, slots < filled
        asked = tl.load(queries + heads[:, None] * WIDTH + columns, is_head[:, None], 0.0)
        key_rows, value_rows = tl.load(keys + places, seen[:, None], 0.0), tl.load(values + places, seen[:, None], 0.0)
        scores = tl.where(seen, tl.dot(asked, tl.trans(key_rows), input_precision="ieee") * WIDTH**-0.5, _UNSEEN)
        top = tl.max(scores, 1)
        odds = tl.exp(scores - top[:, None])
        total = tl.sum(odds, 1)
        part = tl.dot(odds.to(value_rows.dtype), value_rows, input_precision="ieee") / total[:, None]
        tl.store(parts + (heads[:, None] * visits + visit) * WIDTH + columns, part, is_head[:, None])
        log_sum = top + tl.log(total)
    tl.store(log_sums + heads * visits + visit, log_sum, is_head)


@triton.jit(do_not_specialize=["visits"])
def _mix(
    parts: tl.tensor, log_sums: tl.tensor, mixed: tl.tensor, visits: tl.int32, WIDTH: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    """One head's pages, by their shares of its softmax. The part of an empty page was never written."""
    head, columns = tl.program_id(0), tl.arange(0, WIDTH)
    top, total, sums = tl.full([], _UNSEEN, tl.float32), tl.zeros([], tl.float32), tl.zeros([WIDTH], tl.float32)
    first = 0
    while first < visits:
        block = first + tl.arange(0, BLOCK)
        log_sum = tl.load(log_sums + head * visits + block, block < visits, _UNSEEN)
        part = tl.load(parts + (head * visits + block)[:, None] * WIDTH + columns, (log_sum != _UNSEEN)[:, None], 0.0)
        higher = tl.maximum(top, tl.max(log_sum, 0))
        shares, fading = tl.exp(log_sum - higher), tl.exp(top - higher)
        sums = sums * fading + tl.sum(part * shares[:, None], 0)
        top, total = higher, total * fading + tl.sum(shares, 0)
        first += BLOCK
    tl.store(mixed + head * WIDTH + columns, sums / total)
