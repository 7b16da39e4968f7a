"""The model as a few small graphs. Every weight is an input, so one graph serves all the layers and any adapter.

A layer is `project`, then attention, then `finish`. Each backward graph takes what its forward one took and gave.
"""

from collections.abc import Collection

from cgttrl.engine.architecture import Architecture
from cgttrl_onnx.conversion.attention import Attention
from cgttrl_onnx.conversion.builder import Graph, Value, concat
from cgttrl_onnx.conversion.pieces import FloatMatrix, Linear, Norm, RoundedMatrix, rope, swiglu, swiglu_backward
from cgttrl_onnx.layout import cache_type


class Blueprint:
    def __init__(self, model: Architecture, precision: str, layer_tensors: Collection[str]) -> None:
        """The names of a layer's stored tensors tell which biases and norms it has."""
        matrix = FloatMatrix if precision == "float32" else RoundedMatrix

        def linear(name: str, inputs: int, outputs: int) -> Linear:
            return Linear(matrix(name, inputs, outputs), biased=f"{name}.bias" in layer_tensors)

        def norm(name: str, width: int = model.width) -> Norm:
            return Norm(name, width, float(model.norm_eps))

        self._model, self._cache_type = model, cache_type(precision)
        self._query_width, self._key_width = model.heads * model.head_width, model.kv_heads * model.head_width
        self._qkv = linear("qkv", model.width, self._query_width + 2 * self._key_width)
        self._out = linear("out", self._query_width, model.width)
        self._widen = linear("widen", model.width, 2 * model.mlp_width)
        self._narrow = linear("narrow", model.mlp_width, model.width)
        self._table = matrix("table", model.width, "block")
        self._attention_norm, self._mlp_norm, self._final_norm = norm("qkv"), norm("widen"), norm("table")
        self._head_norms = {
            name: norm(name, model.head_width) for name in ("query", "key") if f"{name}.gain" in layer_tensors
        }

    def graphs(self) -> dict[str, bytes]:
        attention = Attention(self._model, self._cache_type)
        forward = [self.embed, self.project, attention.attend, attention.attend_group, self.finish, self.logits]
        backward = [self.logits_backward, self.finish_backward, attention.attend_backward, self.project_backward]
        graphs = {}
        for build in forward + backward:
            build(graph := Graph())
            graphs[build.__name__] = graph.serialize(build.__name__)
        return graphs

    def embed(self, graph: Graph) -> None:
        rows = self._table.rows(graph.input("indices", "tokens", dtype="int64"))
        graph.output(hidden=rows + graph.input("table.mean", self._model.width))

    def project(self, graph: Graph) -> None:
        qkv = self._qkv.apply(self._attention_norm.apply(self._state(graph, "hidden")))
        queries, keys, values = map(self._heads, qkv.split(self._query_width, self._key_width, self._key_width))
        graph.output(
            queries=self._position(queries, "query").reshape(0, -1),
            keys=self._position(keys, "key").swap_first_axes(3).cast(self._cache_type),
            values=values.swap_first_axes(3).cast(self._cache_type),
        )

    def project_backward(self, graph: Graph) -> None:
        queries = self._heads(graph.input("queries_slope", "tokens", self._query_width))
        keys, values = (
            graph.input(name, self._model.kv_heads, "tokens", self._model.head_width).swap_first_axes(3)
            for name in ("keys_slope", "values_slope")
        )
        parts = self._position_backward(queries, "query"), self._position_backward(keys, "key"), values
        hidden, qkv_slope = self._state(graph, "hidden"), concat(*(part.reshape(0, -1) for part in parts))
        slope = self._qkv.backward(self._attention_norm.apply(hidden), qkv_slope)
        graph.output(hidden_slope=self._state(graph, "middle_slope") + self._attention_norm.backward(hidden, slope))

    def finish(self, graph: Graph) -> None:
        middle = self._state(graph, "hidden") + self._out.apply(graph.input("attended", "tokens", self._query_width))
        gate, up = self._widen.apply(self._mlp_norm.apply(middle)).split(self._model.mlp_width, self._model.mlp_width)
        graph.output(result=middle + self._narrow.apply(swiglu(gate, up)), middle=middle, gate=gate, up=up)

    def finish_backward(self, graph: Graph) -> None:
        middle, slope = self._state(graph, "middle"), self._state(graph, "result_slope")
        gate, up = (graph.input(name, "tokens", self._model.mlp_width) for name in ("gate", "up"))
        wide_slope = swiglu_backward(gate, up, self._narrow.backward(swiglu(gate, up), slope))
        slope += self._mlp_norm.backward(middle, self._widen.backward(self._mlp_norm.apply(middle), wide_slope))
        attended = graph.input("attended", "tokens", self._query_width)
        graph.output(middle_slope=slope, attended_slope=self._out.backward(attended, slope))

    def logits(self, graph: Graph) -> None:
        """For one block of the vocabulary."""
        graph.output(logits=self._table.apply(self._final_norm.apply(self._state(graph, "hidden"))))

    def logits_backward(self, graph: Graph) -> None:
        slope = self._table.backward(graph.input("logits_slope", "tokens", "block"))
        graph.output(hidden_slope=self._final_norm.backward(self._state(graph, "hidden"), slope))

    def _state(self, graph: Graph, name: str) -> Value:
        return graph.input(name, "tokens", self._model.width)

    def _heads(self, flat: Value) -> Value:
        return flat.reshape(0, -1, self._model.head_width)

    def _position(self, heads: Value, name: str) -> Value:
        if norm := self._head_norms.get(name):
            heads.graph.output(**{f"raw_{name}": heads})
            heads = norm.apply(heads)
        cos, sin = self._waves(heads.graph)
        return rope(heads, cos, sin, self._model.head_width)

    def _position_backward(self, slope: Value, name: str) -> Value:
        cos, sin = self._waves(slope.graph)
        slope = rope(slope, cos, sin.op("Neg"), self._model.head_width)
        if norm := self._head_norms.get(name):
            return norm.backward(slope.graph.input(f"raw_{name}", "tokens", f"{name}_heads", norm.width), slope)
        return slope

    def _waves(self, graph: Graph) -> list[Value]:
        return [graph.input(name, "tokens", 1, self._model.head_width // 2) for name in ("cos", "sin")]
