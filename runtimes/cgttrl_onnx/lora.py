"""An adapter as the graphs take it. The layers that make up a matrix share one `down` and a block-diagonal `up`."""

from collections.abc import Iterator, Mapping

import numpy as np

from cgttrl.adapter import Adapter, LayerShapes, tensor_names
from cgttrl_onnx.layout import LINEARS, part_names
from cgttrl_onnx.session import Arrays


def graph_inputs(adapter: Adapter | None, shapes: LayerShapes, layer: int) -> Arrays:
    """With no adapter, zeros of the least rank."""
    arrays: Arrays = {}
    for linear in LINEARS:
        parts = part_names(linear, layer)
        rank = adapter.rank * len(parts) if adapter else 1
        down = np.zeros((rank, shapes[parts[0]][1]), np.float32)
        up = np.zeros((rank, sum(shapes[part][0] for part in parts)), np.float32)
        if adapter:
            for name_a, name_b, rows, columns in _places(adapter, linear, layer):
                down[rows] = adapter.scale * adapter.tensors[name_a]
                up[rows, columns] = adapter.tensors[name_b].T
        arrays |= {f"{linear}.down": down, f"{linear}.up": up}
    return arrays


def add_gradients(adapter: Adapter, gradients: Arrays, layer: int, slopes: Mapping[str, np.ndarray]) -> None:
    """From the outputs of a layer's backward graphs, to PEFT's names."""
    for linear in LINEARS:
        for name_a, name_b, rows, columns in _places(adapter, linear, layer):
            gradients[name_a] += adapter.scale * slopes[f"{linear}.down_slope"][rows]
            gradients[name_b] += slopes[f"{linear}.up_slope"][rows, columns].T


def _places(adapter: Adapter, linear: str, layer: int) -> Iterator[tuple[str, str, slice, slice]]:
    """Each part's A and B, with its rows of `down` and `up`, and its columns of `up`."""
    row = column = 0
    for name_a, name_b in map(tensor_names, part_names(linear, layer)):
        outputs, rank = adapter.tensors[name_b].shape
        yield name_a, name_b, slice(row, row + rank), slice(column, column + outputs)
        row, column = row + rank, column + outputs
