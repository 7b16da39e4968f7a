"""The operations of a decoder, in plain torch for any device. `cpu` overrides them with compiled kernels.

Shapes: n tokens; `queries` is (n, heads * head_width); `kv` is (n, 2 * kv_heads * head_width), keys first.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from cgttrl.engine.architecture import Architecture
from cgttrl.engine.sampling import CacheSize, Row
from cgttrl_torch import logits
from cgttrl_torch.fast.attention import Attend, packed_attention
from cgttrl_torch.fast.static_cache import StaticCache
from cgttrl_torch.hardware import dtype_name, working_memory

Tape = Callable[[], AbstractContextManager[None]]  # entered around a forward pass and its backward; these nest
LowRank = tuple[Tensor, Tensor]  # (n, rank) and (rank, outputs), whose product is added


class Thrift(Enum):
    """What a backward pass computes again, in place of keeping it."""

    NONE = auto()
    WIDEST = auto()  # each layer's widest product
    LAYERS = auto()  # all but each layer's input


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
        """Attend from one new token of each row. The rows of a group are adjacent, and may hold guesses."""


class Backend:
    choose_tokens = staticmethod(logits.choose_tokens)
    score_tokens = staticmethod(logits.score_tokens)
    quantised = False
    cheap_rows = 0

    def __init__(self, architecture: Architecture, device: torch.device, dtype: torch.dtype) -> None:
        self.architecture = architecture
        self.device = device
        self.dtype = dtype  # of activations; the residual stream is always float32
        self.description = f"{device}, {dtype_name(dtype)}"
        small = device.type == "cpu"
        self.rows_at_once = 64 if small else 256
        self.tokens_at_once = 384 if small else 2048  # of completions, in one forward and backward pass
        self.logits_at_once = 2**22 if small else 2**27
        self.memory_bytes = working_memory(device, architecture.parameters * dtype.itemsize)

    def in_floating_point(self) -> "Backend":
        """For weights with small changes, which whole numbers would round away."""
        return self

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
        return packed_attention(self.architecture, self.device, self.dtype, prefix, lengths)

    def repeats_layers(self, tokens: int, thrift: Thrift) -> bool:
        """Whether what a backward pass keeps of this many tokens would not fit."""
        model = self.architecture
        values = 2 * model.width + 7 * model.heads * model.head_width + 2 * model.mlp_width * (thrift == Thrift.NONE)
        return tokens * model.layers * (8 * model.width + values * self.dtype.itemsize) > self.memory_bytes

    def tape(self) -> Tape:
        return nullcontext

    def cache(self, size: CacheSize) -> Cache | StaticCache:
        return StaticCache(self.architecture, self.device, self.dtype)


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
