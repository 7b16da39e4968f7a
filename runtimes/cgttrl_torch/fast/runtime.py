"""The fast path behind the runtime seam."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

from cgttrl.adapter import Adapter
from cgttrl.engine.embedding import embed_in_batches
from cgttrl.engine.sampling import Capacity, sample
from cgttrl.engine.weights import Weights
from cgttrl.objective import Batch, Objective, Tokens, token_weights
from cgttrl.runtime import Completion, Heartbeat, OnTokens, Optimizer, Prompt, Sampling, ignore
from cgttrl_torch.fast.backend import Backend
from cgttrl_torch.fast.decoder import Decoder
from cgttrl_torch.fast.sampling import TorchDecoding
from cgttrl_torch.fast.training import score_group
from cgttrl_torch.learner import TorchLearner


class FastRuntime(TorchLearner):
    def __init__(self, folder: Path, backend: Backend) -> None:
        self.description = f"torch, fast path, {backend.description}"
        self.decoder = Decoder(backend, Weights(folder, "pt"))
        super().__init__(backend.architecture.layer_shapes, backend.device)

    def _attach(self, adapter: Adapter | None) -> None:
        for linear in self.decoder.linears:
            if adapter:
                linear.load_adapter(self._tensors, self._gradients, adapter.scale)
            else:
                linear.clear_adapter()

    @torch.no_grad()
    def sample(
        self, prompts: Sequence[Prompt], sampling: Sampling, on_tokens: OnTokens = ignore
    ) -> list[list[Completion]]:
        backend = self.decoder.backend
        slots = backend.memory_bytes // (backend.architecture.kv_values_per_token * backend.dtype.itemsize)
        capacity = Capacity(cached_tokens=slots, rows=backend.rows_at_once, prompt_tokens=backend.tokens_at_once)
        return sample(
            partial(TorchDecoding, self.decoder, sampling.temperature), capacity, prompts, sampling, on_tokens
        )

    def logprobs(
        self, prompt: Tokens, completions: Sequence[Tokens], temperature: float, *, adapted: bool = True
    ) -> list[np.ndarray]:
        if adapted:
            return score_group(self.decoder, prompt, completions, temperature, None, ignore)
        self._attach(None)
        try:
            return self.logprobs(prompt, completions, temperature)
        finally:
            self._attach(self._adapter)

    def accumulate(self, batch: Batch, objective: Objective, heartbeat: Heartbeat = ignore) -> list[np.ndarray]:
        if self._adapter is None:
            raise RuntimeError("no adapter is set")
        completions, weigh = [rollout.tokens for rollout in batch.rollouts], partial(token_weights, objective, batch)
        return score_group(self.decoder, batch.prompt, completions, objective.temperature, weigh, heartbeat)

    @torch.no_grad()
    def embed(self, texts: Sequence[Tokens], heartbeat: Heartbeat = ignore) -> np.ndarray:
        def last_states(batch: Sequence[Tokens]) -> np.ndarray:
            return self.decoder.last_states(batch).float().cpu().numpy()

        self._attach(None)
        try:
            return embed_in_batches(last_states, texts, self.decoder.backend.tokens_at_once, heartbeat)
        finally:
            self._attach(self._adapter)

    def step(self, optimizer: Optimizer) -> float:
        norm = super().step(optimizer)
        self._attach(self._adapter)
        return norm
