"""Rounding a matrix to 8 bits.

A few of a language model's activations are hundreds of times the rest, and would leave the rest no bits. So an input
is scaled channel by channel; its part along a few strong directions is multiplied in floats; and what remains is mixed
by a Hadamard rotation, and only then rounded. The stored matrix undoes all three.
"""

import math

import numpy as np

from cgttrl_onnx.session import Arrays

# Both sides of a product are unsigned: on x86 without VNNI, sums of unsigned times signed bytes saturate.
ZERO, LARGEST = 128, 127
TINY = 1e-30  # keeps a row of zeros from being divided by zero

_DIRECTIONS = 16


def rotation(width: int) -> np.ndarray:
    """For each run of up to 64 channels. It is symmetric, and its own inverse."""
    matrix = np.ones((1, 1))
    while len(matrix) < math.gcd(width, 64):
        matrix = np.kron(matrix, [[1, 1], [1, -1]]) / math.sqrt(2)
    return matrix.astype(np.float32)


def round_matrix(weight: np.ndarray, samples: np.ndarray) -> Arrays:
    """`weight` is (outputs, inputs), and `samples`, (tokens, inputs), are typical of what it multiplies."""
    balance, directions = _study(weight, unit_rows(samples))
    balanced = weight / balance
    images = directions @ balanced.T
    balanced -= images.T @ directions
    mix = rotation(weight.shape[1])
    rotated = (balanced.reshape(-1, len(mix)) @ mix).reshape(weight.shape)
    scales = np.abs(rotated).max(axis=1) / LARGEST + TINY
    codes = (np.rint(rotated / scales[:, None]) + ZERO).astype(np.uint8)
    return {"matrix": codes.T, "scales": scales, "balance": balance, "directions": directions, "images": images}


def unit_rows(rows: np.ndarray) -> np.ndarray:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + TINY)


def _study(weight: np.ndarray, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The channels' factors, and the strongest directions under them. Each depends on the other, so they take turns."""
    weight_sizes, remainder = _channel_sizes(weight), samples
    for _ in range(3):
        # The error is least when each channel is as large in what is rounded as in the weights.
        balance = np.sqrt(weight_sizes / _channel_sizes(remainder))
        balanced = samples * balance
        _, mixtures = np.linalg.eigh(balanced @ balanced.T)
        directions = np.linalg.qr(balanced.T @ mixtures[:, -_DIRECTIONS:])[0].T
        remainder = (balanced - balanced @ directions.T @ directions) / balance
    return balance, directions


def _channel_sizes(rows: np.ndarray) -> np.ndarray:
    """Against their mean, and never near 0: a channel that the samples left idle may wake for other text."""
    sizes = np.linalg.norm(rows, axis=0)
    return sizes / (sizes.mean() + TINY) + 0.1
