"""Converting a model's safetensors into graphs and weights. Only this package imports onnx."""

from pathlib import Path

from cgttrl.engine.architecture import require_architecture
from cgttrl.engine.weights import Weights
from cgttrl_onnx import store
from cgttrl_onnx.conversion.calibration import rounded_blocks
from cgttrl_onnx.conversion.graphs import Blueprint
from cgttrl_onnx.conversion.tensors import FloatBlocks


def convert(model: Path, precision: str, out: Path) -> None:
    architecture = require_architecture(model, "The onnx runtime")
    blocks = FloatBlocks(architecture, Weights(model))
    layer_tensors = set(blocks["layer.0"])
    if precision == "float32":
        places = store.write_weights(out, blocks.items())
    else:
        graphs = Blueprint(architecture, "float32", layer_tensors).graphs()
        exact = store.StoredModel(architecture, "float32", graphs, blocks)
        places = store.write_weights(out, rounded_blocks(exact, precision))
    store.finish(out, architecture, precision, places, Blueprint(architecture, precision, layer_tensors).graphs())
