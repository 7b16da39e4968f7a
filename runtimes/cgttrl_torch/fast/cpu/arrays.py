"""Memory that torch and numba share."""

import math
import mmap
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor


def raw(tensor: Tensor) -> np.ndarray:
    """The same memory as an array, with bfloat16 as uint16. A tensor that is written to must be contiguous."""
    if tensor.dtype is torch.bfloat16:
        return tensor.contiguous().view(torch.uint16).numpy()
    return tensor.contiguous().numpy(force=True)


def scratch(*shape: int, dtype: np.dtype) -> np.ndarray:
    """Uninitialised, and aligned to a cache line, which NumPy's own arrays are not."""
    return torch.empty(*shape[:-1], shape[-1] * dtype.itemsize, dtype=torch.uint8).numpy().view(dtype)


def mapped_zeros(*shape: int, dtype: torch.dtype) -> Tensor:
    """Memory straight from the system: taken up only as it is written, and given back whole when it is dropped."""
    memory = mmap.mmap(-1, math.prod(shape) * dtype.itemsize, access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):  # where there are large pages, they save faults and address lookups
        memory.madvise(mmap.MADV_HUGEPAGE)
    return torch.frombuffer(memory, dtype=dtype).view(shape)
