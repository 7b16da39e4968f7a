"""Finding the installed runtimes, and choosing among them."""

from importlib.metadata import entry_points
from importlib.util import find_spec
from typing import Any

from cgttrl.errors import InputError
from cgttrl.runtime import Provider

# What each built-in runtime imports, which tells whether it is installed without the seconds that importing takes.
_LIBRARIES = {"torch": "torch", "llamacpp": "llama_cpp", "onnx": "onnxruntime", "mlx": "mlx_lm"}
_FASTEST_FIRST = ("torch", "onnx", "mlx")


def registered_runtimes() -> list[str]:
    return sorted(entry_points(group="cgttrl.runtimes").names)


def fastest_learner() -> str:
    """Of the installed runtimes that compute their own gradients."""
    return next((name for name in _FASTEST_FIRST if find_spec(_LIBRARIES[name])), "torch")


def find_provider(name: str) -> Provider:
    name = fastest_learner() if name == "auto" else name
    if name not in registered_runtimes():
        raise InputError(f"There is no runtime named {name!r}. Choose from: auto, {', '.join(registered_runtimes())}.")
    return load_plugin("cgttrl.runtimes", name, f"The {name} runtime")


def load_plugin(group: str, name: str, called: str) -> Any:
    """Import an entry point. If a library is missing, name the extra that the entry point declares."""
    entry = entry_points(group=group)[name]
    try:
        return entry.load()
    except ModuleNotFoundError as error:
        wanted = f'".[{entry.extras[0]}]", in a clone of cgttrl' if entry.extras else error.name
        raise InputError(f"{called} needs {error.name}. Install it: pip install {wanted}") from error
