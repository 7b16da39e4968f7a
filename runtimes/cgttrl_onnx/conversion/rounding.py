"""Rounding a matrix to 8 bits.

A few of a language model's activations are hundreds of times the rest, and would leave the rest no bits. So inputs
are first scaled channel by channel, and then mixed by a Hadamard rotation. The stored matrix undoes both.
"""

import math

import numpy as np

from cgttrl_onnx.session import Arrays

# Both sides of a product are unsigned: on x86 without VNNI, sums of unsigned times signed bytes saturate.
ZERO, LARGEST = 128, 127
TINY = 1e-30  # keeps a row of zeros from being divided by zero


def rotation(width: int) -> np.ndarray:
    """For each run of up to 64 channels. It is symmetric, and its own inverse."""
    matrix = np.ones((1, 1))
    while len(matrix) < math.gcd(width, 64):
        matrix = np.kron(matrix, [[1, 1], [1, -1]]) / math.sqrt(2)
    return matrix.astype(np.float32)


def round_matrix(weight: np.ndarray, gain: np.ndarray | None) -> Arrays:
    """`weight` is (outputs, inputs), and `gain` belongs to the norm that feeds it, if one does."""
    # The error is least when each channel is as large in the inputs as in the weights. A gain tells the inputs' size.
    weight_sizes = _relative(np.linalg.norm(weight, axis=0))
    balance = np.sqrt(weight_sizes if gain is None else weight_sizes / _relative(np.abs(gain)))
    mix = rotation(weight.shape[1])
    rotated = ((weight / balance).reshape(-1, len(mix)) @ mix).reshape(weight.shape)
    scales = np.abs(rotated).max(axis=1) / LARGEST + TINY
    codes = (np.rint(rotated / scales[:, None]) + ZERO).astype(np.uint8)
    return {"matrix": codes.T, "scales": scales, "balance": balance}


def _relative(sizes: np.ndarray) -> np.ndarray:
    return sizes / (sizes.mean() + TINY) + 1e-3
