"""Choosing a device and a precision, and telling what fits."""

import shutil
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import torch

from cgttrl.engine import memory
from cgttrl.errors import InputError
from cgttrl.runtime import Hardware

_PRECISIONS = {"bfloat16": torch.bfloat16, "float32": torch.float32, "int16": torch.int16, "int8": torch.int8}


def choose_device(hardware: Hardware) -> torch.device:
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    name = {"auto": present[0], "cuda": "cuda:0"}.get(hardware.device, hardware.device)
    if name not in present:
        raise InputError(f"This machine has no device {hardware.device!r}. Choose from: auto, {', '.join(present)}.")
    return torch.device(name)


def choose_dtype(hardware: Hardware, device: torch.device) -> torch.dtype:
    if hardware.precision == "auto":
        return torch.bfloat16 if has_bfloat16(device) else torch.float32
    if hardware.precision not in _PRECISIONS:
        raise InputError(f"There is no precision {hardware.precision!r}. Choose from: auto, {', '.join(_PRECISIONS)}.")
    if hardware.precision == "int16" and not (device.type == "cpu" and has_int16()):
        raise InputError("int16 needs the cpu device, and an x86 processor with AVX2. Use precision auto.")
    if hardware.precision == "int8" and not (device.type == "cpu" and has_int8()):
        raise InputError("int8 needs the cpu device, and an x86 processor with VNNI. Use precision auto.")
    return _PRECISIONS[hardware.precision]


def has_bfloat16(device: torch.device) -> bool:
    """In hardware: emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    if device.type == "mps":
        return torch.backends.mps.is_macos_or_newer(14, 0)
    # torch reports less than the processor has when ATEN_CPU_CAPABILITY caps it.
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.cpu.get_capabilities().get(
        "avx512_bf16", False
    )


def has_triton(device: torch.device) -> bool:
    """It comes with torch on Linux, but builds its launchers as C extensions, which slim systems cannot."""
    if device.type != "cuda" or torch.version.hip or not has_bfloat16(device) or not find_spec("triton"):
        return False
    return any(map(shutil.which, ("gcc", "clang"))) and Path(sysconfig.get_path("include"), "Python.h").exists()


def has_int16() -> bool:
    return torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


def prefers_int16(hardware: Hardware, device: torch.device) -> bool:
    """Where a model has kernels."""
    return hardware.precision == "auto" and device.type == "cpu" and has_int16() and not has_bfloat16(device)


def has_int8() -> bool:
    """Without VNNI, oneDNN's sums of bytes overflow."""
    features = torch.cpu.get_capabilities()
    return torch.backends.mkldnn.is_available() and any(features.get(name) for name in ("avx512_vnni", "avx_vnni"))


def total_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    if device.type == "mps":
        return torch.mps.recommended_max_memory()
    return memory.total_memory()


def working_memory(device: torch.device, weight_bytes: int) -> int:
    """For the sampler's cache, or for the learner's activations."""
    if device.type == "cpu":  # a laptop has other things to hold
        return min(total_memory(device) // 4, int(3.6e9))
    if device.type == "mps":
        return total_memory(device) // 4
    return max(total_memory(device) - weight_bytes, 0) * 6 // 10


def _bytes_per_parameter(dtype: torch.dtype) -> int:
    return max(dtype.itemsize, 2)  # int8 keeps a copy for each direction


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def check_fits(parameters: int, hardware: Hardware) -> None:
    device = choose_device(hardware)
    dtype = choose_dtype(hardware, device)
    cheaper = "bfloat16" if dtype == torch.float32 else None
    memory.check_room(parameters, _bytes_per_parameter(dtype), total_memory(device), cheaper)


def _describe_threads() -> str:
    import numba

    threads = torch.get_num_threads()
    numba.get_num_threads()  # makes it choose a thread pool
    torch.set_num_threads(threads)
    slow = numba.threading_layer() == "workqueue"
    return f"{threads}" + (" (install OpenMP, such as libgomp1, for twice the speed on the cpu)" if slow else "")


def describe() -> dict[str, str]:
    device = choose_device(Hardware())
    dtype = torch.int16 if prefers_int16(Hardware(), device) else choose_dtype(Hardware(), device)
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else torch.cpu.get_capabilities().get("cpu_name")
    largest = memory.most_parameters(_bytes_per_parameter(dtype), total_memory(device))
    return {
        "torch": torch.__version__,
        "device": f"{device} ({name})",
        "threads": _describe_threads(),
        "precision": dtype_name(dtype) + (" (int8 is available)" if device.type == "cpu" and has_int8() else ""),
        "memory": f"{total_memory(device) / 1e9:.1f} GB",
        "largest model": f"about {largest / 1e9:.1f} billion parameters",
    }
