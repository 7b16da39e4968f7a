"""Choosing a device and a precision, and telling what fits."""

from importlib.metadata import version

import mlx.core as mx

from cgttrl.engine import memory
from cgttrl.errors import InputError
from cgttrl.runtime import Hardware

FLOATS = {"float32": mx.float32, "bfloat16": mx.bfloat16}
BITS = {"int8": 8, "int4": 4}


def choose_device(hardware: Hardware) -> str:
    present = ["mps", "cpu"] if mx.metal.is_available() else ["cpu"]
    if hardware.device not in ("auto", *present):
        raise InputError(f"MLX has no device {hardware.device!r} here. Choose from: auto, {', '.join(present)}.")
    return present[0] if hardware.device == "auto" else hardware.device


def choose_float(hardware: Hardware) -> str:
    """The type of the activations, and of every weight that is not quantised."""
    if hardware.precision not in (known := ("auto", *FLOATS, *BITS)):
        raise InputError(f"MLX has no precision {hardware.precision!r}. Choose from: {', '.join(known)}.")
    if hardware.precision in FLOATS:
        return hardware.precision
    return "bfloat16" if choose_device(hardware) == "mps" else "float32"


def total_memory(device: str) -> int:
    if device == "mps":
        return int(mx.device_info(mx.gpu)["max_recommended_working_set_size"])
    return memory.total_memory()


def _bytes_per_parameter(hardware: Hardware) -> float:
    if bits := BITS.get(hardware.precision):
        return (bits + 1) / 8  # a group's scale and offset add up to a bit for each weight
    return FLOATS[choose_float(hardware)].size


def check_fits(parameters: int, hardware: Hardware) -> None:
    cheaper = None if hardware.precision == "int4" else "int4"
    memory.check_room(parameters, _bytes_per_parameter(hardware), total_memory(choose_device(hardware)), cheaper)


def describe() -> dict[str, str]:
    device = choose_device(Hardware())
    sizes = (_bytes_per_parameter(Hardware(precision=name)) for name in ("auto", "int4"))
    usual, small = (memory.most_parameters(size, total_memory(device)) / 1e9 for size in sizes)
    return {
        "mlx": f"{version('mlx')}, with mlx-lm {version('mlx-lm')}",
        "device": f"mps ({mx.device_info(mx.gpu)['device_name']})" if device == "mps" else "cpu (slow: prefer torch)",
        "precision": f"{choose_float(Hardware())} (int8 and int4 are available)",
        "memory": f"{total_memory(device) / 1e9:.1f} GB",
        "largest model": f"about {usual:.1f} billion parameters, or {small:.1f} in int4",
    }
