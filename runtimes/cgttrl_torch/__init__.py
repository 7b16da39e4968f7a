"""cgttrl's torch runtime, on CPU, CUDA and MPS."""

from pathlib import Path

import torch

from cgttrl.engine.architecture import read_architecture
from cgttrl.errors import InputError
from cgttrl.runtime import Hardware, Runtime
from cgttrl_torch.fast.backend import Backend
from cgttrl_torch.fast.runtime import FastRuntime
from cgttrl_torch.hardware import check_fits, choose_device, choose_dtype, describe, has_triton, prefers_int16

__all__ = ["check_fits", "describe", "load"]


def load(folder: Path, hardware: Hardware) -> Runtime:
    """The fastest way that this machine has to run this model. Each way imports only what it needs."""
    device = choose_device(hardware)
    dtype = choose_dtype(hardware, device)
    architecture = read_architecture(folder)
    if architecture and device.type == "cpu":
        from cgttrl_torch.fast.cpu.backend import CpuBackend

        for fastest in (torch.int16, dtype) if prefers_int16(hardware, device) else (dtype,):
            if CpuBackend.supports(architecture, fastest):
                return FastRuntime(folder, CpuBackend(architecture, fastest))
    if architecture and has_triton(device):
        from cgttrl_torch.fast.cuda.backend import CudaBackend

        if CudaBackend.supports(architecture, dtype):
            return FastRuntime(folder, CudaBackend(architecture, device, dtype))
    if not dtype.is_floating_point:
        shapes = "a Llama-, Qwen2- or Qwen3-shaped model of the usual widths"
        raise InputError(f"{hardware.precision} needs {shapes}. Use precision auto.")
    if architecture:
        return FastRuntime(folder, Backend(architecture, device, dtype))
    from cgttrl_torch.plain import PlainRuntime

    return PlainRuntime(folder, device, dtype)
