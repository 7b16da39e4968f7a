"""Frozen linear layers that share an input, fused into one matrix with their adapters."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

from cgttrl.adapter import tensor_names
from cgttrl.engine.weights import Weights
from cgttrl_torch.fast.backend import Backend

Prepare = Callable[[Tensor], Tensor]

ALL_ROWS = slice(None)


@dataclass(frozen=True)
class Lora:
    """The parts' adapters as one: `x @ down.T @ up`, with `up` block-diagonal."""

    down: Tensor  # (parts * rank, inputs), with the scale
    up: Tensor  # (parts * rank, outputs)
    scale: float
    gradients: list[tuple[Tensor, Tensor]]  # of each part's A and B


class Linear:
    def __init__(self, backend: Backend, weights: Weights, inputs: int, parts: Mapping[str, int]) -> None:
        """`parts` gives each layer's outputs by name."""
        self.shapes = {name: (outputs, inputs) for name, outputs in parts.items()}
        for name, shape in self.shapes.items():
            weights.require(f"{name}.weight", *shape)
        self.matrix = backend.matrix(lambda: [weights.read(f"{name}.weight") for name in parts])
        self._backend, self._dtype = backend, backend.dtype
        biases = [weights.read(f"{name}.bias") for name in parts if f"{name}.bias" in weights]
        self._bias = torch.cat(biases)[None].to(backend.device, torch.float32) if biases else None
        self.shares: Sequence[tuple[Lora | None, slice]] = [(None, ALL_ROWS)]  # the adapter of each run of rows

    def __call__(self, source: Tensor, prepare: Prepare = lambda x: x, residual: Tensor | None = None) -> Tensor:
        """Apply to `prepare(source)`. The backward pass repeats `prepare`, and so keeps nothing of it.

        With a `residual`, the sum is in float32.
        """
        if torch.is_grad_enabled():
            return _Differentiable.apply(self, prepare, source, residual)
        return self.forward(prepare(source), residual)[0]

    def forward(self, x: Tensor, residual: Tensor | None) -> tuple[Tensor, Tensor | None]:
        base, dtype = self._bias, self._dtype
        if residual is not None:
            base, dtype = residual if base is None else residual + base, torch.float32
        if len(self.shares) > 1:
            return self.matrix.apply(x, None, self._with_each_share(x, base), dtype), None
        [(lora, _)] = self.shares
        if lora is None:
            return self.matrix.apply(x, None, base, dtype), None
        narrow = self._backend.project(x, lora.down)
        return self.matrix.apply(x, (narrow, lora.up), base, dtype), narrow

    def _with_each_share(self, x: Tensor, base: Tensor | None) -> Tensor:
        """Each adapter meets only its own rows. Under a mask, one's overflow would reach the others as NaN."""
        total = x.new_zeros(len(x), sum(outputs for outputs, _ in self.shapes.values()), dtype=torch.float32)
        for lora, rows in self.shares:
            if lora:
                narrow = self._backend.project(x[rows], lora.down)
                total[rows] = narrow @ lora.up.to(narrow.dtype)
        return total if base is None else total.add_(base)

    def backward(self, slope: Tensor, x: Tensor, narrow: Tensor) -> Tensor:
        """Add to the adapter's gradient, and return the input's. The frozen weight needs none."""
        [(lora, _)] = self.shares
        assert lora is not None
        slope = slope.to(self._dtype).contiguous()
        narrow_slope = self._backend.project(slope, lora.up)
        down, up = self._backend.correlate(narrow_slope, x), self._backend.correlate(narrow, slope)
        row = column = 0
        for of_a, of_b in lora.gradients:
            outputs, rank = of_b.shape
            of_a.add_(down[row : row + rank], alpha=lora.scale)
            of_b.add_(up[row : row + rank, column : column + outputs].T)
            row, column = row + rank, column + outputs
        return self.matrix.transposed.apply(slope, (narrow_slope, lora.down), None, self._dtype)

    def fuse(self, tensors: Mapping[str, Tensor], gradients: Mapping[str, Tensor], scale: float) -> Lora:
        """Both are by PEFT's names. The tensors are copied, and the gradients are added to in place."""
        names = [tensor_names(name) for name in self.shapes]
        down = torch.cat([tensors[a] for a, _ in names]) * scale
        up = torch.block_diag(*(tensors[b].T for _, b in names))
        targets = [(gradients[a], gradients[b]) for a, b in names]
        return Lora(down.to(self._dtype), up.to(self._dtype), scale, targets)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, linear: Linear, prepare: Prepare, source: Tensor, residual: Tensor | None) -> Tensor:
        y, narrow = linear.forward(prepare(source), residual)
        ctx.linear, ctx.prepare = linear, prepare
        ctx.save_for_backward(source, narrow)
        return y

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> tuple[None, None, Tensor, Tensor | None]:
        source, narrow = ctx.saved_tensors
        with torch.enable_grad(), saved_tensors_hooks(Tensor.detach, Tensor.detach):  # too brief for the tape
            x = ctx.prepare(source := source.detach().requires_grad_())
        [source_slope] = torch.autograd.grad(x, source, ctx.linear.backward(slope, x, narrow))
        return None, None, source_slope, slope if ctx.needs_input_grad[3] else None
