"""cgttrl's ONNX Runtime runtime, which samples and learns without torch.

A converted model needs only NumPy and onnxruntime, so everything else is imported where it is used.
"""

from pathlib import Path

from cgttrl.engine.threads import thread_count
from cgttrl.errors import InputError
from cgttrl.runtime import Hardware, Runtime
from cgttrl_onnx import session, store
from cgttrl_onnx.decoder import WORKING_BYTES_PER_PARAMETER
from cgttrl_onnx.runtime import OnnxRuntime

__all__ = ["check_fits", "describe", "has_weights", "load"]

EXPORT_FOLDER = "onnx"

_BYTES_PER_PARAMETER = {"int8": 1.1, "int4": 0.75, "float32": 4.0}
_CHEAPER = {"float32": "int8", "int8": "int4"}


def load(folder: Path, hardware: Hardware) -> Runtime:
    """An export runs as it is. Any other model is converted on first use."""
    precision = _choose_precision(hardware)
    if not has_weights(folder):
        return OnnxRuntime(store.read(converted_model(folder, precision)))
    model = store.read(folder / EXPORT_FOLDER)
    if hardware.precision not in ("auto", model.precision):
        raise InputError(f"{folder} was exported in {model.precision}, not {precision}. Use precision auto.")
    return OnnxRuntime(model)


def has_weights(folder: Path) -> bool:
    """Whether this is an export, which needs no safetensors."""
    return store.is_converted(folder / EXPORT_FOLDER)


def converted_model(folder: Path, precision: str) -> Path:
    from cgttrl.engine.conversions import converted
    from cgttrl.errors import needing_extra

    def write(out: Path) -> None:
        with needing_extra("onnx", "Converting a model"):
            from cgttrl_onnx.conversion import convert
        convert(folder, precision, out)

    return converted(folder, f"onnx-{precision}-v{store.VERSION}", write)


def check_fits(parameters: int, hardware: Hardware) -> None:
    from cgttrl.engine import memory

    precision = _choose_precision(hardware)
    memory.check_room(parameters, _bytes_needed(precision), memory.total_memory(), _CHEAPER.get(precision))


def describe() -> dict[str, str]:
    from cgttrl.engine import memory

    total, precision = memory.total_memory(), _choose_precision(Hardware())
    largest = memory.most_parameters(_bytes_needed(precision), total)
    return {
        "onnxruntime": session.VERSION,
        "device": "cpu",
        "threads": str(thread_count()),
        "precision": precision,
        "memory": f"{total / 1e9:.1f} GB",
        "largest model": f"about {largest / 1e9:.1f} billion parameters",
    }


def _bytes_needed(precision: str) -> float:
    return _BYTES_PER_PARAMETER[precision] + WORKING_BYTES_PER_PARAMETER


def _choose_precision(hardware: Hardware) -> str:
    if hardware.device not in ("auto", "cpu"):
        raise InputError(f"The onnx runtime has no device {hardware.device!r}. Choose from: auto, cpu.")
    if hardware.precision not in ("auto", *_BYTES_PER_PARAMETER):
        choices = ", ".join(_BYTES_PER_PARAMETER)
        raise InputError(f"The onnx runtime has no precision {hardware.precision!r}. Choose from: auto, {choices}.")
    return "int8" if hardware.precision == "auto" else hardware.precision
