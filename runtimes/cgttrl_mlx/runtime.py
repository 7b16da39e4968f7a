"""MLX behind the runtime seam."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import mlx.core as mx
import numpy as np
from mlx_lm.models.cache import BatchKVCache
from mlx_lm.utils import maybe_set_recommended_wired_limit

from cgttrl.adapter import Adapter
from cgttrl.engine.embedding import embed_in_batches, padded
from cgttrl.engine.learner import ArrayLearner
from cgttrl.engine.sampling import Capacity, sample
from cgttrl.objective import Batch, Objective, Tokens, token_weights
from cgttrl.runtime import Completion, Hardware, Heartbeat, OnTokens, Prompt, Sampling, ignore
from cgttrl_mlx.hardware import choose_device, total_memory
from cgttrl_mlx.loading import load_for
from cgttrl_mlx.network import Network, peft_name
from cgttrl_mlx.sampling import PREFILL_TOKENS, MlxDecoding
from cgttrl_mlx.training import score_group

_MOST_ROWS = 128
_STATE_VALUES_AT_ONCE = 2**22  # tokens times width, in training


class MlxRuntime(ArrayLearner):
    def __init__(self, folder: Path, hardware: Hardware) -> None:
        device = choose_device(hardware)
        # An ordinary stream serves only the thread that made it. This kind serves any, if they take turns.
        self._stream = mx.new_thread_unsafe_stream(mx.gpu if device == "mps" else mx.cpu)
        with self._working():
            model, precision = load_for(folder, hardware)
            self.network = Network(model)
        self.description = f"mlx, {device}, {precision}"
        spare_bytes = total_memory(device) - self.network.weight_bytes
        self.cached_tokens = spare_bytes // 4 // self.network.kv_bytes_per_token
        self.tokens_at_once = _STATE_VALUES_AT_ONCE // model.args.hidden_size
        super().__init__(self.network.layer_shapes)

    @contextmanager
    def _working(self) -> Iterator[None]:
        """Compute on this runtime's stream with its memory kept from paging, and leave nothing running or hoarded."""
        with mx.stream(self._stream):
            wired_limit = maybe_set_recommended_wired_limit()
            try:
                yield
            finally:
                mx.synchronize(self._stream)
                mx.clear_cache()
                if wired_limit is not None:
                    mx.set_wired_limit(wired_limit)

    def attach(self, adapter: Adapter | None) -> None:
        self._adapter_acts = bool(adapter and not adapter.is_idle())
        if adapter:
            self.network.load_adapter(adapter)

    def sample(
        self, prompts: Sequence[Prompt], sampling: Sampling, on_tokens: OnTokens = ignore
    ) -> list[list[Completion]]:
        # Every row holds a copy of its prompt, and is as long as the longest, so it is the rows that must be limited.
        longest = max((len(prompt.tokens) for prompt in prompts), default=0) + sampling.max_tokens + BatchKVCache.step
        rows = max(1, min(_MOST_ROWS, self.cached_tokens // longest))
        capacity = Capacity(cached_tokens=rows * longest, rows=rows, prompt_tokens=PREFILL_TOKENS)
        self.network.switch_adapter(on=self._adapter_acts)
        with self._working():
            decoding = MlxDecoding(self.network, sampling.temperature)
            return sample(lambda _: decoding, capacity, prompts, sampling, on_tokens)

    def logprobs(
        self, prompt: Tokens, completions: Sequence[Tokens], temperature: float, *, adapted: bool = True
    ) -> list[np.ndarray]:
        self.network.switch_adapter(on=adapted and self._adapter_acts)
        with self._working():
            return score_group(self.network, prompt, completions, temperature, None, ignore, self.tokens_at_once)[0]

    def embed(self, texts: Sequence[Tokens], heartbeat: Heartbeat = ignore) -> np.ndarray:
        def last_states(batch: Sequence[Tokens]) -> np.ndarray:
            states = self.network.model.model(mx.array(padded(batch)))
            last = mx.array([len(text) - 1 for text in batch])
            return np.array(states[mx.arange(len(batch)), last].astype(mx.float32))

        self.network.switch_adapter(on=False)
        with self._working():
            return embed_in_batches(last_states, texts, PREFILL_TOKENS, heartbeat)

    def accumulate(self, batch: Batch, objective: Objective, heartbeat: Heartbeat = ignore) -> list[np.ndarray]:
        if self.adapter is None:
            raise RuntimeError("no adapter is set")
        boost = batch.divisor  # in a float16 model, the slopes of a mean would underflow

        def weigh(index: int, logprobs: np.ndarray) -> np.ndarray:
            return boost * token_weights(objective, batch, index, logprobs)

        completions = [rollout.tokens for rollout in batch.rollouts]
        self.network.switch_adapter(on=True)
        with self._working():
            logprobs, gradients = score_group(
                self.network, batch.prompt, completions, objective.temperature, weigh, heartbeat, self.tokens_at_once
            )
            for name, gradient in gradients.items():
                self.gradients[peft_name(name)] += np.array(gradient).T / boost
        return logprobs
