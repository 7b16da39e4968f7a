"""The sampler's keys and values in torch's operations, laid out so that a decoding step has fixed shapes.

Attention brings the queries to the pages, not the pages to the queries. Each page is read once, where it lies, by
all the rows that see it, and a row's pages are then mixed by their shares of its softmax. So a step is a few batched
products, however the rows differ in length, and all that changes between steps is the contents of some small tables.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cgttrl.engine.architecture import Architecture
from cgttrl.engine.sampling import Row
from cgttrl_torch.fast.attention import Attend, packed_attention

PAGE = 128  # tokens
UNSEEN = -1e30  # finite, so that an empty page gives no NaN


def rounded_up(count: int) -> int:
    """To one of four sizes in each doubling."""
    step = 1 << max(count.bit_length() - 3, 0)
    return -(-count // step) * step


class _Shelf[Owner]:
    """Pages side by side, since a step reads them all. Page 0 is nobody's."""

    def __init__(self, model: Architecture, device: torch.device, dtype: torch.dtype) -> None:
        shape = 2, 1, model.kv_heads, PAGE, model.head_width
        self.layers = [torch.zeros(shape, dtype=dtype, device=device) for _ in range(model.layers)]
        self.pages: dict[Owner, list[int]] = {}
        self.moves = 0  # how often `layers` have changed their addresses
        self._gaps: list[int] = []  # pages that were given up
        self.used = 1

    @property
    def room(self) -> int:
        return self.layers[0].shape[1]

    def keep_only(self, owners: Collection[Owner]) -> None:
        freed = [page for owner in self.pages.keys() - owners for page in self.pages.pop(owner)]
        self._gaps += freed
        self.used -= len(freed)

    def provide(self, lengths: Mapping[Owner, int]) -> None:
        """Give each owner the pages for this many tokens. No other page changes its number."""
        given = []
        for owner, length in lengths.items():
            pages = self.pages.setdefault(owner, [])
            while len(pages) * PAGE < length:
                given.append(self._gaps.pop() if self._gaps else self.used)
                pages.append(given[-1])
                self.used += 1
        if self.used > self.room:
            self.fit()
        if given:
            cleared = torch.tensor(given, device=self.layers[0].device)
            for layer in self.layers:
                layer.index_fill_(1, cleared, 0)  # a hidden NaN of the last owner's would still spread

    def fit(self) -> None:
        """A layer at a time, so that the cache is never held twice."""
        if extra := 1 + rounded_up(self.used - 1) - self.room:
            self._close_gaps()
            self.moves += 1
            for index, layer in enumerate(self.layers):
                self.layers[index] = F.pad(layer, (0, 0, 0, 0, 0, 0, 0, extra))  # a negative amount trims

    def _close_gaps(self) -> None:
        """The last pages move into them."""
        gaps, self._gaps = [page for page in self._gaps if page < self.used], []
        if not gaps:
            return
        sources: list[int] = []
        for pages in self.pages.values():
            for index, page in enumerate(pages):
                if page >= self.used:
                    pages[index] = gaps[len(sources)]
                    sources.append(page)
        source, target = torch.tensor([sources, gaps], device=self.layers[0].device)
        for layer in self.layers:
            layer[:, target] = layer[:, source]


class Tables(NamedTuple):
    """One step's bookkeeping. A row is known by its seat, and seats may be empty."""

    prompt_readers: Tensor  # (prompt pages, readers): seats
    prompt_filled: Tensor  # (prompt pages,): tokens
    own_readers: Tensor  # (own pages, 1)
    own_filled: Tensor
    visits: Tensor  # (seats, most pages): each of a row's readings, counted through both tables of readers
    newest: Tensor  # (2, seats): the page and the slot for the token being read


class Extent(NamedTuple):
    """The sizes of the tables that do not follow from the shelves."""

    readers: int
    visits: int


class StaticCache:
    def __init__(self, model: Architecture, device: torch.device, dtype: torch.dtype) -> None:
        self._model, self._device, self._dtype = model, device, dtype
        self._prompts = _Shelf[int](model, device, dtype)  # by place
        self._own = _Shelf[tuple[int, int]](model, device, dtype)  # by place and sample
        self._prompt_lengths: dict[int, int] = {}

    @property
    def moves(self) -> int:
        return self._prompts.moves + self._own.moves

    def keep_places(self, places: Collection[int]) -> None:
        """Before a prefill, whose prompts may need the memory of the groups that have ended."""
        self._prompts.keep_only(places)
        self._own.keep_only([owner for owner in self._own.pages if owner[0] in places])
        if 2 * self._own.used < self._own.room:
            self._own.fit()

    def prefill(self, place: int, length: int) -> Attend:
        self._prompts.provide({place: length})
        self._prompt_lengths[place] = length
        causal = packed_attention(self._model, self._device, self._dtype, 0, [length])
        pages, tokens = torch.tensor(self._prompts.pages[place], dtype=torch.long), torch.arange(length)
        slots = torch.stack([pages[tokens // PAGE], tokens % PAGE]).to(self._device).unbind()

        def attend(layer: int, queries: Tensor, kv: Tensor) -> Tensor:
            self._write(self._prompts.layers[layer], slots, kv)
            return causal(queries, kv)

        return attend

    def advance(self, rows: Sequence[Row]) -> Extent:
        """Keep just these rows, with room for one more token each. Returns the least that their tables need."""
        self._prompts.keep_only({row.place for row in rows})
        self._own.keep_only({(row.place, row.sample) for row in rows if row.length})
        self._own.provide({(row.place, row.sample): row.length + 1 for row in rows})
        return Extent(
            readers=max(len(list(group)) for _, group in groupby(rows, key=lambda row: row.place)),
            visits=max(len(self._prompts.pages[row.place]) + row.length // PAGE + 1 for row in rows),
        )

    def fit(self) -> None:
        self._prompts.fit()
        self._own.fit()

    def tables(self, rows: Mapping[int, Row], seats: int, extent: Extent) -> Tables:
        """On the host. `rows` are by seat. Zeros do for what is unused: they point at nobody's pages."""
        prompts, own = self._prompts, self._own
        shapes = (
            (prompts.room, extent.readers),
            prompts.room,
            (own.room, 1),
            own.room,
            (seats, extent.visits),
            (2, seats),
        )
        tables = [np.zeros(shape, np.int64) for shape in shapes]
        prompt_readers, prompt_filled, own_readers, own_filled, visits, newest = tables
        for place, group in groupby(rows, key=lambda seat: rows[seat].place):
            seated = list(group)
            length, shared = rows[seated[0]].length, np.array(prompts.pages[place], np.int64)
            pages = np.array([own.pages[place, rows[seat].sample] for seat in seated])  # (rows, pages)
            prompt_readers[shared, : len(seated)] = seated
            prompt_filled[shared] = self._prompt_lengths[place] - PAGE * np.arange(len(shared))
            own_readers[pages, 0] = np.array(seated)[:, None]
            own_filled[pages] = length + 1 - PAGE * np.arange(pages.shape[1])
            readings = [shared * extent.readers + np.arange(len(seated))[:, None], prompt_readers.size + pages]
            visits[seated, : len(shared) + pages.shape[1]] = np.hstack(readings)
            newest[0, seated], newest[1, seated] = pages[:, -1], length % PAGE
        return Tables(*map(torch.from_numpy, tables))

    def attention(self, tables: Tables) -> Attend:
        """From one new token in each seat. Nothing here waits for the device, or depends on what the tables hold."""
        slots = torch.arange(PAGE, device=self._device)
        shelves = [
            (self._prompts.layers, tables.prompt_readers, slots >= tables.prompt_filled[:, None, None, None]),
            (self._own.layers, tables.own_readers, slots >= tables.own_filled[:, None, None, None]),
        ]

        def attend(layer: int, queries: Tensor, kv: Tensor) -> Tensor:
            self._write(self._own.layers[layer], tables.newest.unbind(), kv)
            queries = queries.unflatten(1, (self._model.kv_heads, -1, self._model.head_width))
            readings = [_read(layers[layer], queries[readers], unseen) for layers, readers, unseen in shelves]
            mixed, log_sums = (torch.cat(parts)[tables.visits] for parts in zip(*readings, strict=True))
            return (mixed * log_sums.softmax(1)).sum(1).to(self._dtype).flatten(1)

        return attend

    def _write(self, pages: Tensor, slots: Sequence[Tensor], kv: Tensor) -> None:
        pages[:, slots[0], :, slots[1]] = kv.unflatten(1, (2, self._model.kv_heads, -1))


def _read(pages: Tensor, queries: Tensor, unseen: Tensor) -> tuple[Tensor, Tensor]:
    """Attention within each page, and the log of its softmax's denominator, with a row for each page and reader."""
    count, readers, kv_heads, sharing, width = queries.shape
    keys, values = pages.flatten(1, 2)
    scores = _product_in_float32(queries.transpose(1, 2).reshape(len(keys), -1, width), keys.mT)
    scores = scores.view(count, kv_heads, -1, PAGE).mul_(width**-0.5).masked_fill_(unseen, UNSEEN)
    odds = scores.softmax(-1)
    log_sums = scores.amax(-1) - odds.amax(-1).log()
    mixed = odds.flatten(0, 1).to(values.dtype) @ values

    def by_reader(x: Tensor) -> Tensor:
        return x.view(count, kv_heads, readers, sharing, -1).transpose(1, 2).flatten(0, 1)

    return by_reader(mixed), by_reader(log_sums)


def _product_in_float32(left: Tensor, right: Tensor) -> Tensor:
    """Scores can be large, and in bfloat16 would lose the differences that the softmax depends on."""
    if left.is_cuda and left.dtype != torch.float32:
        return torch.bmm(left, right, out_dtype=torch.float32)
    return left.float() @ right.float()
