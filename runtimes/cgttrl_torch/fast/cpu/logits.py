"""The functions of `cgttrl_torch.logits`, as kernels."""

import math
from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from cgttrl_torch.fast.cpu.arrays import raw
from cgttrl_torch.fast.cpu.simd import LANES, at, exp, highest, inline, kernel, load, maximum, splat, store, total


def choose_tokens(logits: Tensor, temperature: float, draws: Tensor) -> tuple[Tensor, Tensor]:
    tokens, logprobs = torch.empty(len(logits), dtype=torch.long), torch.empty_like(draws)
    _choose(raw(logits), float(temperature), raw(draws), raw(tokens), raw(logprobs))
    return tokens, logprobs


def score_tokens(logits: Tensor, temperature: float, tokens: Tensor) -> Tensor:
    logprobs = logits.new_empty(len(logits))
    _score(raw(logits), float(temperature), raw(tokens), raw(logprobs))
    return logprobs


@inline
def _odds(logits: Any, i: int, peak: float, temperature: float) -> Any:
    return exp((load(logits, i) - splat(peak)) * splat(1 / temperature))


@inline
def _peak_and_sum(logits: Any, count: int, temperature: float) -> tuple[float, float]:
    peaks, sums = splat(-np.inf), splat(0.0)
    for i in range(0, count, LANES):
        peaks = maximum(peaks, load(logits, i))
    peak = highest(peaks)
    for i in range(0, count, LANES):
        sums = sums + _odds(logits, i, peak, temperature)
    return peak, total(sums)


@kernel
def _choose(
    logits: np.ndarray, temperature: float, draws: np.ndarray, tokens: np.ndarray, logprobs: np.ndarray
) -> None:
    count, heat = logits.shape[1], temperature if temperature else 1.0
    for row in prange(len(logits)):
        x = at(logits, row * count)
        peak, odds_sum = _peak_and_sum(x, count, heat)
        token = _draw(x, count, peak, heat, np.float64(draws[row]) * odds_sum) if temperature else -1
        if token < 0:
            token = _first(x, count, peak)
        tokens[row], logprobs[row] = token, (x[token] - peak) / heat - math.log(odds_sum)


@inline
def _draw(logits: Any, count: int, peak: float, temperature: float, remaining: float) -> int:
    """The token at which the cumulative odds pass `remaining`, or -1 if rounding lets them fall short."""
    for start in range(0, count, LANES):
        odds = total(_odds(logits, start, peak, temperature))
        if odds <= remaining:
            remaining -= odds
            continue
        for token in range(start, start + LANES):
            remaining -= math.exp((logits[token] - peak) / temperature)
            if remaining < 0:
                return token
    return -1


@inline
def _first(logits: Any, count: int, value: float) -> int:
    for token in range(count):
        if logits[token] == value:
            return token
    return 0


@kernel
def _score(logits: np.ndarray, temperature: float, tokens: np.ndarray, logprobs: np.ndarray) -> None:
    count = logits.shape[1]
    for row in prange(len(logits)):
        x = at(logits, row * count)
        peak, odds_sum = _peak_and_sum(x, count, temperature)
        logprob = (x[tokens[row]] - peak) / temperature - math.log(odds_sum)
        for i in range(0, count, LANES):
            store(x, i, _odds(x, i, peak, temperature) * splat(-1 / (odds_sum * temperature)))
        logits[row, tokens[row]] = -math.expm1(logprob) / temperature
        logprobs[row] = logprob
