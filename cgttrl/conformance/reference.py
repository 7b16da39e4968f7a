"""Holding a runtime to stock transformers with peft."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import peft
import torch
import transformers

from cgttrl.adapter import Adapter
from cgttrl.conformance.tiny import active_adapter, random_tokens
from cgttrl.objective import Batch, Objective, Rollout, Tokens
from cgttrl.runtime import Embedder, Hardware, Optimizer, Prompt, Runtime, Sampling
from cgttrl.runtimes import find_provider

TEMPERATURE = 0.7


@dataclass(frozen=True)
class Engine:
    """One way that a runtime computes, and how far it may stray from float32."""

    start: Callable[[Path], Runtime]
    logprob_error: float = 1e-5  # on average
    gradient_error: float = 1e-4  # as a share of the gradient's length

    @classmethod
    def named(cls, runtime: str, precision: str = "auto", **errors: float) -> "Engine":
        """A runtime that is installed under this name."""
        return cls(lambda folder: find_provider(runtime).load(folder, Hardware(precision=precision)), **errors)


class Stock:
    """Loads an adapter from its PEFT folder, and runs one whole sequence at a time."""

    def __init__(self, folder: Path, adapter_folder: Path) -> None:
        base = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, use_kernels=False)
        self.model = peft.PeftModel.from_pretrained(base, adapter_folder, is_trainable=True).eval()

    @classmethod
    def with_adapter(cls, folder: Path, adapter: Adapter) -> "Stock":
        with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            adapter.save(Path(scratch), base_model=str(folder))
            return cls(folder, Path(scratch))

    def logprobs(self, prompt: Tokens, tokens: Tokens, temperature: float) -> torch.Tensor:
        logits = self.model(torch.tensor([[*prompt, *tokens]])).logits[0, len(prompt) - 1 : -1]
        return (logits / temperature).log_softmax(-1)[range(len(tokens)), tokens]

    @torch.no_grad()
    def embedding(self, text: Tokens) -> np.ndarray:
        with self.model.disable_adapter():
            return self.model(torch.tensor([text]), output_hidden_states=True).hidden_states[-1][0, -1].numpy()

    def gradient(self, batch: Batch, temperature: float) -> np.ndarray:
        """Of the policy-gradient loss, flat, in the order of the tensors' names."""
        for rollout in batch.rollouts:
            logprobs = self.logprobs(batch.prompt, rollout.tokens, temperature)
            (-rollout.advantage * logprobs.sum() / batch.trained_tokens).backward()
        trained = sorted((name, p) for name, p in self.model.named_parameters() if p.requires_grad)
        return np.concatenate([p.grad.ravel() if p.grad is not None else np.zeros(p.numel()) for _, p in trained])


def take_gradient(runtime: Runtime) -> np.ndarray:
    """What has been accumulated, which clears it. After one update, AdamW's mean is a tenth of it."""
    runtime.set_optimizer_state({})
    runtime.step(Optimizer(learning_rate=0.0, max_gradient_norm=math.inf))
    return 10 * runtime.get_optimizer_state()["mean"]


def relative_error(got: np.ndarray, wanted: np.ndarray) -> float:
    return float(np.linalg.norm(got - wanted) / np.linalg.norm(wanted))


def batch_of(prompt_length: int, lengths: Sequence[int]) -> Batch:
    rollouts = [Rollout(random_tokens(n, seed=i), advantage=(-1) ** i * (i + 1)) for i, n in enumerate(lengths)]
    return Batch(random_tokens(prompt_length), rollouts)


class Comparison:
    """A runtime and the stock model, under the same non-zero adapter."""

    def __init__(self, engine: Engine, folder: Path) -> None:
        self.engine, self.runtime = engine, engine.start(folder)
        adapter = active_adapter(self.runtime.layer_shapes)
        self.runtime.set_adapter(adapter)
        self.stock = Stock.with_adapter(folder, adapter)

    def check_learner(self, batch: Batch) -> None:
        with torch.no_grad():
            wanted = np.concatenate([self.stock.logprobs(batch.prompt, r.tokens, TEMPERATURE) for r in batch.rollouts])
        scored = self.runtime.logprobs(batch.prompt, [rollout.tokens for rollout in batch.rollouts], TEMPERATURE)
        trained = self.runtime.accumulate(batch, Objective(temperature=TEMPERATURE))
        assert abs(np.concatenate(scored) - wanted).mean() < self.engine.logprob_error
        assert abs(np.concatenate(trained) - wanted).mean() < self.engine.logprob_error
        error = relative_error(take_gradient(self.runtime), self.stock.gradient(batch, TEMPERATURE))
        assert error < self.engine.gradient_error

    def check_embedder(self, lengths: Sequence[int]) -> None:
        assert isinstance(self.runtime, Embedder)
        texts = [random_tokens(length, seed) for seed, length in enumerate(lengths)]
        vectors = self.runtime.embed(texts)
        assert vectors.dtype == np.float32 and self.runtime.embed([]).shape == (0, vectors.shape[1])
        for text, vector in zip(texts, vectors, strict=True):
            assert relative_error(vector, self.stock.embedding(text)) < self.engine.gradient_error

    def check_sampler(self, prompts: Sequence[Prompt], group_size: int, max_tokens: int, end_ids: Tokens) -> None:
        sampling = Sampling(
            group_size=group_size, max_tokens=max_tokens, temperature=TEMPERATURE, end_ids=frozenset(end_ids)
        )
        groups = self.runtime.sample(prompts, sampling)
        with torch.no_grad():
            errors = [
                abs(self.stock.logprobs(prompt.tokens, completion.tokens, TEMPERATURE).numpy() - completion.logprobs)
                for prompt, group in zip(prompts, groups, strict=True)
                for completion in group
            ]
        assert len(errors) == len(prompts) * group_size
        assert np.concatenate(errors).mean() < self.engine.logprob_error
