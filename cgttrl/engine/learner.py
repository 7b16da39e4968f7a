"""An adapter's parameters and their optimiser, for a runtime that hands its gradients over as NumPy arrays."""

import math
from collections.abc import Mapping

import numpy as np

from cgttrl.adapter import Adapter, LayerShapes
from cgttrl.runtime import Optimizer


class ArrayLearner:
    """Every tensor of the adapter is a view of one flat vector, so that an update is a few large operations.

    A subclass samples and scores, and its `accumulate` adds to `gradients` in place.
    """

    samples_apart = False

    def __init__(self, layer_shapes: LayerShapes) -> None:
        self.layer_shapes = layer_shapes
        self.set_adapter(None)

    def attach(self, adapter: Adapter | None) -> None:
        """Make the model compute with these values. It is called again after each update."""
        raise NotImplementedError

    def set_adapter(self, adapter: Adapter | None) -> None:
        if adapter:
            adapter.check_matches(self.layer_shapes)
        arrays = dict(sorted(adapter.tensors.items())) if adapter else {}
        self._flat = np.concatenate([array.ravel() for array in arrays.values()] or [np.empty(0)], dtype=np.float32)
        self._flat_gradient = np.zeros_like(self._flat)

        def by_name(vector: np.ndarray) -> dict[str, np.ndarray]:
            parts = np.split(vector, np.cumsum([array.size for array in arrays.values()], dtype=int))
            return {name: parts[index].reshape(array.shape) for index, (name, array) in enumerate(arrays.items())}

        self.gradients = by_name(self._flat_gradient)
        self.adapter = adapter and Adapter(adapter.rank, adapter.alpha, by_name(self._flat))
        self._adam: dict[str, np.ndarray] = {}
        self.attach(self.adapter)

    def get_adapter(self) -> Adapter:
        if self.adapter is None:
            raise RuntimeError("no adapter is set")
        return Adapter(self.adapter.rank, self.adapter.alpha, _copy(self.adapter.tensors))

    def get_optimizer_state(self) -> dict[str, np.ndarray]:
        return _copy(self._adam)

    def set_optimizer_state(self, state: Mapping[str, np.ndarray]) -> None:
        self._adam = _copy(state)

    def step(self, optimizer: Optimizer) -> float:
        gradient = self._flat_gradient
        norm = math.sqrt(np.square(gradient).sum())
        if math.isfinite(norm):  # or one overflow would ruin the adapter for good
            gradient *= min(1.0, optimizer.max_gradient_norm / (norm + 1e-6))
            self._adamw(gradient, optimizer)
            self.attach(self.adapter)
        gradient[:] = 0
        return norm

    def _adamw(self, gradient: np.ndarray, optimizer: Optimizer) -> None:
        if not self._adam:
            self._adam = {name: np.zeros_like(gradient) for name in ("mean", "square")}
            self._adam["updates"] = np.zeros((), np.float32)
        mean, square, updates = (self._adam[name] for name in ("mean", "square", "updates"))
        updates += 1
        beta1, beta2 = optimizer.betas
        mean += (1 - beta1) * (gradient - mean)
        square += (1 - beta2) * (np.square(gradient) - square)
        spread = np.sqrt(square / (1 - beta2 ** float(updates))) + 1e-8
        self._flat *= 1 - optimizer.learning_rate * optimizer.weight_decay
        self._flat -= optimizer.learning_rate / (1 - beta1 ** float(updates)) * mean / spread


def _copy(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: array.copy() for name, array in arrays.items()}
