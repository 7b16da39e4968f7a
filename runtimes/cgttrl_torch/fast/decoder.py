"""The model itself, over a flat run of tokens. Who attends to whom is the caller's business."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate, chain

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from cgttrl.engine.weights import Weights
from cgttrl.objective import Tokens
from cgttrl_torch.fast.attention import Attend
from cgttrl_torch.fast.backend import Backend, Thrift
from cgttrl_torch.fast.linear import ALL_ROWS, Linear, Lora

Loras = Sequence[Lora] | None  # an adapter, as one for each of `Decoder.linears`


def _gain(backend: Backend, weights: Weights, norm: str) -> Tensor:
    weights.require(f"{norm}.weight", backend.architecture.width)
    return weights.read(f"{norm}.weight").to(backend.device, backend.dtype, copy=True)


class Layer:
    def __init__(self, backend: Backend, weights: Weights, index: int) -> None:
        self._backend, self._index = backend, index
        model, name = backend.architecture, f"model.layers.{index}"
        queries, keys = model.heads * model.head_width, model.kv_heads * model.head_width
        qkv = {f"{name}.self_attn.{part}_proj": size for part, size in zip("qkv", (queries, keys, keys), strict=True)}
        gate_and_up = {f"{name}.mlp.{part}_proj": model.mlp_width for part in ("gate", "up")}
        self.qkv = Linear(backend, weights, model.width, qkv)
        self.out = Linear(backend, weights, queries, {f"{name}.self_attn.o_proj": model.width})
        self.gate_and_up = Linear(backend, weights, model.width, gate_and_up)
        self.down = Linear(backend, weights, model.mlp_width, {f"{name}.mlp.down_proj": model.width})
        self._attention_gain = _gain(backend, weights, f"{name}.input_layernorm")
        self._mlp_gain = _gain(backend, weights, f"{name}.post_attention_layernorm")
        self._head_gains = None  # Qwen3 normalises each query and key head
        if f"{name}.self_attn.q_norm.weight" in weights:
            query_gain, key_gain = (weights.read(f"{name}.self_attn.{part}_norm.weight") for part in "qk")
            gains = [query_gain] * model.heads + [key_gain] * model.kv_heads
            self._head_gains = torch.stack(gains).to(backend.device, backend.dtype)

    def __call__(self, hidden: Tensor, cos: Tensor, sin: Tensor, attend: Attend, thrift: Thrift) -> Tensor:
        if thrift == Thrift.LAYERS:
            return checkpoint(
                self, hidden, cos, sin, attend, Thrift.WIDEST, use_reentrant=False, preserve_rng_state=False
            )
        return self.mlp(self.attention(hidden, cos, sin, attend), thrift)

    def attention(self, hidden: Tensor, cos: Tensor, sin: Tensor, attend: Attend) -> Tensor:
        qkv = self.qkv(self._backend.normalize(hidden), self._attention_gain.mul)
        queries, kv = self._backend.rotate(self._normalize_heads(qkv), cos, sin)
        return self.out(attend(self._index, queries, kv), residual=hidden)

    def mlp(self, hidden: Tensor, thrift: Thrift) -> Tensor:
        gate, normed = self._backend.gate, self._backend.normalize(hidden)
        widen = partial(self.gate_and_up, prepare=self._mlp_gain.mul)
        if thrift != Thrift.NONE:
            return self.down(normed, lambda x: gate(widen(x)), residual=hidden)
        return self.down(widen(normed), gate, residual=hidden)

    def _normalize_heads(self, qkv: Tensor) -> Tensor:
        if self._head_gains is None:
            return qkv
        heads, width = self._head_gains.shape
        normed, values = qkv.unflatten(1, (-1, width)).split(heads, dim=1)
        normed = F.rms_norm(normed, (width,), eps=self._backend.architecture.norm_eps) * self._head_gains
        return torch.cat([normed, values], dim=1).flatten(1)


class Decoder:
    def __init__(self, backend: Backend, weights: Weights) -> None:
        self.backend, model = backend, backend.architecture
        self.layers = [Layer(backend, weights, index) for index in range(model.layers)]
        self.linears = [one for layer in self.layers for one in (layer.qkv, layer.out, layer.gate_and_up, layer.down)]
        head = "model.embed_tokens" if model.tied_head and "lm_head.weight" not in weights else "lm_head"
        self.head = Linear(backend, weights, model.width, {head: model.vocabulary}).matrix
        self._final_gain = _gain(backend, weights, "model.norm")
        weights.require("model.embed_tokens.weight", model.vocabulary, model.width)
        self._embeddings = weights.read("model.embed_tokens.weight")  # stays mapped: few of its rows are ever read

    @contextmanager
    def under(self, loras: Loras) -> Iterator[None]:
        with self.shared_by([(loras, ALL_ROWS)]):
            yield

    @contextmanager
    def shared_by(self, shares: Sequence[tuple[Loras, slice]]) -> Iterator[None]:
        """Compute each run of rows under its own adapter. Afterwards the decoder holds on to none of them."""
        before = [linear.shares for linear in self.linears]
        for index, linear in enumerate(self.linears):
            linear.shares = [(loras[index] if loras else None, rows) for loras, rows in shares]
        try:
            yield
        finally:
            for linear, earlier in zip(self.linears, before, strict=True):
                linear.shares = earlier

    def look_up(self, tokens: Tokens, positions: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
        """On the host: the tokens' embeddings, and the cosines and sines of their positions."""
        model = self.backend.architecture
        angles = torch.tensor(positions, dtype=torch.float32)[:, None] * torch.from_numpy(model.rope_frequencies)
        angles = torch.cat([-angles, angles], dim=1)
        return self._embeddings[torch.tensor(tokens)], angles.cos() * model.rope_gain, angles.sin() * model.rope_gain

    def through_attention(self, inputs: Sequence[Tensor], attend: Attend, thrift: Thrift = Thrift.NONE) -> Tensor:
        """From what `look_up` gave to the last layer's attention: a prompt is wanted only for its keys and values."""
        self.backend.begin_work()
        hidden, cos, sin = (part.to(self.backend.device).float() for part in inputs)
        hidden.requires_grad_(torch.is_grad_enabled())  # adapters gather their own gradients, unseen by autograd
        for layer in self.layers[:-1]:
            hidden = layer(hidden, cos, sin, attend, thrift)
        return self.layers[-1].attention(hidden, cos, sin, attend)

    def finish(self, hidden: Tensor, thrift: Thrift = Thrift.NONE) -> Tensor:
        """The rest of the way, to the final states: (n, width)."""
        return self.backend.normalize(self.layers[-1].mlp(hidden, thrift)) * self._final_gain

    def last_states(self, texts: Sequence[Tokens]) -> Tensor:
        """(texts, width). The texts run end to end, and only the last token of each goes all the way."""
        lengths = [len(text) for text in texts]
        attention = self.backend.packed_attention(0, lengths)
        inputs = self.look_up([*chain(*texts)], [*chain(*map(range, lengths))])
        hidden = self.through_attention(inputs, lambda _, queries, kv: attention(queries, kv))
        return self.finish(hidden[[end - 1 for end in accumulate(lengths)]])

    def logits(self, states: Tensor) -> Tensor:
        return self.head.apply(states, None, None, torch.float32)
