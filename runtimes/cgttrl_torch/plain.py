"""The plain path: stock transformers and peft. It runs any causal model, and is the fast path's reference."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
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
from cgttrl.objective import Batch, Objective, Tokens
from cgttrl.pretrained import restrained
from cgttrl.runtime import Completion, Heartbeat, OnTokens, Optimizer, Prompt, Sampling, ignore
from cgttrl_torch.hardware import dtype_name
from cgttrl_torch.learner import Shapes, TorchLearner
from cgttrl_torch.logits import choose_tokens
from cgttrl_torch.plain_training import ChangedModel, backpropagate, score
from cgttrl_torch.stock import load_model

_SAMPLED_TOGETHER = 16
_EMBEDDED_TOGETHER = 1024  # tokens


class PlainRuntime(TorchLearner):
    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        self.description = f"torch, plain path, {device}, {dtype_name(dtype)}"
        self._model = load_model(folder, dtype, device)
        self._model.generation_config = transformers.GenerationConfig()  # or the model's own would bend the odds
        self._peft: Any = None
        self._changed: ChangedModel | None = None
        self._shapes = {name: tuple(parameter.shape) for name, parameter in self._model.named_parameters()}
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

    def _parameter_shapes(self) -> Shapes:
        return self._shapes

    def trainable_module(self) -> torch.nn.Module:
        return self._model

    def _attach(self, adapter: Adapter | None) -> None:
        if self._peft:
            self._model, self._peft = self._peft.unload(), None
        if self._changed:
            self._model, self._changed = self._changed.unload(), None
        if adapter and adapter.all_weights:
            self._changed = ChangedModel(self._model)
            self._changed.apply(self._tensors)
        elif adapter:
            config = peft.LoraConfig(r=adapter.rank, lora_alpha=adapter.alpha, target_modules=list(self.layer_shapes))
            with restrained():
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
        with restrained():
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

    def _without_adapter(self) -> AbstractContextManager[None]:
        if self._changed:
            return self._changed.undone()
        return self._peft.disable_adapter() if self._peft else nullcontext()

    def logprobs(
        self, prompt: Tokens, completions: Sequence[Tokens], temperature: float, *, adapted: bool = True
    ) -> list[np.ndarray]:
        with nullcontext() if adapted else self._without_adapter():
            return [score(self._model, prompt, tokens, temperature) for tokens in completions]

    def accumulate(self, batch: Batch, objective: Objective, heartbeat: Heartbeat = ignore) -> list[np.ndarray]:
        if self._changed:
            self._check_room_to_train(self._model.dtype)
            return self._changed.accumulate(self._gradients, batch, objective, heartbeat)
        return backpropagate(self._model, batch, objective, heartbeat)

    def step(self, optimizer: Optimizer) -> float:
        norm = super().step(optimizer)
        if self._changed:
            self._changed.apply(self._tensors)
        return norm

    @torch.no_grad()
    def embed(self, texts: Sequence[Tokens], heartbeat: Heartbeat = ignore) -> np.ndarray:
        def last_states(batch: Sequence[Tokens]) -> np.ndarray:
            with restrained():
                states = self._model.base_model(torch.from_numpy(padded(batch)).to(self.device), use_cache=False)[0]
            return states[range(len(batch)), [len(text) - 1 for text in batch]].float().cpu().numpy()

        with self._without_adapter():
            return embed_in_batches(last_states, texts, _EMBEDDED_TOGETHER, heartbeat)
