"""The pieces of a layer, each with its derivative. A slope is the loss's derivative by some value."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cgttrl_onnx.conversion.builder import CONTRIB, Value, concat
from cgttrl_onnx.conversion.rounding import LARGEST, TINY, ZERO, rotation

_ZERO = np.uint8(ZERO)


@dataclass(frozen=True)
class FloatMatrix:
    """A frozen matrix that is an input of the graph, as (inputs, outputs)."""

    name: str
    inputs: int
    outputs: int | str

    def apply(self, x: Value) -> Value:
        return x @ self._matrix(x)

    def backward(self, slope: Value) -> Value:
        return slope.matmul(self._matrix(slope), transB=1)

    def rows(self, indices: Value) -> Value:
        """The weights of these outputs, (indices, inputs)."""
        return self._matrix(indices).op("Gather", indices, axis=1).swap_first_axes(2)

    def _matrix(self, beside: Value) -> Value:
        return beside.graph.input(f"{self.name}.matrix", self.inputs, self.outputs)


@dataclass(frozen=True)
class RoundedMatrix:
    """The same in 8 bits, as `round_matrix` stores it."""

    name: str
    inputs: int
    outputs: int | str

    def apply(self, x: Value) -> Value:
        """Each token is rounded by its own step, so its result does not depend on its batch."""
        stored = self._stored(x)
        balanced = x * stored.balance
        strong = balanced.matmul(stored.directions, transB=1)
        rest = self._rotate(strong.op("Gemm", stored.directions, balanced, alpha=-1.0))
        step = rest.op("Abs").reduce("Max") / float(LARGEST) + TINY
        codes = (rest / step).op("QuantizeLinear", 1.0, _ZERO)
        product = codes.op("MatMulIntegerToFloat", stored.codes, 1.0, stored.scales, _ZERO, _ZERO, domain=CONTRIB)
        return strong.op("Gemm", stored.images, product * step)

    def backward(self, slope: Value) -> Value:
        """In floats: the outputs are not rotated, so their slopes would round badly."""
        stored = self._stored(slope)
        rest = (slope * stored.scales).matmul(_widen(stored.codes), transB=1)
        return self._restore(slope.matmul(stored.images, transB=1), rest)

    def rows(self, indices: Value) -> Value:
        stored = self._stored(indices)
        rest = _widen(stored.codes.op("Gather", indices, axis=1)) * stored.scales.op("Gather", indices)
        return self._restore(stored.images.op("Gather", indices, axis=1).swap_first_axes(2), rest.swap_first_axes(2))

    def _restore(self, strong: Value, rest: Value) -> Value:
        """Join the two parts, back in the input's own channels."""
        stored = self._stored(strong)
        return strong.op("Gemm", stored.directions, self._rotate(rest)) * stored.balance

    def _rotate(self, x: Value) -> Value:
        mix = rotation(self.inputs)
        return (x.reshape(-1, len(mix)) @ mix).reshape(-1, self.inputs)

    def _stored(self, beside: Value) -> "_Stored":
        graph, name = beside.graph, self.name
        return _Stored(
            codes=graph.input(f"{name}.matrix", self.inputs, self.outputs, dtype="uint8"),
            scales=graph.input(f"{name}.scales", self.outputs),
            balance=graph.input(f"{name}.balance", self.inputs),
            directions=graph.input(f"{name}.directions", f"{name}_directions", self.inputs),
            images=graph.input(f"{name}.images", f"{name}_directions", self.outputs),
        )


class _Stored(NamedTuple):
    codes: Value
    scales: Value
    balance: Value
    directions: Value
    images: Value  # of the directions, under the exact matrix


def _widen(codes: Value) -> Value:
    return codes.op("DequantizeLinear", 1.0, _ZERO)


Matrix = FloatMatrix | RoundedMatrix


@dataclass(frozen=True)
class Linear:
    """A frozen matrix with its adapter, which adds `x @ down.T @ up`."""

    matrix: Matrix
    biased: bool

    def apply(self, x: Value) -> Value:
        down, up = self._adapter(x)
        frozen = self.matrix.apply(x)
        if self.biased:
            frozen += x.graph.input(f"{self.matrix.name}.bias", self.matrix.outputs)
        return x.matmul(down, transB=1).op("Gemm", up, frozen)

    def backward(self, x: Value, slope: Value) -> Value:
        """Return the slope of `x`, and make the adapter's slopes outputs of the graph."""
        down, up = self._adapter(x)
        thin, thin_slope = x.matmul(down, transB=1), slope.matmul(up, transB=1)
        slopes = {"down": thin_slope.matmul(x, transA=1), "up": thin.matmul(slope, transA=1)}
        x.graph.output(**{f"{self.matrix.name}.{name}_slope": value for name, value in slopes.items()})
        return thin_slope.op("Gemm", down, self.matrix.backward(slope))

    def _adapter(self, beside: Value) -> tuple[Value, Value]:
        name, graph = self.matrix.name, beside.graph
        rank = f"{name}_rank"
        return graph.input(f"{name}.down", rank, self.matrix.inputs), graph.input(
            f"{name}.up", rank, self.matrix.outputs
        )


@dataclass(frozen=True)
class Norm:
    """RMSNorm over the last axis."""

    name: str
    width: int
    eps: float

    def apply(self, x: Value) -> Value:
        return x.op("RMSNormalization", self._gain(x), epsilon=self.eps)

    def backward(self, x: Value, slope: Value) -> Value:
        size = ((x * x).reduce("Mean") + self.eps).op("Sqrt")
        unit, slope = x / size, slope * self._gain(x)
        return (slope - unit * (slope * unit).reduce("Mean")) / size

    def _gain(self, beside: Value) -> Value:
        return beside.graph.input(f"{self.name}.gain", self.width)


def rope(heads: Value, cos: Value, sin: Value, width: int) -> Value:
    """Turn (tokens, heads, width) by each token's angles. The derivative turns back: the same, with `-sin`."""
    first, second = heads.split(width // 2, width // 2)
    return concat(first * cos - second * sin, second * cos + first * sin)


def swiglu(gate: Value, up: Value) -> Value:
    return gate * gate.op("Sigmoid") * up


def swiglu_backward(gate: Value, up: Value, slope: Value) -> Value:
    """The slopes of `gate` and `up`, side by side."""
    sigmoid = gate.op("Sigmoid")
    silu = gate * sigmoid
    return concat(slope * up * (sigmoid + silu - silu * sigmoid), slope * silu)
