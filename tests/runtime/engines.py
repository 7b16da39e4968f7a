"""Every way that the torch runtime can compute, and stock transformers with peft to hold them to."""

import numpy as np
import peft
import pytest
import torch
import transformers

from cgttrl_torch.fast.architecture import read_architecture
from cgttrl_torch.fast.backend import Backend
from cgttrl_torch.fast.cpu.backend import CpuBackend
from cgttrl_torch.fast.runtime import FastRuntime
from cgttrl_torch.hardware import has_bfloat16, has_int8
from cgttrl_torch.plain import PlainRuntime

CPU = torch.device("cpu")
# The most that a log-probability may be off on average, and a gradient as a share of its length.
TOLERANCES = {torch.float32: (1e-5, 1e-4), torch.bfloat16: (0.03, 0.04), torch.int8: (0.08, 0.1)}


def _engine(kind, device="cpu", dtype=torch.float32, present=True):
    name = f"{kind}-{device}-{str(dtype).removeprefix('torch.')}"
    return pytest.param(
        (kind, device, dtype), id=name, marks=pytest.mark.skipif(not present, reason="no such hardware")
    )


_GPUS = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
EXACT = [_engine("plain"), _engine("torch"), _engine("kernels")]
EXACT += [_engine(kind, gpu) for gpu, present in _GPUS.items() if present for kind in ("plain", "torch")]
ROUNDED = [
    _engine("torch", dtype=torch.bfloat16),
    _engine("kernels", dtype=torch.bfloat16, present=has_bfloat16(CPU)),
    _engine("kernels", dtype=torch.int8, present=has_int8()),
    *(_engine("torch", gpu, torch.bfloat16) for gpu, present in _GPUS.items() if present),
]


def start(engine, folder):
    kind, device, dtype = engine
    if kind == "plain":
        return PlainRuntime(folder, torch.device(device), dtype)
    architecture = read_architecture(folder)
    backend = (
        CpuBackend(architecture, dtype) if kind == "kernels" else Backend(architecture, torch.device(device), dtype)
    )
    return FastRuntime(folder, backend)


class Stock:
    """Loads an adapter from its PEFT folder, and runs one whole sequence at a time."""

    def __init__(self, folder, adapter_folder):
        base = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        self.model = peft.PeftModel.from_pretrained(base, adapter_folder, is_trainable=True).eval()

    def logprobs(self, prompt, tokens, temperature):
        logits = self.model(torch.tensor([[*prompt, *tokens]])).logits[0, len(prompt) - 1 : -1]
        return (logits / temperature).log_softmax(-1)[range(len(tokens)), tokens]

    def gradient(self, batch, temperature):
        """Of the policy-gradient loss, flat, in the order of the tensors' names."""
        for rollout in batch.rollouts:
            logprobs = self.logprobs(batch.prompt, rollout.tokens, temperature)
            (-rollout.advantage * logprobs.sum() / batch.trained_tokens).backward()
        trained = sorted((name, p) for name, p in self.model.named_parameters() if p.requires_grad)
        return np.concatenate([p.grad.ravel() if p.grad is not None else np.zeros(p.numel()) for _, p in trained])


def gradient_of(runtime):
    return runtime._flat_gradient.cpu().numpy()


def relative_error(got, wanted):
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)
