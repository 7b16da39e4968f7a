"""The pieces of a layer, each with its derivative. A slope is the loss's derivative by some value."""

from dataclasses import dataclass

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
        codes, scales, balance = self._tensors(x)
        rotated = self._rotate(x * balance)
        step = rotated.op("Abs").reduce("Max") / float(LARGEST) + TINY
        rounded = (rotated / step).op("QuantizeLinear", 1.0, _ZERO)
        return rounded.op("MatMulIntegerToFloat", codes, 1.0, scales, _ZERO, _ZERO, domain=CONTRIB) * step

    def backward(self, slope: Value) -> Value:
        """In floats: the outputs are not rotated, so their slopes would round badly."""
        codes, scales, balance = self._tensors(slope)
        return self._rotate((slope * scales).matmul(_widen(codes), transB=1)) * balance

    def rows(self, indices: Value) -> Value:
        codes, scales, balance = self._tensors(indices)
        columns = _widen(codes.op("Gather", indices, axis=1)) * scales.op("Gather", indices)
        return self._rotate(columns.swap_first_axes(2)) * balance

    def _rotate(self, x: Value) -> Value:
        mix = rotation(self.inputs)
        return (x.reshape(-1, len(mix)) @ mix).reshape(-1, self.inputs)

    def _tensors(self, beside: Value) -> tuple[Value, Value, Value]:
        return (
            beside.graph.input(f"{self.name}.matrix", self.inputs, self.outputs, dtype="uint8"),
            beside.graph.input(f"{self.name}.scales", self.outputs),
            beside.graph.input(f"{self.name}.balance", self.inputs),
        )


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
