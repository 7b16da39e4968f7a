"""Log-probabilities and gradients of a group, with its prompt computed once.

The prompt runs forward. The completions then run forward and backward a few at a time, leaving slopes on the prompt's
keys and values. Last, those flow back through the prompt. Of anything longer than a chunk, only the last chunk keeps
its tape, and the others run forward again when their turn comes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from cgttrl.engine.training import Weigh, packs_of
from cgttrl.objective import Tokens
from cgttrl.runtime import Heartbeat, ignore
from cgttrl_onnx.decoder import Decoder, Tape
from cgttrl_onnx.passage import Passage, chunk_tokens
from cgttrl_onnx.session import Arrays

_LOGITS_AT_ONCE = 2**23
_FAINTEST_LOGIT = -50  # below the likeliest; fainter odds would become denormal numbers, which are slow


@dataclass(frozen=True)
class Learning:
    weigh: Weigh
    collect: Callable[[int, Arrays], None]  # takes a layer's index and its adapter's slopes


def score_group(
    decoder: Decoder,
    prompt: Tokens,
    completions: Sequence[Tokens],
    temperature: float,
    learning: Learning | None = None,
    heartbeat: Heartbeat = ignore,
) -> list[np.ndarray]:
    """Each completion's log-probabilities. With `learning`, also backpropagate `sum(weight * logp)`."""
    prefix, packs = len(prompt) - 1, list(packs_of(completions, chunk_tokens(decoder)))
    passage = Passage(decoder, prefix, max(sum(map(len, pack)) for pack in packs), heartbeat)
    head = _Head(decoder, temperature, heartbeat)
    shared = _Stretch(passage, prompt[:-1], range(prefix), learning)
    scores: list[np.ndarray] = []
    for pack in packs:
        # Every completion starts from the prompt's last token.
        inputs = [token for tokens in pack for token in [prompt[-1], *tokens][:-1]]
        stretch = _Stretch(passage, inputs, [prefix + i for tokens in pack for i in range(len(tokens))], learning)
        targets = np.array([token for tokens in pack for token in tokens], np.int64)
        logprobs, slopes = head.score(stretch.states, targets, with_slopes=learning is not None)
        first = len(scores)
        scores += np.split(logprobs, np.cumsum([len(tokens) for tokens in pack]))[:-1]
        if learning and pack:
            weights = np.concatenate([learning.weigh(index, scores[index]) for index in range(first, len(scores))])
            stretch.backward(slopes * weights[:, None], learning)
    if learning:
        shared.backward(np.zeros_like(shared.states), learning)
    return scores


class _Stretch:
    """Tokens that have run forward."""

    def __init__(self, passage: Passage, tokens: Tokens, positions: Sequence[int], learning: Learning | None) -> None:
        self._passage, self._chunks = passage, passage.chunks(tokens, positions)
        self._tape: Tape = []
        states = [np.empty((0, passage.width), np.float32)]
        for chunk in self._chunks:
            states.append(passage.forward(chunk, self._tape if learning and chunk is self._chunks[-1] else None))
        self.states = np.concatenate(states)

    def backward(self, slope: np.ndarray, learning: Learning) -> None:
        for chunk in reversed(self._chunks):
            slope, last = np.split(slope, [-len(chunk.tokens)])
            self._passage.backward(chunk, self._tape, last, learning.collect)


@dataclass(frozen=True)
class _Head:
    decoder: Decoder
    temperature: float
    heartbeat: Heartbeat

    def score(self, states: np.ndarray, targets: np.ndarray, *, with_slopes: bool) -> tuple[np.ndarray, np.ndarray]:
        """The targets' log-probabilities, and the derivative of each by its state. No logits outlive their rows."""
        logprobs, slopes = np.empty(len(targets), np.float32), np.zeros_like(states)
        at_once = max(1, _LOGITS_AT_ONCE // self.decoder.architecture.vocabulary)
        for start in range(0, len(targets), at_once):
            self.heartbeat()
            rows = slice(start, start + at_once)
            logits = self.decoder.logits(states[rows])
            for index, row in enumerate(logits, start):  # one at a time, a row stays in the processor's cache
                logprobs[index] = self._turn_into_slope(row, targets[index])
            if with_slopes:
                slopes[rows] = self.decoder.logits_backward(states[rows], logits)
        return logprobs, slopes

    def _turn_into_slope(self, logits: np.ndarray, target: int) -> float:
        """Return the target's log-probability, and leave its derivative in place of the logits."""
        logits -= logits.max()
        logits /= self.temperature
        chosen = logits[target]
        odds = np.exp(np.maximum(logits, _FAINTEST_LOGIT, out=logits), out=logits)
        total = odds.sum()
        odds *= -1 / (total * self.temperature)
        odds[target] += 1 / self.temperature
        return chosen - np.log(total)
