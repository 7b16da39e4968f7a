"""Where a forward pass leaves what its backward pass needs.

Left on the heap, these long-lived tensors pin the gaps between short-lived ones, which doubles the peak memory.
Copied out to a stack of their own, they take just their size, and the heap stays small enough to stay in cache.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from cgttrl_torch.fast.cpu.arrays import mapped_zeros

_BLOCK_BYTES = 2**28
_CACHE_LINE = 64


class StackTape:
    def __init__(self) -> None:
        self._blocks: list[Tensor] = []
        self._block = self._used = 0  # the top of the stack
        self._recent: deque[tuple[Tensor, Tensor]] = deque(maxlen=3)

    @contextmanager
    def __call__(self) -> Iterator[None]:
        """Record forward passes. Their backward passes must be over by the end, when the room is freed for the next."""
        top = self._block, self._used
        try:
            with torch.autograd.graph.saved_tensors_hooks(self._keep, lambda copy: copy):
                yield
        finally:
            self._block, self._used = top
            self._recent.clear()

    def _keep(self, tensor: Tensor) -> Tensor:
        for original, copy in self._recent:  # one step's output is often the next one's input, and both keep it
            if original.is_set_to(tensor):
                return copy
        if tensor.nbytes > _BLOCK_BYTES:
            return tensor.detach()
        if self._used + tensor.nbytes > _BLOCK_BYTES:
            self._block, self._used = self._block + 1, 0
        if self._block == len(self._blocks):
            self._blocks.append(mapped_zeros(_BLOCK_BYTES, dtype=torch.uint8))
        room = self._blocks[self._block][self._used : self._used + tensor.nbytes]
        self._used += -(-tensor.nbytes // _CACHE_LINE) * _CACHE_LINE
        copy = room.view(tensor.dtype).view(tensor.shape).copy_(tensor.detach())
        self._recent.append((tensor.detach(), copy))
        return copy
