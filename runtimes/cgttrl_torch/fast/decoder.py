"""The model itself, over a flat run of tokens. Who attends to whom is the caller's business."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, chain

import torch
import torch.nn.functional as F
from torch import Tensor

from cgttrl.engine.weights import Weights
from cgttrl.objective import Tokens
from cgttrl_torch.fast.backend import Attend, Backend
from cgttrl_torch.fast.linear import Linear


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

    def attention(self, hidden: Tensor, cos: Tensor, sin: Tensor, attend: Attend) -> Tensor:
        qkv = self.qkv(self._backend.normalize(hidden), self._attention_gain.mul)
        queries, kv = self._backend.rotate(self._normalize_heads(qkv), cos, sin)
        return self.out(attend(self._index, queries, kv), residual=hidden)

    def mlp(self, hidden: Tensor, *, lean: bool) -> Tensor:
        gate, normed = self._backend.gate, self._backend.normalize(hidden)
        widen = partial(self.gate_and_up, prepare=self._mlp_gain.mul)
        if lean:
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

    def __call__(self, tokens: Tokens, positions: Sequence[int], attend: Attend, *, lean: bool = False) -> Tensor:
        """Final states, (n, width). If `lean`, a backward pass repeats the widest product, and so keeps under half."""
        return self.finish(self.through_attention(tokens, positions, attend, lean=lean), lean=lean)

    def finish(self, hidden: Tensor, *, lean: bool = False) -> Tensor:
        return self.backend.normalize(self.layers[-1].mlp(hidden, lean=lean)) * self._final_gain

    def through_attention(
        self, tokens: Tokens, positions: Sequence[int], attend: Attend, *, lean: bool = False
    ) -> Tensor:
        """Stop after the last layer's attention: a prompt is wanted only for its keys and values."""
        self.backend.begin_work()
        model, device = self.backend.architecture, self.backend.device
        angles = torch.tensor(positions, dtype=torch.float32)[:, None] * torch.from_numpy(model.rope_frequencies)
        angles = torch.cat([-angles, angles], dim=1)
        cos, sin = ((wave * model.rope_gain).to(device) for wave in (angles.cos(), angles.sin()))
        hidden = self._embeddings[torch.tensor(tokens)].to(device, torch.float32)
        hidden.requires_grad_(torch.is_grad_enabled())  # adapters gather their own gradients, unseen by autograd
        for layer in self.layers[:-1]:
            hidden = layer.mlp(layer.attention(hidden, cos, sin, attend), lean=lean)
        return self.layers[-1].attention(hidden, cos, sin, attend)

    def last_states(self, texts: Sequence[Tokens]) -> Tensor:
        """(texts, width). The texts run end to end, and only the last token of each goes all the way."""
        lengths = [len(text) for text in texts]
        attention = self.backend.packed_attention(0, lengths)
        hidden = self.through_attention(
            [*chain(*texts)], [*chain(*map(range, lengths))], lambda _, queries, kv: attention(queries, kv)
        )
        return self.finish(hidden[[end - 1 for end in accumulate(lengths)]])

    def logits(self, states: Tensor) -> Tensor:
        return self.head.apply(states, None, None, torch.float32)
