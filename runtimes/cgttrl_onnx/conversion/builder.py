"""Writing an ONNX graph as ordinary arithmetic."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

CONTRIB = "com.microsoft"

_OPSETS = [helper.make_opsetid("", 23), helper.make_opsetid(CONTRIB, 1)]
_IR_VERSION = 11


@dataclass(frozen=True)
class Value:
    graph: Graph
    name: str

    def op(self, kind: str, *others: Any, **attributes: Any) -> Value:
        """Apply an operator that has one result, with this as its first input."""
        return self.graph.node(kind, [self, *others], 1, **attributes)[0]

    def __add__(self, other: Value | float) -> Value:
        return self.op("Add", other)

    def __sub__(self, other: Value | float) -> Value:
        return self.op("Sub", other)

    def __mul__(self, other: Value | float) -> Value:
        return self.op("Mul", other)

    def __truediv__(self, other: Value | float) -> Value:
        return self.op("Div", other)

    def __matmul__(self, other: Value | np.ndarray) -> Value:
        return self.op("MatMul", other)

    def matmul(self, other: Value, **options: float) -> Value:
        """The options are `transA`, `transB` and the factor `alpha`, all of which cost nothing."""
        return self.op("FusedMatMul", other, domain=CONTRIB, **options)

    def reshape(self, *shape: int) -> Value:
        """A 0 keeps that axis as it is."""
        return self.op("Reshape", list(shape))

    def reshape_as(self, other: Value) -> Value:
        return self.op("Reshape", other.op("Shape"), allowzero=1)

    def swap_first_axes(self, rank: int) -> Value:
        return self.op("Transpose", perm=[1, 0, *range(2, rank)])

    def cast(self, dtype: str) -> Value:
        return self.op("Cast", to=_element_type(dtype))

    def reduce(self, how: str) -> Value:
        """Over the last axis, which stays, by "Sum", "Mean" or "Max"."""
        return self.op(f"Reduce{how}", [-1])

    def split(self, *sizes: int) -> list[Value]:
        return self.graph.node("Split", [self, list(sizes)], len(sizes), axis=-1)


def concat(*values: Value) -> Value:
    return values[0].op("Concat", *values[1:], axis=-1)


class Graph:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._inputs: dict[str, onnx.ValueInfoProto] = {}
        self._outputs: list[onnx.ValueInfoProto] = []

    def input(self, name: str, *shape: int | str, dtype: str = "float32") -> Value:
        """An axis with a name may have any size. Asking twice gives the same input."""
        self._inputs[name] = helper.make_tensor_value_info(name, _element_type(dtype), shape)
        return Value(self, name)

    def output(self, **values: Value) -> None:
        for name, value in values.items():
            self._nodes.append(helper.make_node("Identity", [value.name], [name]))
            self._outputs.append(helper.make_empty_tensor_value_info(name))

    def node(self, kind: str, inputs: list[Any], results: int, **attributes: Any) -> list[Value]:
        names = [f"{kind}_{len(self._nodes)}_{index}" for index in range(results)]
        self._nodes.append(helper.make_node(kind, [self._name_of(value) for value in inputs], names, **attributes))
        return [Value(self, name) for name in names]

    def serialize(self, name: str) -> bytes:
        graph = helper.make_graph(self._nodes, name, list(self._inputs.values()), self._outputs, self._constants)
        model = helper.make_model(graph, opset_imports=_OPSETS, ir_version=_IR_VERSION, producer_name="cgttrl")
        return onnx.shape_inference.infer_shapes(model).SerializeToString()

    def _name_of(self, value: Any) -> str:
        """Anything but a Value becomes a constant: a float as float32, and a list as int64."""
        if isinstance(value, Value):
            return value.name
        dtype = np.float32 if isinstance(value, float) else np.int64 if isinstance(value, list) else None
        self._constants.append(numpy_helper.from_array(np.array(value, dtype), f"constant_{len(self._constants)}"))
        return self._constants[-1].name


def _element_type(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
