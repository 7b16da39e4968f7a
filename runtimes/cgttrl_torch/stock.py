"""Loading a causal language model with stock transformers."""

from pathlib import Path
from typing import Any

import torch
import transformers

from cgttrl.errors import InputError
from cgttrl.pretrained import load_pretrained

_HOST = torch.device("cpu")


def load_model(folder: Path, dtype: torch.dtype | str, device: torch.device = _HOST) -> Any:
    model, missing = load_pretrained(
        transformers.AutoModelForCausalLM, "a causal language model", folder, dtype, device
    )
    if missing:
        raise InputError(f"The weights in {folder} lack {missing[0]}. Fetch the model again, or choose a causal one.")
    return model
