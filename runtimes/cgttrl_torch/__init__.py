"""cgttrl's torch runtime, on CPU, CUDA and MPS."""

from pathlib import Path

from cgttrl.runtime import Hardware, Runtime
from cgttrl_torch.hardware import check_fits, choose_device, choose_dtype, describe

__all__ = ["check_fits", "describe", "load"]


def load(folder: Path, hardware: Hardware) -> Runtime:
    from cgttrl_torch.plain import PlainRuntime

    device = choose_device(hardware)
    return PlainRuntime(folder, device, choose_dtype(hardware, device))
