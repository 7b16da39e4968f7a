"""The operations of a decoder, in plain torch for any device. `cpu` overrides them with compiled kernels.

Shapes: n tokens; `queries` is (n, heads * head_width); `kv` is (n, 2 * kv_heads * head_width), keys first.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from cgttrl.engine.architecture import Architecture
from cgttrl.engine.sampling import CacheSize, Row
from cgttrl_torch import logits
from cgttrl_torch.hardware import dtype_name, total_memory

Attend = Callable[[int, Tensor, Tensor], Tensor]  # layer, queries, kv -> (n, heads * head_width)
Tape = Callable[[], AbstractContextManager[None]]  # entered around a forward pass and its backward; these nest
LowRank = tuple[Tensor, Tensor]  # (n, rank) and (rank, outputs), whose product is added


class Matrix(Protocol):
    """A frozen weight, (outputs, inputs), held in whatever form multiplies fastest."""

    def apply(self, x: Tensor, low_rank: LowRank | None, base: Tensor | None, dtype: torch.dtype) -> Tensor:
        """`x @ weight.T`, plus the low-rank term, plus `base`: a bias (1, outputs) or a residual, in float32."""

    @property
    def transposed(self) -> "Matrix": ...


class Cache(Protocol):
    """Keys and values for several groups, with one copy of each group's prompt."""

    def prefill(self, place: int, length: int) -> Attend:
        """Give the place to a new group, and attend causally over its prompt."""

    def decode(self, rows: Sequence[Row]) -> Attend:
        """Attend from one new token of each row. The rows of a group are adjacent, and equally long."""


class Backend:
    choose_tokens = staticmethod(logits.choose_tokens)
    score_tokens = staticmethod(logits.score_tokens)

    def __init__(self, architecture: Architecture, device: torch.device, dtype: torch.dtype) -> None:
        self.architecture = architecture
        self.device = device
        self.dtype = dtype  # of activations; the residual stream is always float32
        self.description = f"{device}, {dtype_name(dtype)}"
        small = device.type == "cpu"
        self.rows_at_once = 64 if small else 1024
        self.tokens_at_once = 384 if small else 2048  # of completions, in one forward and backward pass
        self.memory_bytes = total_memory(device) // 4  # for the sampler's cache, or for the learner's activations
        if small:  # a laptop has other things to hold
            self.memory_bytes = min(self.memory_bytes, int(3.6e9))

    def begin_work(self) -> None:
        """Called on the thread that is about to compute."""

    def matrix(self, read: Callable[[], list[Tensor]]) -> Matrix:
        """One matrix from several with the same inputs, which `read` maps from the disk."""
        return TorchMatrix(torch.cat(read()).to(self.device, self.dtype))

    @staticmethod
    def project(x: Tensor, factor: Tensor) -> Tensor:
        """Down to an adapter's rank: (n, rank)."""
        return x @ factor.T

    @staticmethod
    def correlate(narrow: Tensor, x: Tensor) -> Tensor:
        """The gradient of an adapter's factor: (rank, width)."""
        return narrow.T @ x

    def normalize(self, hidden: Tensor) -> Tensor:
        """RMS norm without its gain, which the next linear layer applies."""
        return F.rms_norm(hidden, hidden.shape[-1:], eps=self.architecture.norm_eps).to(self.dtype)

    def rotate(self, qkv: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
        """Split into queries and kv, with rotary positions. `cos` and `sin` are (n, head_width).

        The first half of `sin` is negated, so each value's partner is simply half a head away.
        """
        model = self.architecture
        turned, values = qkv.unflatten(1, (-1, model.head_width)).split(model.heads + model.kv_heads, dim=1)
        partners = turned.roll(model.head_width // 2, dims=-1)
        turned = (turned * cos[:, None] + partners * sin[:, None]).to(self.dtype)
        return turned[:, : model.heads].flatten(1), torch.cat([turned[:, model.heads :], values], dim=1).flatten(1)

    def gate(self, gate_and_up: Tensor) -> Tensor:
        gate, up = gate_and_up.chunk(2, dim=-1)
        return F.silu(gate) * up

    def packed_attention(self, prefix: int, lengths: Sequence[int]) -> Callable[[Tensor, Tensor], Tensor]:
        """Differentiable attention for sequences laid end to end. Each sees itself and the first `prefix` of `kv`."""
        owner = torch.arange(len(lengths)).repeat_interleave(torch.tensor(lengths)).to(self.device)
        mask = None
        if prefix or len(lengths) > 1:
            mask = self.additive_mask(F.pad((owner[:, None] == owner).tril(), (prefix, 0), value=True))
        model = self.architecture

        def attend(queries: Tensor, kv: Tensor) -> Tensor:
            queries, kv = (x.unflatten(1, (-1, model.head_width)).transpose(0, 1)[None] for x in (queries, kv))
            # CUDA's memory-efficient kernel takes a mask, but not grouped heads.
            keys, values = kv.repeat_interleave(model.heads // model.kv_heads, dim=1).chunk(2, dim=1)
            mixed = F.scaled_dot_product_attention(queries, keys, values, mask, is_causal=mask is None)
            return mixed[0].transpose(0, 1).flatten(1)

        return attend

    def additive_mask(self, visible: Tensor) -> Tensor:
        return torch.zeros_like(visible, dtype=self.dtype).masked_fill_(~visible, -torch.inf)

    def tape(self) -> Tape:
        return nullcontext

    def cache(self, size: CacheSize) -> Cache:
        return TorchCache(self, size)


@dataclass(frozen=True)
class TorchMatrix:
    weight: Tensor

    def apply(self, x: Tensor, low_rank: LowRank | None, base: Tensor | None, dtype: torch.dtype) -> Tensor:
        product = F.linear(x, self.weight)
        if low_rank:
            product.addmm_(low_rank[0], low_rank[1])
        return (product if base is None else base + product).to(dtype)

    @property
    def transposed(self) -> "TorchMatrix":
        return TorchMatrix(self.weight.T)


class TorchCache:
    """A place holds its prompt, then each step's tokens side by side, so one masked attention call serves all."""

    def __init__(self, backend: Backend, size: CacheSize) -> None:
        self._backend, self._size = backend, size
        model = backend.architecture
        slots = size.prompt_tokens + size.samples * size.new_tokens
        shape = (model.layers, size.places, slots, 2 * model.kv_heads, model.head_width)
        self._kv = torch.empty(shape, dtype=backend.dtype, device=backend.device)
        self._cleared = 0  # slots are zeroed as they come into view: a masked NaN would still spread
        self._prompt_lengths = [0] * size.places

    def _clear_up_to(self, slot: int) -> None:
        self._kv[:, :, self._cleared : slot] = 0
        self._cleared = max(slot, self._cleared)

    def prefill(self, place: int, length: int) -> Attend:
        self._prompt_lengths[place] = length
        self._clear_up_to(length)
        causal = self._backend.packed_attention(0, [length])

        def attend(layer: int, queries: Tensor, kv: Tensor) -> Tensor:
            self._kv[layer, place, :length].flatten(1).copy_(kv)
            return causal(queries, kv)

        return attend

    def decode(self, rows: Sequence[Row]) -> Attend:
        model, size, device = self._backend.architecture, self._size, self._backend.device
        sharing = model.heads // model.kv_heads
        used = max(self._prompt_lengths[row.place] + (row.length + 1) * size.samples for row in rows)
        self._clear_up_to(used)
        place, sample, length = torch.tensor(rows, device=device).T
        prompt_lengths = torch.tensor(self._prompt_lengths, device=device)
        slot = prompt_lengths[place] + length * size.samples + sample

        newest = torch.zeros(size.places, size.samples, 1, dtype=torch.long, device=device)
        newest[place, sample, 0] = slot
        slots = torch.arange(used, device=device)
        own = (slots <= newest) & ((newest - slots) % size.samples == 0)
        visible = own | (slots < prompt_lengths[:, None, None])  # (places, samples, slots)
        mask = self._backend.additive_mask(visible.repeat_interleave(sharing, dim=1))[:, None]

        def attend(layer: int, queries: Tensor, kv: Tensor) -> Tensor:
            self._kv[layer, place, slot] = kv.unflatten(1, (-1, model.head_width))
            keys, values = self._kv[layer, :, :used].transpose(1, 2).chunk(2, dim=1)
            grid = queries.new_zeros(size.places, model.kv_heads, size.samples, sharing, model.head_width)
            grid[place, :, sample] = queries.unflatten(1, (model.kv_heads, sharing, -1))
            mixed = F.scaled_dot_product_attention(grid.flatten(2, 3), keys, values, mask)
            return mixed.unflatten(2, (size.samples, sharing))[place, :, sample].flatten(1)

        return attend
