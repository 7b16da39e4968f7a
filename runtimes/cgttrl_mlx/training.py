"""Log-probabilities and gradients of a group, with its prompt shared.

MLX wants a loss's derivative before it runs forward, but the objective needs the log-probabilities first. So a pass
runs forward keeping only each block's input, and then goes back one block at a time, computing that block again.
Memory then holds one block's activations, however deep the model is.

The completions go a pack at a time, and leave slopes on the prompt's keys and values, which flow back through the
prompt last. A slope is the derivative of the loss by something.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import mlx.core as mx
import numpy as np
from mlx.utils import tree_flatten, tree_map, tree_unflatten
from mlx_lm.models.cache import ConcatenateKVCache

from cgttrl.engine.training import Weigh
from cgttrl.objective import Tokens
from cgttrl.runtime import Heartbeat
from cgttrl_mlx.network import Network, logprobs_of

Gradients = dict[str, Any]  # by mlx-lm's names
KeysAndValues = list[mx.array]  # one block's two, each (1, heads, tokens, head width); or none

_LOGITS_AT_ONCE = 2**24
_MOST_PADDING = 128  # tokens; a completion that would need more starts a new pack


def score_group(
    network: Network,
    prompt: Tokens,
    completions: Sequence[Tokens],
    temperature: float,
    weigh: Weigh | None,
    heartbeat: Heartbeat,
    tokens_at_once: int,
) -> tuple[list[np.ndarray], Gradients]:
    """Each completion's log-probabilities, and with `weigh`, the gradient of `sum(weight * logp)`."""
    nothing: list[KeysAndValues] = [[] for _ in network.model.layers]
    prompt_pass = _Pass(network, [prompt[:-1]], nothing, heartbeat) if len(prompt) > 1 else None
    shared = prompt_pass.keys_and_values if prompt_pass else nothing
    shared_slopes = tree_map(mx.zeros_like, shared)
    scores: dict[int, np.ndarray] = {}
    gradients: Gradients = defaultdict(float)

    for pack in _packs(completions, tokens_at_once, len(prompt)):
        targets = [completions[index] for index in pack]
        pack_pass = _Pass(network, [[prompt[-1], *tokens[:-1]] for tokens in targets], shared, heartbeat)
        logprobs, slopes = _score(network, pack_pass.output, targets, temperature, heartbeat, with_slopes=bool(weigh))
        scores |= zip(pack, logprobs, strict=True)
        if weigh:
            weights = mx.array(np.concatenate([weigh(index, scores[index]) for index in pack]))
            past_slopes = pack_pass.backward(mx.concatenate(slopes) * weights[:, None], gradients)
            shared_slopes = tree_map(mx.add, shared_slopes, past_slopes)
    if weigh and prompt_pass:
        prompt_pass.backward(mx.zeros_like(prompt_pass.output), gradients, shared_slopes)
    return [scores[index] for index in range(len(completions))], gradients


def _packs(completions: Sequence[Tokens], limit: int, prompt_length: int) -> Iterator[list[int]]:
    """The indices of completions that are alike in length. Each attends to its own copy of the prompt."""
    waiting = sorted(range(len(completions)), key=lambda index: -len(completions[index]))
    while waiting:
        longest = len(completions[waiting[0]])
        room = max(1, limit // (prompt_length + longest))
        pack = [index for index in waiting[:room] if longest - len(completions[index]) <= _MOST_PADDING]
        yield pack
        waiting = waiting[len(pack) :]


class _Pass:
    """Sequences that go through mlx-lm's blocks together, after the same keys and values."""

    def __init__(
        self, network: Network, sequences: Sequence[Tokens], past: Sequence[KeysAndValues], heartbeat: Heartbeat
    ) -> None:
        self._blocks, self._past, self._heartbeat = network.model.layers, past, heartbeat
        lengths = np.array([len(tokens) for tokens in sequences])
        real = np.arange(lengths.max()) < lengths[:, None]  # padding comes last, where no real token attends to it
        padded = np.zeros(real.shape, np.int32)
        padded[real] = np.concatenate(sequences)
        self._real = tuple(map(mx.array, real.nonzero()))

        hidden = network.model.model.embed_tokens(mx.array(padded))  # (sequences, longest, width)
        self._inputs: list[mx.array] = []
        self.keys_and_values: list[KeysAndValues] = []  # kept only by a pass that has no past
        for block, earlier in zip(self._blocks, past, strict=True):
            self._inputs.append(hidden)
            hidden, *kept = _through(block, hidden, *earlier)
            self.keys_and_values.append(kept)
            _advance(self._inputs[-1], [hidden, kept], heartbeat)
        self.output = hidden[self._real]  # (tokens, width)

    def backward(
        self, output_slope: mx.array, gradients: Gradients, kept_slopes: Sequence[KeysAndValues] = ()
    ) -> list[KeysAndValues]:
        """Add to `gradients`, and return the past's slopes. `kept_slopes` are for this pass's own keys and values."""
        slope = mx.zeros_like(self._inputs[0])
        slope[self._real] = output_slope.astype(slope.dtype)
        kept_slopes = kept_slopes or tree_map(mx.zeros_like, self.keys_and_values)
        past_slopes: list[KeysAndValues] = []
        for index in reversed(range(len(self._blocks))):
            inputs = [self._inputs.pop(), *self._past[index]]
            slopes = [slope, *kept_slopes[index]]
            (slope, *of_past), of_adapter = _back_through(self._blocks[index], inputs, slopes)
            past_slopes.insert(0, of_past)
            names = [f"model.layers.{index}.{name}" for name in of_adapter]
            for name, gradient in zip(names, of_adapter.values(), strict=True):
                gradients[name] = gradients[name] + gradient
            _advance(slopes, [slope, of_past, [gradients[name] for name in names]], self._heartbeat)
        return past_slopes


def _through(block: Any, hidden: mx.array, *past: mx.array) -> list[mx.array]:
    """A block's output; and its keys and values too, unless it was given earlier ones."""
    cache = ConcatenateKVCache()
    if past:
        cache.state = [mx.broadcast_to(part, (len(hidden), *part.shape[1:])) for part in past]
    output = block(hidden, "causal", cache)
    return [output] if past else [output, *cache.state]


def _back_through(block: Any, inputs: list[mx.array], slopes: list[mx.array]) -> tuple[list[mx.array], Gradients]:
    """From the slopes of what `_through` returns, those of its inputs and of the block's adapter."""
    adapter: Gradients = dict(tree_flatten(block.trainable_parameters()))

    def compute(*arrays: mx.array) -> list[mx.array]:
        block.update(tree_unflatten(list(zip(adapter, arrays[len(inputs) :], strict=True))))
        return _through(block, *arrays[: len(inputs)])

    try:
        _, found = mx.vjp(compute, [*inputs, *adapter.values()], slopes)
    finally:
        block.update(tree_unflatten(list(adapter.items())))
    return found[: len(inputs)], dict(zip(adapter, found[len(inputs) :], strict=True))


def _score(
    network: Network,
    hidden: mx.array,
    completions: Sequence[Tokens],
    temperature: float,
    heartbeat: Heartbeat,
    *,
    with_slopes: bool,
) -> tuple[list[np.ndarray], list[mx.array]]:
    """The tokens' log-probabilities, and the derivative of each by its row of `hidden`. No logits outlive a chunk."""
    targets = mx.array(np.concatenate(completions))
    rows = max(1, _LOGITS_AT_ONCE // network.model.args.vocab_size)
    logprobs: list[mx.array] = []
    slopes: list[mx.array] = []
    for start in range(0, len(hidden), rows):
        chunk, tokens = hidden[start : start + rows], targets[start : start + rows]

        def score(chunk: mx.array, tokens: mx.array = tokens) -> mx.array:
            return logprobs_of(tokens, network.logits(network.model.model.norm(chunk), temperature))

        scored, slope = mx.vjp(score, [chunk], [mx.ones(len(chunk))]) if with_slopes else ([score(chunk)], [])
        _advance([logprobs[-1:], slopes[-1:]], [scored, slope], heartbeat)
        logprobs += scored
        slopes += slope
    return np.split(np.array(mx.concatenate(logprobs)), list(accumulate(map(len, completions)))[:-1]), slopes


def _advance(previous: Any, upcoming: Any, heartbeat: Heartbeat) -> None:
    """Keep one piece of work queued behind the running one: the device never idles, and memory holds just the two."""
    mx.async_eval(upcoming)
    mx.eval(previous)
    heartbeat()
