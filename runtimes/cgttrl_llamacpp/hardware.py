"""Choosing a device and a precision, and telling what fits."""

import llama_cpp
from gguf import GGML_QUANT_SIZES

from cgttrl.engine import memory
from cgttrl.engine.threads import thread_count
from cgttrl.errors import InputError
from cgttrl.gguf_files.container import Encoding
from cgttrl.runtime import Hardware
from cgttrl.runtimes import fastest_learner
from cgttrl_llamacpp import native

_PRECISIONS = {"auto": Encoding.Q8_0, "int8": Encoding.Q8_0, "int4": Encoding.Q4_0, "float32": Encoding.F32}
_CHEAPER = {Encoding.F32: "int8", Encoding.Q8_0: "int4"}


def choose_device(hardware: Hardware) -> str:
    if hardware.device not in ("auto", "cpu"):
        raise InputError(
            f"llamacpp has no device {hardware.device!r}. Choose cpu, or auto, which takes a GPU if "
            "llama-cpp-python was built for one."
        )
    return "gpu" if hardware.device == "auto" and native.has_gpu() else "cpu"


def choose_encoding(hardware: Hardware) -> Encoding:
    if hardware.precision not in _PRECISIONS:
        raise InputError(f"llamacpp has no precision {hardware.precision!r}. Choose from: {', '.join(_PRECISIONS)}.")
    return _PRECISIONS[hardware.precision]


def _bytes_per_parameter(encoding: Encoding) -> float:
    values, size = GGML_QUANT_SIZES[encoding]
    return size / values


def check_fits(parameters: int, hardware: Hardware) -> None:
    """For answering. The learner is checked when it is needed."""
    choose_device(hardware)
    encoding = choose_encoding(hardware)
    memory.check_room(parameters, _bytes_per_parameter(encoding), memory.total_memory(), _CHEAPER.get(encoding))


def describe() -> dict[str, str]:
    encoding = choose_encoding(Hardware())
    largest = memory.most_parameters(_bytes_per_parameter(encoding), memory.total_memory())
    return {
        "llama-cpp-python": llama_cpp.__version__,
        "device": choose_device(Hardware()),
        "threads": str(thread_count()),
        "precision": f"int8 ({encoding.name})",
        "learner": fastest_learner(),
        "largest model": f"about {largest / 1e9:.1f} billion parameters, to answer with",
    }
