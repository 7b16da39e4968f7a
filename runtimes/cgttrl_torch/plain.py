"""The plain path: stock transformers and peft. It runs any causal model, and is the fast path's reference."""

import inspect
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import peft
import torch
import transformers
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from cgttrl.adapter import Adapter
from cgttrl.engine.embedding import embed_in_batches, padded
from cgttrl.objective import Batch, Objective, Tokens, token_weights
from cgttrl.runtime import Completion, Heartbeat, OnTokens, Prompt, Sampling, ignore
from cgttrl_torch.hardware import dtype_name
from cgttrl_torch.learner import TorchLearner
from cgttrl_torch.logits import choose_tokens, score_tokens
from cgttrl_torch.stock import load_model, quietly

_SCORED_TOGETHER = 64  # rows of float32 logits
_SAMPLED_TOGETHER = 16
_EMBEDDED_TOGETHER = 1024  # tokens


class PlainRuntime(TorchLearner):
    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        self.description = f"torch, plain path, {device}, {dtype_name(dtype)}"
        self._model = load_model(folder, dtype).to(device).eval()
        self._model.generation_config = transformers.GenerationConfig()  # or the model's own would bend the odds
        self._peft: Any = None
        head = self._model.get_output_embeddings()
        # State-space layers use their output weights directly, so peft refuses to adapt those.
        state_space = any("mixer" in type(module).__name__.lower() for module in self._model.modules())
        shapes = {
            name: (module.nf, module.nx) if isinstance(module, Conv1D) else (module.out_features, module.in_features)
            for name, module in self._model.named_modules()
            if isinstance(module, torch.nn.Linear | Conv1D) and module is not head
            if not (state_space and name.endswith(".out_proj"))
        }
        super().__init__(shapes, device)

    def _attach(self, adapter: Adapter | None) -> None:
        if self._peft:
            self._model, self._peft = self._peft.unload(), None
        if adapter:
            config = peft.LoraConfig(r=adapter.rank, lora_alpha=adapter.alpha, target_modules=list(self.layer_shapes))
            with quietly():
                self._peft = peft.get_peft_model(self._model, config).eval()
            parameters = dict(self._peft.named_parameters())
            for name, tensor in self._tensors.items():
                parameter = parameters[name.removesuffix("weight") + "default.weight"]
                parameter.data, parameter.grad = tensor, self._gradients[name]

    def sample(
        self, prompts: Sequence[Prompt], sampling: Sampling, on_tokens: OnTokens = ignore
    ) -> list[list[Completion]]:
        done: list[Completion] = []

        def report(newest: Sequence[int], ended: int) -> None:
            on_tokens(newest, len(done) + ended)

        for prompt in prompts:
            for first in range(0, sampling.group_size, _SAMPLED_TOGETHER):
                samples = range(first, min(first + _SAMPLED_TOGETHER, sampling.group_size))
                done += self._generate(prompt, samples, sampling, report)
        return [done[start : start + sampling.group_size] for start in range(0, len(done), sampling.group_size)]

    def _generate(self, prompt: Prompt, samples: range, sampling: Sampling, on_tokens: OnTokens) -> list[Completion]:
        """`generate` knows every architecture's cache. It runs greedily, on scores that leave it only our choice."""
        draws = np.stack([prompt.draws(sample, sampling.max_tokens) for sample in samples], axis=1)
        tokens: list[list[int]] = [[] for _ in samples]
        logprobs: list[list[float]] = [[] for _ in samples]

        def finished(row: int) -> bool:
            return bool(tokens[row]) and tokens[row][-1] in sampling.end_ids

        def choose(so_far: Tensor, logits: Tensor) -> Tensor:
            draw = torch.from_numpy(draws[so_far.shape[1] - len(prompt.tokens)]).to(self.device)
            chosen, scores = choose_tokens(logits, sampling.temperature, draw)
            running = [row for row in range(len(samples)) if not finished(row)]
            for row in running:
                tokens[row].append(int(chosen[row]))
                logprobs[row].append(float(scores[row]))
            on_tokens([tokens[row][-1] for row in running], len(samples) - len(running))
            return torch.full_like(logits, -torch.inf).scatter_(-1, chosen[:, None], 0.0)

        inputs = torch.tensor([prompt.tokens] * len(samples), device=self.device)
        with quietly():
            self._model.generate(
                inputs,
                attention_mask=torch.ones_like(inputs),
                logits_processor=[choose],
                max_new_tokens=sampling.max_tokens,
                do_sample=False,
                eos_token_id=sorted(sampling.end_ids) or None,
                pad_token_id=min(sampling.end_ids, default=0),
            )
        return [Completion(tokens[row], logprobs[row], finished(row)) for row in range(len(samples))]

    @torch.no_grad()
    def logprobs(
        self, prompt: Tokens, completions: Sequence[Tokens], temperature: float, *, adapted: bool = True
    ) -> list[np.ndarray]:
        with self._peft.disable_adapter() if self._peft and not adapted else nullcontext():
            return [self._score(self._logits(prompt, tokens), tokens, temperature) for tokens in completions]

    @torch.enable_grad()
    def accumulate(self, batch: Batch, objective: Objective, heartbeat: Heartbeat = ignore) -> list[np.ndarray]:
        scores = []
        for index, rollout in enumerate(batch.rollouts):
            heartbeat()
            logits = self._logits(batch.prompt, rollout.tokens)
            slopes = logits.detach().clone()
            scores.append(self._score(slopes, rollout.tokens, objective.temperature))
            weights = torch.from_numpy(token_weights(objective, batch, index, scores[-1])).to(self.device)
            slopes[0, -len(weights) :] *= weights[:, None]
            slopes[0, : -len(weights)] = 0
            logits.backward(slopes)
            del logits, slopes
        return scores

    @torch.no_grad()
    def embed(self, texts: Sequence[Tokens], heartbeat: Heartbeat = ignore) -> np.ndarray:
        def last_states(batch: Sequence[Tokens]) -> np.ndarray:
            with quietly():
                states = self._model.base_model(torch.from_numpy(padded(batch)).to(self.device), use_cache=False)[0]
            return states[range(len(batch)), [len(text) - 1 for text in batch]].float().cpu().numpy()

        with self._peft.disable_adapter() if self._peft else nullcontext():
            return embed_in_batches(last_states, texts, _EMBEDDED_TOGETHER, heartbeat)

    def _logits(self, prompt: Tokens, tokens: Tokens) -> Tensor:
        """(1, rows, vocabulary), ending with the rows that predict `tokens`."""
        inputs = torch.tensor([[*prompt, *tokens[:-1]]], device=self.device)
        trims = "logits_to_keep" in inspect.signature(self._model.forward).parameters
        with quietly():
            return self._model(inputs, use_cache=False, **{"logits_to_keep": len(tokens)} if trims else {}).logits

    def _score(self, logits: Tensor, tokens: Tokens, temperature: float) -> np.ndarray:
        rows, targets = logits[0, -len(tokens) :], torch.tensor(tokens, device=self.device)
        chunks = zip(rows.split(_SCORED_TOGETHER), targets.split(_SCORED_TOGETHER), strict=True)
        return torch.cat([score_tokens(chunk, temperature, picked) for chunk, picked in chunks]).cpu().numpy()
