"""The decoder's operations on an NVIDIA GPU: the kernels of this package, and torch's where a gradient is wanted."""

import torch
from torch import Tensor

from cgttrl.engine.architecture import Architecture
from cgttrl.engine.sampling import CacheSize
from cgttrl_torch.fast.backend import Backend
from cgttrl_torch.fast.cuda import rowwise
from cgttrl_torch.fast.cuda.attention import KernelCache
from cgttrl_torch.hardware import dtype_name


class CudaBackend(Backend):
    def __init__(self, architecture: Architecture, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(architecture, device, dtype)
        self.description = f"{device} kernels, {dtype_name(dtype)}"

    @staticmethod
    def supports(model: Architecture, dtype: torch.dtype) -> bool:
        """A page of wider heads, or of float32, would not fit in the shared memory of most cards."""
        return model.head_width in (64, 128) and dtype == torch.bfloat16

    def begin_work(self) -> None:
        """Triton launches on its thread's current device, wherever the tensors are."""
        if self.device.index is not None:
            torch.cuda.set_device(self.device)

    def normalize(self, hidden: Tensor) -> Tensor:
        if hidden.requires_grad:
            return super().normalize(hidden)
        return rowwise.normalize(hidden, self.architecture.norm_eps, self.dtype)

    def rotate(self, qkv: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
        if qkv.requires_grad:
            return super().rotate(qkv, cos, sin)
        return rowwise.rotate(qkv, cos, sin, self.architecture.heads * self.architecture.head_width)

    def gate(self, gate_and_up: Tensor) -> Tensor:
        return super().gate(gate_and_up) if gate_and_up.requires_grad else rowwise.gate(gate_and_up)

    def cache(self, size: CacheSize) -> KernelCache:
        return KernelCache(self.architecture, self.device, self.dtype)
