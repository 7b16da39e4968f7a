"""Finding the installed runtimes, and choosing among them."""

from importlib.metadata import entry_points
from importlib.util import find_spec
from typing import Any

from cgttrl.errors import InputError, needing_extra
from cgttrl.model_files import EXPORT_MANIFEST, ONNX_FORMATS, ModelFiles, gguf_source, read_json
from cgttrl.runtime import Hardware, Provider, Runtime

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
    if is_url(name):
        return name.strip()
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
    if is_onnx_export(model):
        return "onnx"
    return "mlx" if "quantization" in read_json(model.folder / "config.json") else None


def is_onnx_export(model: ModelFiles) -> bool:
    return read_json(model.folder / EXPORT_MANIFEST).get("format") in ONNX_FORMATS


def is_url(name: str) -> bool:
    return "://" in name


def find_provider(name: str) -> Provider:
    """By its registered name, or a server's URL."""
    if is_url(name):
        from cgttrl.server.client import Server

        return Server(name)
    if name not in registered_runtimes():
        choices = f"auto, {', '.join(registered_runtimes())}, or a server's URL, such as http://127.0.0.1:8000"
        raise InputError(f"There is no runtime named {name!r}. Choose from: {choices}.")
    return load_plugin("cgttrl.runtimes", name, f"The {name} runtime")


def start_runtime(name: str, model: ModelFiles, hardware: Hardware, *, progress_bars: bool) -> Runtime:
    provider = find_provider(name)
    have_weights(provider, model, hardware, progress_bars=progress_bars)
    return provider.load(model.folder, hardware)


def have_weights(provider: Provider, model: ModelFiles, hardware: Hardware, *, progress_bars: bool) -> None:
    """Fetch the model's weights, if the provider needs them and they fit."""
    if not (hasattr(provider, "has_weights") and provider.has_weights(model.folder)):
        model.fetch_weights(lambda size: provider.check_fits(size, hardware), progress_bars=progress_bars)


def load_plugin(group: str, name: str, called: str) -> Any:
    """Import an entry point. If a library is missing, name the extra that the entry point declares."""
    entry = entry_points(group=group)[name]
    with needing_extra(entry.extras[0] if entry.extras else None, called):
        try:
            return entry.load()
        except (ModuleNotFoundError, InputError):
            raise
        except Exception as error:  # native code that does not suit the machine fails in any way, and so may a plugin
            raise InputError(
                f"{called} is installed, but cannot be loaded here ({error!r}). Choose another."
            ) from error
