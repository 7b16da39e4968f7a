"""The graphs of attention. They hold no weights, and stand apart so that the caller keeps the cache."""

from dataclasses import dataclass

from cgttrl.engine.architecture import Architecture
from cgttrl_onnx.conversion.builder import Graph, Value, concat


@dataclass(frozen=True)
class Attention:
    """Inside, queries are (kv heads, tokens * sharing, head width): the heads that share a key are one matrix."""

    model: Architecture
    cache_type: str

    def attend(self, graph: Graph) -> None:
        """A run of tokens attends to one cache, through a mask of 0 and -inf."""
        keys, values = self._cache(graph, "", "seen")
        graph.output(attended=self._by_token(self._odds(graph, self._by_head(graph, "queries"), keys) @ values))

    def attend_backward(self, graph: Graph) -> None:
        keys, values = self._cache(graph, "", "seen")
        queries, slope = self._by_head(graph, "queries"), self._by_head(graph, "attended_slope")
        odds = self._odds(graph, queries, keys)
        weighted = odds * slope.matmul(values, transB=1)
        score_slope = weighted - odds * weighted.reduce("Sum")
        graph.output(
            queries_slope=self._by_token(score_slope.matmul(keys, alpha=self._scale)),
            keys_slope=score_slope.matmul(queries, transA=1, alpha=self._scale),
            values_slope=odds.matmul(slope, transA=1),
        )

    def attend_group(self, graph: Graph) -> None:
        """One token of each sample attends to the group's one prompt, and to that sample's own cache."""
        prompt_keys, prompt_values = self._cache(graph, "prompt_", "prompt")
        own_keys, own_values = self._cache(graph, "own_", "tokens", "room")
        queries = self._by_head(graph, "queries")
        each_query = queries.reshape(0, -1, self._sharing, self.model.head_width)
        on_prompt = self._scores(queries, prompt_keys)
        on_own = self._scores(each_query, own_keys) + graph.input("mask", "room")
        odds = concat(on_prompt.op("Flatten", axis=2), on_own.op("Flatten", axis=3)).op("Softmax")
        sizes = concat(on_prompt.op("Shape", start=-1), on_own.op("Shape", start=-1))
        prompt_odds, own_odds = graph.node("Split", [odds, sizes], 2, axis=-1)
        from_own = (own_odds.reshape_as(on_own) @ own_values).reshape_as(queries)
        graph.output(attended=self._by_token(prompt_odds.reshape_as(on_prompt) @ prompt_values + from_own))

    @property
    def _sharing(self) -> int:
        return self.model.heads // self.model.kv_heads

    @property
    def _scale(self) -> float:
        return self.model.head_width**-0.5

    def _scores(self, queries: Value, keys: Value) -> Value:
        return queries.matmul(keys, transB=1, alpha=self._scale)

    def _odds(self, graph: Graph, queries: Value, keys: Value) -> Value:
        scores, mask = self._scores(queries, keys), graph.input("mask", "tokens", 1, "seen")
        shape = graph.node("Concat", [[self.model.kv_heads, -1, self._sharing], mask.op("Shape", start=-1)], 1, axis=0)
        return (scores.op("Reshape", *shape) + mask).op("Softmax").reshape_as(scores)

    def _cache(self, graph: Graph, prefix: str, *axes: str) -> list[Value]:
        shape: list[int | str] = [self.model.kv_heads, *axes, self.model.head_width]
        return [
            graph.input(prefix + name, *shape, dtype=self.cache_type).cast("float32") for name in ("keys", "values")
        ]

    def _by_head(self, graph: Graph, name: str) -> Value:
        flat = graph.input(name, "tokens", self.model.heads * self.model.head_width)
        return flat.reshape(0, self.model.kv_heads, -1).swap_first_axes(3).reshape(0, -1, self.model.head_width)

    def _by_token(self, heads: Value) -> Value:
        return heads.reshape(0, -1, self._sharing * self.model.head_width).swap_first_axes(3).reshape(0, -1)
