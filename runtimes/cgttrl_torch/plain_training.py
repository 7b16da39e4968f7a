"""Log-probabilities and gradients from a transformers model, one completion at a time."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cgttrl.objective import Batch, Objective, Tokens, token_weights
from cgttrl.pretrained import restrained
from cgttrl.runtime import Heartbeat, ignore
from cgttrl_torch.logits import score_tokens

_SCORED_TOGETHER = 64  # rows of float32 logits


@torch.no_grad()
def score(model: Any, prompt: Tokens, tokens: Tokens, temperature: float) -> np.ndarray:
    return _score(_logits(model, prompt, tokens), tokens, temperature)


@torch.enable_grad()
def backpropagate(model: Any, batch: Batch, objective: Objective, heartbeat: Heartbeat = ignore) -> list[np.ndarray]:
    """`Learner.accumulate`, into the parameters' own `grad`, with one forward and backward pass for each rollout."""
    scores = []
    for index, rollout in enumerate(batch.rollouts):
        heartbeat()
        logits = _logits(model, batch.prompt, rollout.tokens)
        slopes = logits.detach().clone()
        scores.append(_score(slopes, rollout.tokens, objective.temperature))
        weights = torch.from_numpy(token_weights(objective, batch, index, scores[-1])).to(model.device)
        slopes[0, -len(weights) :] *= weights[:, None]
        slopes[0, : -len(weights)] = 0
        logits.backward(slopes)
        del logits, slopes
    return scores


def _logits(model: Any, prompt: Tokens, tokens: Tokens) -> Tensor:
    """(1, rows, vocabulary), ending with the rows that predict `tokens`."""
    inputs = torch.tensor([[*prompt, *tokens[:-1]]], device=model.device)
    trims = "logits_to_keep" in inspect.signature(model.forward).parameters
    with restrained():
        return model(inputs, use_cache=False, **{"logits_to_keep": len(tokens)} if trims else {}).logits


def _score(logits: Tensor, tokens: Tokens, temperature: float) -> np.ndarray:
    rows, targets = logits[0, -len(tokens) :], torch.tensor(tokens, device=logits.device)
    chunks = zip(rows.split(_SCORED_TOGETHER), targets.split(_SCORED_TOGETHER), strict=True)
    return torch.cat([score_tokens(chunk, temperature, picked) for chunk, picked in chunks]).cpu().numpy()


class ChangedModel:
    """A model that computes with its own weights plus float32 changes, which may be far finer than its precision."""

    def __init__(self, model: Any) -> None:
        self.model = model.requires_grad_(True)
        self._parameters = dict(model.named_parameters())
        self._base = {name: parameter.data for name, parameter in self._parameters.items()}

    def apply(self, changes: Mapping[str, Tensor]) -> None:
        for name, change in changes.items():
            self._parameters[name].data = (self._base[name] + change).to(self._base[name].dtype)

    def accumulate(
        self, gradients: Mapping[str, Tensor], batch: Batch, objective: Objective, heartbeat: Heartbeat
    ) -> list[np.ndarray]:
        try:
            scores = backpropagate(self.model, batch, objective, heartbeat)
            for name, gradient in gradients.items():
                if (more := self._parameters[name].grad) is not None:
                    gradient += more
            return scores
        finally:
            self.model.zero_grad()

    @contextmanager
    def undone(self) -> Iterator[None]:
        changed = {name: parameter.data for name, parameter in self._parameters.items()}
        self._use(self._base)
        try:
            yield
        finally:
            self._use(changed)

    def unload(self) -> Any:
        self._use(self._base)
        return self.model.requires_grad_(False)

    def _use(self, weights: Mapping[str, Tensor]) -> None:
        for name, weight in weights.items():
            self._parameters[name].data = weight
