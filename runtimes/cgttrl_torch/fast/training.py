"""Log-probabilities and gradients of a group, with its prompt computed once.

The prompt runs forward and keeps its graph. The completions then run forward and backward a few at a time, leaving
gradients on the prompt's keys and values. Last, those flow back through the prompt. The sum is the usual gradient.
A group that is small enough runs with its prompt in a single pass.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from cgttrl.engine.training import Weigh, packs_of
from cgttrl.objective import Tokens
from cgttrl.runtime import Heartbeat
from cgttrl_torch.fast.backend import Backend, Thrift
from cgttrl_torch.fast.decoder import Decoder


def score_group(
    decoder: Decoder,
    prompt: Tokens,
    completions: Sequence[Tokens],
    temperature: float,
    weigh: Weigh | None,
    heartbeat: Heartbeat,
) -> list[np.ndarray]:
    """Each completion's log-probabilities. With `weigh`, also backpropagate `sum(weight * logp)`."""
    backend = decoder.backend
    packs = list(packs_of(completions, backend.tokens_at_once))
    prompt_thrift, pack_thrift = _thrift(backend, len(prompt), max(sum(map(len, pack)) for pack in packs))
    at_once = len(prompt) + sum(map(len, completions)) <= backend.tokens_at_once
    scores: list[np.ndarray] = []
    tape = backend.tape()

    with torch.set_grad_enabled(weigh is not None), tape():
        prompt_kv = _keys_and_values(decoder, [] if at_once else prompt[:-1], prompt_thrift)
        shared_kv = [kv.detach().requires_grad_(weigh is not None) for kv in prompt_kv]
        for pack in packs:
            heartbeat()
            with tape():
                states = _final_states(decoder, prompt, shared_kv, pack, pack_thrift)
                logprobs, slopes = _score(decoder, states.detach(), pack, temperature, with_slopes=weigh is not None)
                first = len(scores)
                scores += logprobs
                if weigh:
                    weights = np.concatenate([weigh(index, scores[index]) for index in range(first, len(scores))])
                    states.backward(torch.cat(slopes) * torch.from_numpy(weights).to(backend.device)[:, None])
        if weigh and prompt_kv:
            heartbeat()
            torch.autograd.backward(prompt_kv, [kv.grad for kv in shared_kv])
    return scores


def _thrift(backend: Backend, prompt_tokens: int, pack_tokens: int) -> tuple[Thrift, Thrift]:
    """For the prompt, and for the packs. The prompt is kept throughout, but repeated only once."""
    token_bytes = backend.architecture.saved_values_per_token * backend.dtype.itemsize
    packs = Thrift.WIDEST if pack_tokens * token_bytes > backend.memory_bytes // 2 else Thrift.NONE
    if backend.repeats_layers(2 * prompt_tokens + pack_tokens, packs):  # a pack has a copy of the prompt's keys
        packs = Thrift.LAYERS if backend.repeats_layers(prompt_tokens + pack_tokens, Thrift.WIDEST) else Thrift.WIDEST
        return Thrift.LAYERS, packs
    return Thrift.WIDEST if prompt_tokens > backend.tokens_at_once else packs, packs


def _keys_and_values(decoder: Decoder, tokens: Tokens, thrift: Thrift) -> list[Tensor]:
    kept: dict[int, Tensor] = {}
    causal = decoder.backend.packed_attention(0, [len(tokens)])

    def attend(layer: int, queries: Tensor, kv: Tensor) -> Tensor:
        if recording:  # and not when the layer is repeated, or its graph would hold on to itself
            kept[layer] = kv
        return causal(queries, kv)

    recording = True
    if tokens:
        decoder.through_attention(decoder.look_up(tokens, range(len(tokens))), attend, thrift)
    recording = False
    return [kept.pop(layer) for layer in list(kept)]


def _final_states(
    decoder: Decoder, prompt: Tokens, shared_kv: Sequence[Tensor], pack: Sequence[Tokens], thrift: Thrift
) -> Tensor:
    """The state that predicts each token of the pack. Without `shared_kv`, the prompt runs in front of it.

    Every completion starts from the prompt's last token.
    """
    prefix = len(prompt) - 1
    ahead = 0 if shared_kv else prefix
    attention = decoder.backend.packed_attention(prefix, [len(tokens) for tokens in pack])
    causal = decoder.backend.packed_attention(0, [ahead])

    def attend(layer: int, queries: Tensor, kv: Tensor) -> Tensor:
        if ahead:
            return torch.cat([causal(queries[:ahead], kv[:ahead]), attention(queries[ahead:], kv)])
        return attention(queries, torch.cat([shared_kv[layer], kv]) if prefix else kv)

    inputs = [*prompt[:ahead], *(token for tokens in pack for token in (prompt[-1], *tokens[:-1]))]
    positions = [*range(ahead), *(prefix + offset for tokens in pack for offset in range(len(tokens)))]
    return decoder.finish(decoder.through_attention(decoder.look_up(inputs, positions), attend, thrift), thrift)[ahead:]


def _score(
    decoder: Decoder, states: Tensor, pack: Sequence[Tokens], temperature: float, *, with_slopes: bool
) -> tuple[list[np.ndarray], list[Tensor]]:
    """The tokens' log-probabilities, and the derivative of each by its state. No logits outlive their chunk."""
    backend = decoder.backend
    rows = max(1, backend.logits_at_once // backend.architecture.vocabulary)
    targets = torch.tensor([token for tokens in pack for token in tokens], device=backend.device)
    logprobs, slopes = [], []
    for chunk, picked in zip(states.split(rows), targets.split(rows), strict=True):
        logits = decoder.logits(chunk)
        logprobs.append(backend.score_tokens(logits, temperature, picked))
        if with_slopes:
            slopes.append(decoder.head.transposed.apply(logits.to(backend.dtype), None, None, torch.float32))
    return [part.numpy() for part in torch.cat(logprobs).cpu().split([len(tokens) for tokens in pack])], slopes
