"""Exports that transformers loads."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import peft
import torch
from safetensors import SafetensorError

from cgttrl.adapter import Adapter
from cgttrl.exporter import Text
from cgttrl.pretrained import restrained
from cgttrl_torch.stock import load_model


class Peft:
    usage = 'peft.AutoPeftModelForCausalLM.from_pretrained("{out}")'

    def write(self, model: Path, base_name: str, adapter: Adapter, out: Path) -> None:
        (out / "config.json").unlink()  # with one, transformers would look here for the whole model
        adapter.save(out, base_name if not Path(base_name).is_file() else str(model))

    def score(self, model: Path, out: Path, texts: Sequence[Text]) -> tuple[np.ndarray, np.ndarray]:
        base = load_model(model, torch.float32)
        return _logprobs(base, texts), _logprobs(_with_adapter(base, out), texts)


class Merged:
    """In float32: most of an adapter's changes are finer than bfloat16, and would round away."""

    usage = 'transformers.pipeline("text-generation", "{out}")'

    def write(self, model: Path, base_name: str, adapter: Adapter, out: Path) -> None:
        merged = load_model(model, torch.float32)
        with TemporaryDirectory(dir=out) as scratch, restrained():
            if adapter.all_weights:
                for name, change in adapter.tensors.items():
                    merged.get_parameter(name).add_(torch.tensor(change))
            else:
                adapter.save(Path(scratch), base_name)
                merged = _with_adapter(merged, Path(scratch)).merge_and_unload()
            try:
                merged.save_pretrained(out)
            except SafetensorError as error:  # as it reports a full disk
                raise OSError(f"The model cannot be written ({error}). Make room, and repeat the command.") from error

    def score(self, model: Path, out: Path, texts: Sequence[Text]) -> tuple[np.ndarray, np.ndarray]:
        return _logprobs(load_model(model, torch.float32), texts), _logprobs(load_model(out, "auto"), texts)


def _with_adapter(base: Any, folder: Path) -> Any:
    with restrained():
        return peft.PeftModel.from_pretrained(base, folder, torch_device="cpu").eval()


@torch.no_grad()
def _logprobs(model: Any, texts: Sequence[Text]) -> np.ndarray:
    scores = []
    for prompt, response in texts:
        with restrained():
            logits = model(torch.tensor([[*prompt, *response[:-1]]])).logits[0, len(prompt) - 1 :]
        scores.append(logits.float().log_softmax(-1)[range(len(response)), response].numpy())
    return np.concatenate(scores)
