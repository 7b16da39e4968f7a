"""Rotary positions: the frequency of each pair of a head's values, as a model's configuration scales it."""

import math
from typing import Any

import numpy as np

KINDS = ("default", "linear", "llama3", "yarn")


def read_rope(config: dict[str, Any]) -> dict[str, Any]:
    """With `rope_type` and `rope_theta`, wherever a version of transformers put them."""
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    return rope | {
        "rope_type": rope.get("rope_type") or rope.get("type") or "default",
        "rope_theta": rope.get("rope_theta") or config.get("rope_theta") or 10_000.0,
    }


def unscaled_frequencies(theta: float, head_width: int) -> np.ndarray:
    return theta ** -(np.arange(0, head_width, 2) / head_width)


def yarn_gain(factor: float, strength: float = 1.0) -> float:
    return 1 + 0.1 * strength * math.log(max(factor, 1))


def stretch(config: dict[str, Any]) -> tuple[int, float]:
    """The context that the model was trained on, and how many times longer scaling makes it."""
    rope, context = read_rope(config), config.get("max_position_embeddings", 32768)
    original = rope.get("original_max_position_embeddings") or context
    return original, float(rope.get("factor") or context / original)


def frequencies_and_gain(config: dict[str, Any], head_width: int) -> tuple[np.ndarray, float]:
    """Scaling slows the slow pairs, and leaves the fast ones alone. The gain multiplies the sines and cosines."""
    rope, (original, factor) = read_rope(config), stretch(config)
    frequencies, gain = unscaled_frequencies(rope["rope_theta"], head_width), 1.0
    turns = original * frequencies / (2 * math.pi)  # over the original context
    match rope["rope_type"]:
        case "linear":
            slowed = np.ones_like(turns)
        case "llama3":
            slowed = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [1, 0])
        case "yarn":
            slowed, gain = _yarn_ramp(rope, turns), _yarn_gain_of(rope, factor)
        case _:
            slowed = np.zeros_like(turns)
    return (frequencies * (1 - slowed + slowed / factor)).astype(np.float32), gain


def _yarn_ramp(rope: dict[str, Any], turns: np.ndarray) -> np.ndarray:
    """From the pair that turns `beta_fast` times to the one that turns `beta_slow` times."""
    first, last = (
        len(turns) * math.log(turns[0] / count, rope["rope_theta"])
        for count in (rope.get("beta_fast") or 32, rope.get("beta_slow") or 1)
    )
    if rope.get("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * len(turns) - 1)
    return np.clip((np.arange(len(turns)) - first) / (last - first or 1e-3), 0, 1)


def _yarn_gain_of(rope: dict[str, Any], factor: float) -> float:
    if rope.get("mscale") and rope.get("mscale_all_dim"):
        usual = yarn_gain(factor, rope["mscale"]) / yarn_gain(factor, rope["mscale_all_dim"])
    else:
        usual = yarn_gain(factor)
    return rope.get("attention_factor") or usual
