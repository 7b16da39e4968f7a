"""Rounding each matrix to suit its inputs, as the exact model computes them.

The model reads random tokens. Its large activations hardly depend on the text, so these show them as well as prose.
"""

from collections.abc import Iterator

import numpy as np

from cgttrl_onnx import nibbles
from cgttrl_onnx.conversion.rounding import round_matrix, unit_rows
from cgttrl_onnx.decoder import Decoder, Tape
from cgttrl_onnx.passage import Chunk, Passage
from cgttrl_onnx.session import Arrays
from cgttrl_onnx.store import StoredModel

_TOKENS = 192
_COMMON_TOKENS = 8000  # a tokenizer gives the low ids to its frequent pieces


def rounded_blocks(exact: StoredModel, precision: str) -> Iterator[tuple[str, Arrays]]:
    """Only layers go to 4 bits: the head and the embeddings suffer most from it."""
    tape, final_states = _read_random_tokens(exact)
    for name, block in exact.blocks.items():
        if name.startswith("layer"):
            yield name, _rounded(block, _layer_inputs(block, tape.pop(0)), packed=precision == "int4")
        elif name.startswith("head"):
            yield name, _rounded(block, {"table": unit_rows(final_states) * block["table.gain"]})
        else:  # nothing multiplies the embeddings, so they are rounded to suit themselves
            yield name, _rounded(block, {"table": block["table.matrix"].T[:_TOKENS]})


def _read_random_tokens(exact: StoredModel) -> tuple[Tape, np.ndarray]:
    decoder, tape = Decoder(exact), Tape()
    tokens = np.random.default_rng(0).integers(min(exact.architecture.vocabulary, _COMMON_TOKENS), size=_TOKENS)
    states = Passage(decoder, _TOKENS).forward(Chunk(tokens.tolist(), range(_TOKENS), slice(0, _TOKENS)), tape)
    return tape, states


def _layer_inputs(block: Arrays, seen: Arrays) -> Arrays:
    """What each matrix multiplied, but for a factor in each row."""
    return {
        "qkv": unit_rows(seen["hidden"]) * block["qkv.gain"],
        "out": seen["attended"],
        "widen": unit_rows(seen["middle"]) * block["widen.gain"],
        "narrow": seen["gate"] * (1 + np.tanh(seen["gate"] / 2)) * seen["up"],
    }


def _rounded(block: Arrays, inputs: Arrays, *, packed: bool = False) -> Arrays:
    block = dict(block)
    for linear, samples in inputs.items():
        tensors = round_matrix(block.pop(f"{linear}.matrix").T, samples)
        if packed and samples.shape[1] % nibbles.GROUP == 0:
            tensors |= nibbles.pack(tensors.pop("matrix"))
        block |= {f"{linear}.{name}": tensor for name, tensor in tensors.items()}
    return block
