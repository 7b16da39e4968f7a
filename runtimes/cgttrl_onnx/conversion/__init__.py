"""Converting a model's safetensors into graphs and weights. Only this package imports onnx."""

from pathlib import Path

from cgttrl.engine.architecture import require_architecture
from cgttrl.engine.weights import Weights
from cgttrl_onnx import store
from cgttrl_onnx.conversion.graphs import Blueprint
from cgttrl_onnx.conversion.tensors import Converter


def convert(model: Path, precision: str, out: Path) -> None:
    architecture = require_architecture(model, "The onnx runtime")
    places = store.write_weights(out, Converter(architecture, Weights(model), precision).blocks())
    graphs = Blueprint(architecture, precision, layer_tensors=set(places["layer.0"])).graphs()
    store.finish(out, architecture, precision, places, graphs)
