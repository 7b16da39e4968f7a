"""Finding the installed runtimes, and choosing among them."""

from importlib.metadata import entry_points
from importlib.util import find_spec
from typing import Any

from cgttrl.errors import InputError
from cgttrl.model_files import EXPORT_MANIFEST, ModelFiles, gguf_source, read_json
from cgttrl.runtime import Provider

# What each built-in runtime imports, which tells whether it is installed without the seconds that importing takes.
_LIBRARIES = {"torch": "torch", "onnx": "onnxruntime", "mlx": "mlx_lm", "llamacpp": "llama_cpp"}
_LEARNERS = ("torch", "onnx", "mlx")  # the fastest first; benchmarks/runtimes.py measures them


def registered_runtimes() -> list[str]:
    return sorted(entry_points(group="cgttrl.runtimes").names)


def fastest_learner() -> str:
    """Of the installed runtimes that compute their own gradients."""
    return _first_installed(*_LEARNERS)


def choose_runtime(name: str, model: ModelFiles) -> str:
    """The one that is named; for `auto`, the fastest that is installed and can read the model."""
    if (name := name.strip().lower()) != "auto":
        return name
    if gguf_source(model.folder):
        return _first_installed("llamacpp", *_LEARNERS)
    return _only_reader_of(model) or _first_installed(*_LEARNERS, "llamacpp")


def _first_installed(*names: str) -> str:
    """Or else the first of all, whose error then says how to install it."""
    return next((name for name in names if find_spec(_LIBRARIES[name])), names[0])


def reference_runtime(model: ModelFiles) -> tuple[str, str]:
    """The runtime and precision that others are held to."""
    name = _only_reader_of(model) or fastest_learner()
    return name, "auto" if name == "onnx" else "float32"  # on onnx, that would take a second conversion


def _only_reader_of(model: ModelFiles) -> str | None:
    if read_json(model.folder / EXPORT_MANIFEST).get("format") == "onnx":
        return "onnx"
    return "mlx" if "quantization" in read_json(model.folder / "config.json") else None


def find_provider(name: str) -> Provider:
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
