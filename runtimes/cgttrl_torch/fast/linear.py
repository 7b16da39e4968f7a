"""Frozen linear layers that share an input, fused into one matrix with their adapters."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from cgttrl.adapter import tensor_names
from cgttrl_torch.fast.architecture import Weights
from cgttrl_torch.fast.backend import Backend


Prepare = Callable[[Tensor], Tensor]


@dataclass
class _Lora:
    """The parts' adapters as one: `x @ down.T @ up`, with `up` block-diagonal. Also the form of their gradient."""

    down: Tensor  # (parts * rank, inputs)
    up: Tensor  # (parts * rank, outputs)


class Linear:
    def __init__(
        self, backend: Backend, weights: Weights, inputs: int, parts: Mapping[str, int], prepare: Prepare | None = None
    ) -> None:
        """`parts` gives each layer's outputs by name.

        `prepare` is a cheap step that makes their input. The backward pass repeats it, rather than keep its result.
        """
        self.prepare = prepare or (lambda source: source)
        self.shapes = {name: (outputs, inputs) for name, outputs in parts.items()}
        for name, shape in self.shapes.items():
            weights.require(f"{name}.weight", *shape)
        self.matrix = backend.matrix(lambda: torch.cat([weights.read(f"{name}.weight") for name in parts]))
        self._dtype = backend.dtype
        biases = [weights.read(f"{name}.bias") for name in parts if f"{name}.bias" in weights]
        self._bias = torch.cat(biases)[None].to(backend.device, torch.float32) if biases else None
        self.clear_adapter()

    def __call__(self, source: Tensor, residual: Tensor | None = None) -> Tensor:
        """With a `residual`, the sum is in float32."""
        if torch.is_grad_enabled():
            return _Differentiable.apply(self, source, residual)
        return self.forward(self.prepare(source), residual)[0]

    def forward(self, x: Tensor, residual: Tensor | None) -> tuple[Tensor, Tensor | None]:
        base, dtype = self._bias, self._dtype
        if residual is not None:
            base, dtype = residual if base is None else residual + base, torch.float32
        if self._lora is None:
            return self.matrix.apply(x, None, base, dtype), None
        narrow = x @ self._lora.down.T
        return self.matrix.apply(x, (narrow, self._lora.up), base, dtype), narrow

    def backward(self, slope: Tensor, x: Tensor, narrow: Tensor) -> Tensor:
        """Add to the adapter's gradient, and return the input's. The frozen weight needs none."""
        assert self._lora is not None
        slope = slope.to(self._dtype).contiguous()
        narrow_slope = slope @ self._lora.up.T
        down, up = narrow_slope.T @ x, narrow.T @ slope
        if self._gradient is None:
            self._gradient = _Lora(down.float(), up.float())
        else:
            self._gradient.down += down
            self._gradient.up += up
        return self.matrix.transposed.apply(slope, (narrow_slope, self._lora.down), None, self._dtype)

    def clear_adapter(self) -> None:
        self._lora: _Lora | None = None
        self._gradient: _Lora | None = None

    def load_adapter(self, tensors: Mapping[str, Tensor], scale: float) -> None:
        names = [tensor_names(name) for name in self.shapes]
        down = torch.cat([tensors[a] for a, _ in names]) * scale
        up = torch.block_diag(*(tensors[b].T for _, b in names))
        self._lora, self._gradient = _Lora(down.to(self._dtype), up.to(self._dtype)), None

    def take_gradients(self, scale: float) -> Iterator[tuple[str, Tensor]]:
        """What `backward` has gathered, by PEFT's names and in its layout."""
        gradient, self._gradient = self._gradient, None
        if gradient is None:
            return
        downs = (gradient.down * scale).chunk(len(self.shapes))
        ups = gradient.up.chunk(len(self.shapes))
        start = 0
        for (name, (outputs, _)), down, up in zip(self.shapes.items(), downs, ups, strict=True):
            yield from zip(tensor_names(name), (down, up[:, start : start + outputs].T), strict=True)
            start += outputs


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, linear: Linear, source: Tensor, residual: Tensor | None) -> Tensor:
        y, narrow = linear.forward(linear.prepare(source), residual)
        ctx.linear = linear
        ctx.save_for_backward(source, narrow)
        return y

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> tuple[None, Tensor, Tensor | None]:
        source, narrow = ctx.saved_tensors
        with (
            torch.enable_grad(),
            torch.autograd.graph.saved_tensors_hooks(Tensor.detach, Tensor.detach),
        ):  # off the tape
            x = ctx.linear.prepare(source := source.detach().requires_grad_())
        [source_slope] = torch.autograd.grad(x, source, ctx.linear.backward(slope, x, narrow))
        return None, source_slope, slope if ctx.needs_input_grad[2] else None
