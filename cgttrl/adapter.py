"""What training changes, as plain arrays and as folders: a LoRA in PEFT's layout, or changes to all the weights."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cgttrl.errors import InputError
from cgttrl.storage import write_atomically
from cgttrl.tensor_files import pack_tensors, unpack_tensors

# (outputs, inputs) of every linear layer that takes an adapter, by its name in transformers
LayerShapes = Mapping[str, tuple[int, int]]

_PREFIX = "base_model.model."
_CONFIG_FILE = "adapter_config.json"
_WEIGHTS_FILE = "adapter_model.safetensors"
_CHANGES_CONFIG_FILE = "weight_changes.json"
_CHANGES_FILE = "weight_changes.safetensors"
_CHANGES_FORMAT = 1


def tensor_names(layer: str) -> tuple[str, str]:
    """PEFT's names for a layer's A, (rank, inputs), and B, (outputs, rank)."""
    return f"{_PREFIX}{layer}.lora_A.weight", f"{_PREFIX}{layer}.lora_B.weight"


@dataclass(frozen=True)
class Adapter:
    """Adds `scale * B @ A` to each layer's weight.

    With rank 0, it holds what is added to each of the model's parameters, by name; or nothing, until it is trained.
    """

    rank: int
    alpha: int
    tensors: Mapping[str, np.ndarray]

    @property
    def all_weights(self) -> bool:
        return self.rank == 0

    @property
    def scale(self) -> float:
        return 1.0 if self.all_weights else self.alpha / self.rank

    @classmethod
    def fresh(cls, layers: LayerShapes, rank: int, seed: int) -> "Adapter":
        """An adapter that changes nothing yet, drawn as PEFT draws it, and the same on every runtime."""
        random = np.random.default_rng(seed)
        tensors = {}
        for layer, (outputs, inputs) in sorted(layers.items()) if rank else ():
            name_a, name_b = tensor_names(layer)
            tensors[name_a] = (random.uniform(-1, 1, (rank, inputs)) / np.sqrt(inputs)).astype(np.float32)
            tensors[name_b] = np.zeros((outputs, rank), np.float32)
        return cls(rank, 2 * rank, tensors)

    def is_idle(self) -> bool:
        """Whether it changes nothing."""
        return not any(tensor.any() for name, tensor in self.tensors.items() if self.all_weights or "lora_B" in name)

    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr(self.scale).encode())
        for _, tensor in sorted(self.tensors.items()):
            digest.update(tensor.tobytes())
        return digest.hexdigest()

    def check_matches(self, layers: LayerShapes) -> None:
        """Refuse anything but a LoRA for these layers."""
        if self.all_weights:
            raise InputError(
                "Rank 0 changes all the weights, and this runtime takes only LoRA adapters. Use the torch runtime, "
                "or a rank of 1 or more. To run a trained model elsewhere, export it with --format merged."
            )
        wanted: dict[str, tuple[int, ...]] = {}
        for layer, (outputs, inputs) in layers.items():
            name_a, name_b = tensor_names(layer)
            wanted |= {name_a: (self.rank, inputs), name_b: (outputs, self.rank)}
        self.check_shapes(wanted)

    def check_shapes(self, wanted: Mapping[str, tuple[int, ...]]) -> None:
        """Refuse an adapter that would load and then do nothing, or only part of its job."""
        remedy = "Use it with the model that it was trained on."
        if unmatched := [name for name, tensor in self.tensors.items() if wanted.get(name) != tensor.shape]:
            raise InputError(f"These adapter tensors match no layer of the model: {_some_of(unmatched)}. {remedy}")
        if missing := wanted.keys() - self.tensors.keys():
            raise InputError(f"The adapter lacks these tensors: {_some_of(missing)}. {remedy}")

    def save(self, folder: Path, base_model: str) -> None:
        lora, changes = (_WEIGHTS_FILE, _CONFIG_FILE), (_CHANGES_FILE, _CHANGES_CONFIG_FILE)
        (weights_file, config_file), other_kind = (changes, lora) if self.all_weights else (lora, changes)
        folder.mkdir(exist_ok=True)
        write_atomically(folder / weights_file, pack_tensors(self.tensors, with_checksum=True))
        write_atomically(folder / config_file, json.dumps(self._config(base_model), indent=2).encode())
        for name in other_kind:
            (folder / name).unlink(missing_ok=True)

    def _config(self, base_model: str) -> dict[str, object]:
        if self.all_weights:
            return {"cgttrl_weight_changes_format": _CHANGES_FORMAT, "base_model": base_model}
        return {
            "peft_type": "LORA",
            "task_type": "CAUSAL_LM",
            "base_model_name_or_path": base_model,
            "r": self.rank,
            "lora_alpha": self.alpha,
            "target_modules": sorted({name.removeprefix(_PREFIX).rsplit(".", 2)[0] for name in self.tensors}),
            "inference_mode": True,
        }

    @classmethod
    def load(cls, folder: Path) -> "Adapter":
        try:
            if (folder / _CHANGES_CONFIG_FILE).exists():
                version = json.loads((folder / _CHANGES_CONFIG_FILE).read_bytes())["cgttrl_weight_changes_format"]
                if version == _CHANGES_FORMAT:
                    return cls(0, 0, unpack_tensors((folder / _CHANGES_FILE).read_bytes()))
                raise InputError(f"{folder} has format {version}, not {_CHANGES_FORMAT}. Upgrade cgttrl.")
            config = json.loads((folder / _CONFIG_FILE).read_bytes())
            return cls(config["r"], config["lora_alpha"], unpack_tensors((folder / _WEIGHTS_FILE).read_bytes()))
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"The adapter in {folder} cannot be read ({error}). Repeat the command that wrote it."
            ) from error


def _some_of(names: Iterable[str]) -> str:
    names = sorted(names)
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")
