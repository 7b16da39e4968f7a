"""Using transformers: quietly, and without the kernels that it would fetch from the hub and run."""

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

_restrained = ContextVar("restrained", default=False)  # the app's own models still get their kernels
_fetch_kernel = hub_kernels.get_kernel_hub


class _KernelRefused(InputError, ImportError):
    """transformers falls back on an ImportError where it can."""


def _fetch_unless_restrained(name: str, *args: Any, **options: Any) -> Any:
    if _restrained.get():
        raise _KernelRefused(
            f"The model needs the code in {name}, which cgttrl never fetches. Use a copy that is not quantised."
        )
    return _fetch_kernel(name, *args, **options)


# `use_kernels` covers only the optional ones. Quantised weights and some kinds of attention and experts ask here.
hub_kernels.get_kernel_hub = _fetch_unless_restrained


@contextmanager
def restrained() -> Iterator[None]:
    """For every call of a model too, since a layer may ask for a kernel only on some device or length of input."""
    log = transformers.utils.logging
    with ExitStack() as restore:
        restore.callback(_restrained.reset, _restrained.set(True))
        restore.enter_context(warnings.catch_warnings(action="ignore"))
        restore.callback(log.set_verbosity, log.get_verbosity())
        log.set_verbosity(logging.CRITICAL)
        if log.is_progress_bar_enabled():
            restore.callback(log.enable_progress_bar)
            log.disable_progress_bar()
        yield


def load_pretrained(
    kind: Any, called: str, folder: Path, dtype: torch.dtype | str, device: torch.device
) -> tuple[Any, list[str]]:
    """A frozen model of this Auto class, and the weights that its files lack, which are filled at random."""
    safely = {"use_safetensors": True, "trust_remote_code": False, "use_kernels": False}
    try:
        with restrained():
            model, report = kind.from_pretrained(folder, dtype=dtype, output_loading_info=True, **safely)
            model.requires_grad_(False).to(device)
    except (OSError, ValueError, ImportError, RuntimeError, SafetensorError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"transformers cannot load {folder} as {called}: {cause}") from error
    return model, sorted(report["missing_keys"])
