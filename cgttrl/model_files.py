"""Finding a model's files: a folder, a GGUF file or the hub's cache. The network is used only for what is missing."""

import hashlib
import json
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from cgttrl.errors import InputError
from cgttrl.hub import hub_access
from cgttrl.runtime import ignore

DESCRIBING_FILES = ["config.json", "generation_config.json", "chat_template.jinja", "tokenizer*", "*.model"]
DESCRIBING_FILES += ["special_tokens_map.json", "added_tokens.json", "vocab.*", "merges.txt"]
_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_SMALL_FILES = [*DESCRIBING_FILES, _INDEX]
_BYTES_PER_PARAMETER = {"float32": 4, None: 4}  # otherwise 2
_GGUF_METADATA_BYTES = 2**24  # more than the largest vocabularies take

EXPORT_MANIFEST = "cgttrl.json"
BUNDLE_FORMAT = "android"  # the export that a phone runs
ONNX_FORMATS = ("onnx", BUNDLE_FORMAT)  # of the exports that hold graphs in place of safetensors
GGUF_SOURCE = "gguf-source"  # in a folder that was unpacked from a GGUF file, that file's path


@dataclass(frozen=True)
class ModelFiles:
    """A model whose configuration and tokenizer are on disk. Its weights may not be, until `fetch_weights`."""

    name: str  # a hub name, or an absolute path
    revision: str
    folder: Path

    def fetch_weights(self, check_fits: Callable[[int], None] = ignore, *, progress_bars: bool = False) -> None:
        """Have the weights on disk. `check_fits` gets the number of parameters before any download, and may raise."""
        config = read_json(self.folder / "config.json")
        width = _BYTES_PER_PARAMETER.get(config.get("dtype") or config.get("torch_dtype"), 2)
        files = weight_files(self.folder)
        if all(file.exists() for file in files):
            check_fits(sum(file.stat().st_size for file in files) // width)
            return
        if source := gguf_source(self.folder):
            from cgttrl.gguf_files.container import read_gguf
            from cgttrl.gguf_files.unpacking import parameter_count, unpack_weights

            check_fits(parameter_count(model := read_gguf(source)))
            unpack_weights(model, files[0])
            return
        missing = next(file.name for file in files if not file.exists())
        no_weights = InputError(f"The model {self.name} has no {missing}. Use a copy with its weights as safetensors.")
        if self.folder == Path(self.name):
            raise no_weights
        from huggingface_hub import snapshot_download

        download = partial(snapshot_download, self.name, revision=self.revision, allow_patterns=[f.name for f in files])
        with hub_access("model", self.name):
            planned: Any = download(dry_run=True)
        size = sum(file.file_size for file in planned)
        if not size:
            raise no_weights
        check_fits(size // width)
        with hub_access("model", self.name, progress_bars=progress_bars):
            download()


def locate_model(name: str | os.PathLike[str], revision: str | None = None) -> ModelFiles:
    """Find a model by folder, GGUF file or hub name. With `revision`, insist on that one."""
    path = Path(name).expanduser()
    if path.is_dir():
        path = path.resolve()
        files = ModelFiles(str(path), fingerprint(path), path)
    elif path.suffix.lower() == ".gguf":
        files = _gguf_model(path.parent.resolve() / path.name)  # a link keeps its own name, with the suffix
    elif path.exists() or path.is_absolute() or str(name).startswith("."):
        raise InputError(
            f"{name} is not a folder. Name a model's folder, a .gguf file, or a hub name, such as owner/model."
        )
    else:
        folder = _small_files(str(name), revision)
        files = ModelFiles(str(name), folder.name, folder)
    if not (files.folder / "config.json").is_file():
        raise InputError(f"{name} has no config.json. Name a model that transformers can load.")
    _refuse_code(files)
    if revision not in (None, files.revision):
        raise InputError(f"The model in {name} has changed since this run adapted it. Restore it, or adapt again.")
    return files


def _refuse_code(model: ModelFiles) -> None:
    """What transformers would unpickle or fetch and run, even when told to take safetensors and no remote code."""
    folder, config = model.folder, read_json(model.folder / "config.json")
    names = [*(file.name for file in weight_files(folder)), str(config.get("transformers_weights") or _WEIGHTS)]
    if (folder / "adapter_config.json").exists() and not (folder / "adapter_model.safetensors").exists():
        names += [file.name for file in folder.glob("adapter_model.bin")]
    if pickles := [name for name in names if not name.endswith((".safetensors", _INDEX))]:
        raise InputError(
            f"The model {model.name} keeps weights in {pickles[0]}, and cgttrl loads no pickle, as one can run code. "
            "Use a copy with its weights as safetensors."
        )
    if "/" in str(kernel := config.get("attn_implementation")):
        raise InputError(
            f"The model {model.name} asks for the code in {kernel}, which cgttrl never runs. "
            "Use a copy without attn_implementation in its config.json."
        )


def _gguf_model(path: Path) -> ModelFiles:
    from cgttrl.gguf_files.unpacking import unpack_small_files

    try:
        with path.open("rb") as file:  # tools edit the metadata in place, so all of it counts
            revision = hashlib.sha256(file.read(_GGUF_METADATA_BYTES) + _samples(path)).hexdigest()[:40]
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Name a GGUF file on this machine.") from error
    return ModelFiles(str(path), revision, unpack_small_files(path, revision))


def gguf_source(folder: Path) -> Path | None:
    """The GGUF file that this folder stands for, if any."""
    return Path(os.fsdecode((folder / GGUF_SOURCE).read_bytes())) if (folder / GGUF_SOURCE).exists() else None


def _small_files(name: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download

    download = partial(snapshot_download, name, revision=revision, allow_patterns=_SMALL_FILES, ignore_patterns="*/*")
    with hub_access("model", name):
        with suppress(FileNotFoundError):
            cached = Path(download(local_files_only=True))  # another program may have fetched just one file of it
            if (cached / "config.json").exists() and any(cached.glob("tokenizer*")):
                return cached
        return Path(download())


def weight_files(folder: Path) -> list[Path]:
    shards = read_json(folder / _INDEX).get("weight_map", {}).values()
    return [folder / name for name in sorted(set(shards)) or [_WEIGHTS]]


def read_json(path: Path) -> dict[str, Any]:
    """One of a model's JSON files, or nothing if it has no such file."""
    try:
        values = json.loads(path.read_bytes()) if path.exists() else {}
        if not isinstance(values, dict):
            raise ValueError("it is not a JSON object")
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged ({error}). Fetch or export the model again.") from error
    return values


def fingerprint(folder: Path) -> str:
    """Tell one local model from another, by samples of its weights: hashing them whole would take seconds."""
    files = [*filter(Path.exists, weight_files(folder))] or filter(Path.exists, [folder / EXPORT_MANIFEST])
    return hashlib.sha256(b"".join(map(_samples, files))).hexdigest()[:40]


def _samples(path: Path) -> bytes:
    size, samples = path.stat().st_size, []
    with path.open("rb") as file:
        for part in range(256):
            file.seek(size * part // 256)
            samples.append(file.read(4096))
    return b"".join(samples)
