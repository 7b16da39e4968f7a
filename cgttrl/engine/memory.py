"""How much memory there is, and whether a model fits in it."""

from contextlib import suppress
from pathlib import Path

import psutil

from cgttrl.errors import InputError

_WORKING_BYTES = 1.5e9  # what adapting needs beside the weights, for a small model


def total_memory() -> int:
    """Not the free memory: batch sizes follow from this, and a resumed run must get the same ones."""
    with suppress(OSError, ValueError):  # a container's limit, if there is one
        return min(int(Path("/sys/fs/cgroup/memory.max").read_text()), psutil.virtual_memory().total)
    return psutil.virtual_memory().total


def most_parameters(bytes_each: float, total: int) -> float:
    """Of a model that `check_room` lets through."""
    return max(total - _WORKING_BYTES, 0) / bytes_each


def check_room(parameters: int, bytes_each: float, total: int, cheaper: str | None = None) -> None:
    """`cheaper` is a precision that would take less."""
    if (needed := parameters * bytes_each + _WORKING_BYTES) > total:
        remedy = "Choose a smaller model" + (f", or --precision {cheaper}" if cheaper else "")
        raise InputError(
            f"This model of {parameters / 1e9:.1f} billion parameters needs about {needed / 1e9:.1f} GB, and the "
            f"device has {total / 1e9:.1f} GB. {remedy}."
        )
