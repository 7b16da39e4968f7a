"""cgttrl's llama.cpp runtime. It samples from a GGUF file, and leaves gradients to another runtime."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from cgttrl.engine import memory
from cgttrl.engine.conversions import converted, filled_once
from cgttrl.engine.pairing import Paired
from cgttrl.gguf_files.container import read_gguf, write_gguf
from cgttrl.gguf_files.packing import encoded, model_contents
from cgttrl.gguf_files.unpacking import main_encoding
from cgttrl.model_files import gguf_source, locate_model
from cgttrl.runtime import Hardware, Runtime
from cgttrl.runtimes import fastest_learner, find_provider
from cgttrl_llamacpp.hardware import check_fits, choose_device, choose_encoding, describe
from cgttrl_llamacpp.sampler import LlamaSampler

__all__ = ["check_fits", "describe", "has_weights", "load"]


def has_weights(folder: Path) -> bool:
    """A GGUF file is sampled as it is, so its weights need no unpacking until there is something to learn."""
    return gguf_source(folder) is not None


def load(folder: Path, hardware: Hardware) -> Runtime:
    device, path = choose_device(hardware), _file_to_sample(folder, hardware)
    memory.check_room(path.stat().st_size, 1, memory.total_memory())
    sampler = LlamaSampler(path, device, exact=hardware.precision == "float32")
    return Paired(sampler, partial(_start_learner, folder, hardware))


def _file_to_sample(folder: Path, hardware: Hardware) -> Path:
    source, encoding = gguf_source(folder), choose_encoding(hardware)
    if source and (hardware.precision == "auto" or main_encoding(read_gguf(source)) == encoding):
        return source

    def write(cached: Path) -> None:
        write_gguf(cached / "model.gguf", encoded(model_contents(folder, reads_text=False), encoding))

    form = f"gguf-{encoding.name.lower()}-v1"
    # An unpacked folder may have no weights to fingerprint, but it is itself named for its file.
    return (filled_once(Path(f"{folder}-{form}"), write) if source else converted(folder, form, write)) / "model.gguf"


def _start_learner(folder: Path, hardware: Hardware) -> Runtime:
    provider = find_provider(fastest_learner())
    hardware = replace(hardware, precision="float32" if hardware.precision == "float32" else "auto")
    locate_model(folder).fetch_weights(lambda parameters: provider.check_fits(parameters, hardware))
    return provider.load(folder, hardware)
