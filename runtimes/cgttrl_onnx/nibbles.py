"""Storing a matrix of 8-bit codes in 4.5 bits each. It is unpacked for every use, so the graphs never see 4 bits."""

import numpy as np

from cgttrl_onnx.session import Arrays

GROUP = 32  # inputs that share a lowest code and a step


def pack(codes: np.ndarray) -> Arrays:
    """(inputs, outputs) -> `nibbles`, (groups, GROUP / 2, outputs), with `lows` and `steps`, (groups, 1, outputs)."""
    groups = codes.reshape(-1, GROUP, codes.shape[1]).astype(np.float32)
    least, most = groups.min(axis=1, keepdims=True), groups.max(axis=1, keepdims=True)
    steps = np.maximum(np.rint((most - least) / 15.5), 1)  # a little short: clipping two extremes helps all the rest
    lows = np.clip(np.rint((least + most - 15 * steps) / 2), 0, 255 - 15 * steps)
    first, second = np.split(np.clip(np.rint((groups - lows) / steps), 0, 15).astype(np.uint8), 2, axis=1)
    return {"nibbles": first | second << 4, "lows": lows.astype(np.uint8), "steps": steps.astype(np.uint8)}


def unpack(nibbles: np.ndarray, lows: np.ndarray, steps: np.ndarray) -> np.ndarray:
    groups, half, outputs = nibbles.shape
    codes = np.empty((groups, GROUP, outputs), np.uint8)
    np.bitwise_and(nibbles, 15, out=codes[:, :half])
    np.right_shift(nibbles, 4, out=codes[:, half:])
    codes *= steps
    codes += lows
    return codes.reshape(-1, outputs)
