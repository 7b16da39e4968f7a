"""Loading a model with stock transformers."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from cgttrl.errors import InputError


def load_model(folder: Path, dtype: torch.dtype | str) -> Any:
    try:
        with quietly():
            loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(
                folder, dtype=dtype, use_safetensors=True, trust_remote_code=False, output_loading_info=True
            )
    except (OSError, ValueError, ImportError, RuntimeError, SafetensorError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"transformers cannot load {folder} as a causal language model: {cause}") from error
    model, report = loaded
    if missing := sorted(report["missing_keys"]):  # transformers would fill them at random
        raise InputError(f"The weights in {folder} lack {missing[0]}. Fetch the model again, or choose a causal one.")
    return model.requires_grad_(False)


@contextmanager
def quietly() -> Iterator[None]:
    """The library prints nothing, and leaves the app's own logging as it found it."""
    log = transformers.utils.logging
    with ExitStack() as restore:
        restore.enter_context(warnings.catch_warnings(action="ignore"))
        restore.callback(log.set_verbosity, log.get_verbosity())
        log.set_verbosity(logging.CRITICAL)
        if log.is_progress_bar_enabled():
            restore.callback(log.enable_progress_bar)
            log.disable_progress_bar()
        yield
