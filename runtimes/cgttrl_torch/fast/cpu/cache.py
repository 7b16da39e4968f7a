"""The sampler's keys and values. Pages are handed out as completions grow, and taken back as they end."""

import heapq
from collections.abc import Sequence
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from cgttrl.engine.architecture import Architecture
from cgttrl.engine.sampling import CacheSize, Row
from cgttrl_torch.fast.attention import Attend
from cgttrl_torch.fast.cpu.arrays import mapped_zeros, raw
from cgttrl_torch.fast.cpu.attention import Attention
from cgttrl_torch.fast.cpu.pages import PAGE, Block, Plan, Run, block_tokens, make_plan, pages_for, plan_sequences
from cgttrl_torch.fast.cpu.tiles import write_slots


class PagedCache:
    def __init__(self, model: Architecture, dtype: torch.dtype, size: CacheSize) -> None:
        self._model, self._dtype = model, dtype
        count = size.places * (pages_for(size.prompt_tokens) + size.samples * pages_for(size.new_tokens))
        self._pages = self._empty_pages(count)  # for the worst case; the lowest pages are used first
        self._free = list(range(count))
        self._prompts: dict[int, tuple[list[int], int]] = {}  # by place: pages, length
        self._completions: dict[tuple[int, int], list[int]] = {}  # by place and sample: pages

    def prefill(self, place: int, length: int) -> Attend:
        self._give_back(self._prompts.pop(place, ([], 0))[0])
        pages = [self._take_page() for _ in range(pages_for(length))]
        self._prompts[place] = pages, length
        slots = [pages[slot // PAGE] * PAGE + slot % PAGE for slot in range(length)]
        return self._attend(slots, plan_sequences(pages, 0, [length], block_tokens(self._model)))

    def decode(self, rows: Sequence[Row]) -> Attend:
        for ended in self._completions.keys() - {(row.place, row.sample) for row in rows if row.length}:
            self._give_back(self._completions.pop(ended))
        for place in self._prompts.keys() - {row.place for row in rows}:
            self._give_back(self._prompts.pop(place)[0])
        slots, blocks, most = [], [], block_tokens(self._model)
        for place, group in groupby(rows, key=lambda row: row.place):
            runs = []
            for _, sample, length in group:
                pages = self._completions.setdefault((place, sample), [])
                if length == len(pages) * PAGE:
                    pages.append(self._take_page())
                slots.append(pages[length // PAGE] * PAGE + length % PAGE)
                runs.append(Run(pages, 0, length, 1))
            blocks += [Block(*self._prompts[place], runs[start : start + most]) for start in range(0, len(runs), most)]
        return self._attend(slots, make_plan(blocks))

    def _empty_pages(self, count: int) -> np.ndarray:
        model = self._model
        return raw(mapped_zeros(model.layers, count, model.kv_heads, 2, PAGE * model.head_width, dtype=self._dtype))

    def _take_page(self) -> int:
        if not self._free:  # more orders have joined the one that the cache was sized for
            full, count = self._pages, self._pages.shape[1]
            self._pages, self._free = self._empty_pages(2 * count), list(range(count, 2 * count))
            self._pages[:, :count] = full
        return heapq.heappop(self._free)

    def _give_back(self, pages: Sequence[int]) -> None:
        for page in pages:
            self._pages[:, page] = 0  # a hidden NaN would still spread to the page's next owner
            heapq.heappush(self._free, page)

    def _attend(self, slots: Sequence[int], plan: Plan) -> Attend:
        attention, slot_array = Attention(self._model, self._dtype, plan), np.array(slots)

        def attend(layer: int, queries: Tensor, kv: Tensor) -> Tensor:
            write_slots(raw(kv), slot_array, self._pages[layer])
            return attention.forward(queries, self._pages[layer])[0]

        return attend
