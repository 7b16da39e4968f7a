"""Loading a model with transformers: quietly, and without the kernels that it would fetch from the hub and run."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from transformers.integrations import hub_kernels

from cgttrl.errors import InputError

_loading = ContextVar("loading", default=False)  # the app's own models still get their kernels
_fetch_kernel = hub_kernels.get_kernel_hub


def _fetch_unless_loading(name: str, *args: Any, **options: Any) -> Any:
    if _loading.get():
        raise ImportError(f"it needs the code in {name}, which cgttrl never fetches. Use a copy that is not quantised.")
    return _fetch_kernel(name, *args, **options)


# `use_kernels` covers only the optional ones. Quantised weights and some kinds of attention and experts ask here.
hub_kernels.get_kernel_hub = _fetch_unless_loading


def load_pretrained(kind: Any, folder: Path, dtype: torch.dtype | str, device: torch.device) -> tuple[Any, list[str]]:
    """A frozen model of this Auto class, and the weights that its files lack, which are filled at random."""
    safely = {"use_safetensors": True, "trust_remote_code": False, "use_kernels": False}
    loading = _loading.set(True)
    try:
        with quietly():
            model, report = kind.from_pretrained(folder, dtype=dtype, output_loading_info=True, **safely)
            model.requires_grad_(False).to(device)
            model(torch.zeros(1, 1, dtype=torch.long, device=device))  # some ask for a kernel on first use
    except (OSError, ValueError, ImportError, RuntimeError, SafetensorError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"transformers cannot load {folder}: {cause}") from error
    finally:
        _loading.reset(loading)
    return model, sorted(report["missing_keys"])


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
