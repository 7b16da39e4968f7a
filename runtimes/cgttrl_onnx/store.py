"""A converted model on disk: its graphs, one file of weights, an index of them, and a manifest that checks the rest."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cgttrl.engine.architecture import Architecture
from cgttrl.errors import InputError
from cgttrl.storage import checksum
from cgttrl_onnx.session import Arrays

VERSION = 1

_MANIFEST, _INDEX, _WEIGHTS = "cgttrl.json", "model.json", "weights.bin"
_ALIGNMENT = 64


@dataclass(frozen=True)
class StoredModel:
    architecture: Architecture
    precision: str
    graphs: Mapping[str, bytes]
    blocks: Mapping[str, Arrays]  # such as "layer.3", with its tensors by the graphs' names; all are mapped


def is_converted(folder: Path) -> bool:
    """Many models come with a folder named onnx that is not ours."""
    return (folder / _MANIFEST).exists() or (folder / _WEIGHTS).exists()


def write_weights(folder: Path, blocks: Iterable[tuple[str, Arrays]]) -> dict[str, dict[str, Any]]:
    """One block at a time. Return the type, shape and offset of each block's tensors."""
    places: dict[str, dict[str, Any]] = {}
    with (folder / _WEIGHTS).open("wb") as file:
        for block, tensors in blocks:
            places[block] = {}
            for name, tensor in tensors.items():
                file.write(bytes(-file.tell() % _ALIGNMENT))
                places[block][name] = {"type": tensor.dtype.name, "shape": tensor.shape, "offset": file.tell()}
                file.write(tensor.tobytes())
    return places


def finish(
    folder: Path, architecture: Architecture, precision: str, places: Mapping[str, Any], graphs: Mapping[str, bytes]
) -> None:
    """Write all that goes with the weights."""
    for name, graph in graphs.items():
        (folder / f"{name}.onnx").write_bytes(graph)
    shape = asdict(architecture) | {"rope_frequencies": architecture.rope_frequencies.tolist()}
    index = {"architecture": shape, "precision": precision, "graphs": list(graphs), "blocks": places}
    (folder / _INDEX).write_text(json.dumps(index))
    checksums = {path.name: checksum(path) for path in sorted(folder.iterdir())}
    (folder / _MANIFEST).write_text(json.dumps({"version": VERSION, "crc32": checksums}, indent=2))


def read(folder: Path) -> StoredModel:
    def checked(name: str) -> Path:
        if checksum(folder / name) != manifest["crc32"][name]:
            raise ValueError(f"{name} has changed")
        return folder / name

    try:
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        if manifest["version"] <= VERSION:
            index = json.loads(checked(_INDEX).read_bytes())
            graphs = {name: checked(f"{name}.onnx").read_bytes() for name in index["graphs"]}
            return _assemble(index, graphs, np.memmap(checked(_WEIGHTS), mode="r"))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"The converted model in {folder} is damaged ({error}). Delete it; if it is an export, export it again."
        ) from error
    raise InputError(
        f"The model in {folder} has format {manifest['version']}, and this cgttrl reads {VERSION}. Upgrade cgttrl."
    )


def _assemble(index: Mapping[str, Any], graphs: Mapping[str, bytes], weights: np.ndarray) -> StoredModel:
    def view(place: Mapping[str, Any]) -> np.ndarray:
        flat = np.frombuffer(weights.data, place["type"], math.prod(place["shape"]), place["offset"])
        return flat.reshape(place["shape"])

    shape = index["architecture"]
    architecture = Architecture(**shape | {"rope_frequencies": np.array(shape["rope_frequencies"], np.float32)})
    blocks = {block: {name: view(place) for name, place in places.items()} for block, places in index["blocks"].items()}
    return StoredModel(architecture, index["precision"], graphs, blocks)
