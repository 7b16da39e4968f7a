"""Opening a model's folder with mlx-lm, at the precision that was asked for."""

import re
from pathlib import Path
from typing import Any

import mlx.core as mx
from mlx import nn
from mlx_lm.utils import load_model

from cgttrl.engine.architecture import is_plain
from cgttrl.engine.rope import read_rope, stretch
from cgttrl.errors import InputError
from cgttrl.model_files import read_json
from cgttrl.runtime import Hardware
from cgttrl_mlx.hardware import BITS, FLOATS, choose_device, choose_float

_GROUP = 64  # weights that share a scale, as in mlx-lm's own conversions


def open_model(folder: Path) -> tuple[Any, dict[str, Any]]:
    """The model as it is stored, and a configuration that mlx-lm reads rightly. The weights are read on first use."""
    config = read_json(folder / "config.json")
    rope = read_rope(config)
    if config.get("model_file") is not None:
        raise InputError(f"The model in {folder} needs its own code, which cgttrl never runs. Choose another model.")
    if not is_plain(config) or rope.get("attention_factor") or not rope.get("truncate", True):
        raise InputError("MLX takes only plain Llama-, Qwen2- and Qwen3-shaped models. Use the torch runtime.")
    if re.search(r"\[.+\]", str(folder)):  # it takes the path for a glob pattern
        raise InputError(f"mlx-lm finds no weights in {folder}, whose path has square brackets. Move the model.")
    # mlx-lm overlooks `rope_parameters` in silence, and its defaults are not those of transformers.
    spelled_out = {
        "rope_theta": rope["rope_theta"],
        "rope_scaling": None if rope["rope_type"] == "default" else _scaling(config),
        "tie_word_embeddings": config.get("tie_word_embeddings", False),
    }
    try:
        return load_model(folder, lazy=True, model_config=spelled_out, trust_remote_code=False)
    except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        cause = str(error).partition("\n")[0].strip(": ")  # the other lines list every tensor
        raise InputError(
            f"mlx-lm cannot load the model in {folder} ({cause}). Fetch the model again, or use the torch runtime."
        ) from error


def _scaling(config: dict[str, Any]) -> dict[str, Any]:
    rope, (original, factor) = read_rope(config), stretch(config)
    if not (rope.get("mscale") and rope.get("mscale_all_dim")):  # transformers takes both or neither
        rope |= {"mscale": None, "mscale_all_dim": None}
    given = {name: value for name, value in rope.items() if value is not None}
    return given | {"original_max_position_embeddings": original, "factor": factor}


def load_for(folder: Path, hardware: Hardware) -> tuple[Any, str]:
    """The model in memory, and the name of its weights' precision."""
    floats, bits = choose_float(hardware), BITS.get(hardware.precision)
    model, config = open_model(folder)
    stored = _quantisation_name(config)
    if stored and bits and stored != hardware.precision:
        raise InputError(f"The model in {folder} is already quantised, to {stored}. Use precision auto.")
    # Published scales are often float16, and would lose three bits as bfloat16.
    if not (stored and choose_device(hardware) == "mps" and hardware.precision not in FLOATS):
        model.set_dtype(FLOATS[floats])
    if bits and not stored:
        if config["hidden_size"] % _GROUP:
            raise InputError(f"{hardware.precision} needs a width that is a multiple of {_GROUP}. Use precision auto.")
        nn.quantize(model, _GROUP, bits, class_predicate=_can_be_quantised)
    mx.eval(model.state)
    return model, stored or (hardware.precision if bits else floats)


def _quantisation_name(config: dict[str, Any]) -> str | None:
    if not (quantisation := config.get("quantization")):
        return None
    mode = quantisation.get("mode", "affine")
    return f"int{quantisation['bits']}" if mode == "affine" else mode


def _can_be_quantised(_: str, layer: Any) -> bool:
    return hasattr(layer, "to_quantized") and layer.weight.shape[-1] % _GROUP == 0
