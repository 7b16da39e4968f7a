"""A converted model behind the runtime seam."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from cgttrl.adapter import Adapter
from cgttrl.engine.learner import ArrayLearner
from cgttrl.engine.sampling import Capacity, sample
from cgttrl.objective import Batch, Objective, Tokens, token_weights
from cgttrl.runtime import Completion, Heartbeat, OnTokens, Prompt, Sampling, ignore
from cgttrl_onnx import lora
from cgttrl_onnx.decoder import Decoder
from cgttrl_onnx.passage import chunk_tokens
from cgttrl_onnx.sampling import OnnxDecoding
from cgttrl_onnx.store import StoredModel
from cgttrl_onnx.training import Learning, score_group

_ROWS_AT_ONCE = 64


class OnnxRuntime(ArrayLearner):
    def __init__(self, model: StoredModel) -> None:
        self.description = f"onnx, cpu, {model.precision}"
        self.decoder = Decoder(model)
        super().__init__(model.architecture.layer_shapes)

    def attach(self, adapter: Adapter | None) -> None:
        self.decoder.attach(adapter)

    def sample(
        self, prompts: Sequence[Prompt], sampling: Sampling, on_tokens: OnTokens = ignore
    ) -> list[list[Completion]]:
        decoder = self.decoder
        slots = decoder.working_bytes // (decoder.architecture.kv_values_per_token * decoder.cache_type.itemsize)
        capacity = Capacity(cached_tokens=slots, rows=_ROWS_AT_ONCE, prompt_tokens=chunk_tokens(decoder))
        return sample(lambda _: OnnxDecoding(decoder, sampling.temperature), capacity, prompts, sampling, on_tokens)

    def logprobs(
        self, prompt: Tokens, completions: Sequence[Tokens], temperature: float, *, adapted: bool = True
    ) -> list[np.ndarray]:
        attached = self.decoder.adapters
        try:
            if not adapted:
                self.attach(None)
            return score_group(self.decoder, prompt, completions, temperature)
        finally:
            self.decoder.adapters = attached

    def accumulate(self, batch: Batch, objective: Objective, heartbeat: Heartbeat = ignore) -> list[np.ndarray]:
        if self.adapter is None:
            raise RuntimeError("no adapter is set")
        learning = Learning(
            weigh=partial(token_weights, objective, batch),
            collect=partial(lora.add_gradients, self.adapter, self.gradients),
        )
        completions = [rollout.tokens for rollout in batch.rollouts]
        return score_group(self.decoder, batch.prompt, completions, objective.temperature, learning, heartbeat)
