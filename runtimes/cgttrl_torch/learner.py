"""What the plain and fast paths share: the adapter's parameters and their optimiser."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor
from torch.optim.adamw import adamw

from cgttrl.adapter import Adapter, LayerShapes
from cgttrl.errors import InputError
from cgttrl.runtime import Optimizer
from cgttrl_torch.hardware import total_memory

Shapes = Mapping[str, tuple[int, ...]]


class TorchLearner:
    """Every tensor of the adapter is a view of one flat vector, so that an update is a few large operations."""

    samples_apart = False

    def __init__(self, layer_shapes: LayerShapes, device: torch.device) -> None:
        self.layer_shapes = layer_shapes
        self.device = device
        self.set_adapter(None)

    def _attach(self, adapter: Adapter | None) -> None:
        """Make the model compute with `self._tensors`, and add its gradients to `self._gradients`."""
        raise NotImplementedError

    def _parameter_shapes(self) -> Shapes:
        """Of all the model's parameters, by transformers' names."""
        raise NotImplementedError

    @property
    def flat_gradient(self) -> Tensor:
        """All that `accumulate` has added up, by sorted tensor name. `step` applies whatever is left in it."""
        return self._flat_gradient

    def trainable_module(self) -> torch.nn.Module:
        """The transformers model that `accumulate` differentiates. The fast path has one only for rank 0."""
        raise NotImplementedError

    def _check_room(self, bytes_each: int, purpose: str) -> None:
        needed = bytes_each * sum(map(math.prod, self._parameter_shapes().values()))
        if needed > (total := total_memory(self.device)):
            raise InputError(
                f"To {purpose} all the weights of this model takes about {needed / 1e9:.1f} GB, and the device has "
                f"{total / 1e9:.1f} GB. Use a LoRA adapter, with a rank of 1 or more, or a smaller model."
            )

    def _check_room_to_train(self, dtype: torch.dtype) -> None:
        """A change, its gradient and three values of AdamW's are in float32, beside the model's working copies."""
        self._check_room(5 * 4 + 4 * dtype.itemsize, "train")

    def _checked_arrays(self, adapter: Adapter) -> Mapping[str, np.ndarray]:
        if not adapter.all_weights:
            adapter.check_matches(self.layer_shapes)
            return adapter.tensors
        self._check_room(12, "change")
        if not adapter.tensors:
            return {name: np.zeros(shape, np.float32) for name, shape in self._parameter_shapes().items()}
        adapter.check_shapes(self._parameter_shapes())
        return adapter.tensors

    def set_adapter(self, adapter: Adapter | None) -> None:
        arrays = dict(sorted(self._checked_arrays(adapter).items())) if adapter else {}
        flat = np.concatenate([array.ravel() for array in arrays.values()] or [np.empty(0)], dtype=np.float32)
        self._flat = torch.from_numpy(flat).to(self.device)
        self._flat_gradient = torch.zeros_like(self._flat)

        def by_name(vector: Tensor) -> dict[str, Tensor]:
            parts = vector.split([array.size for array in arrays.values()])
            return {name: parts[index].view(array.shape) for index, (name, array) in enumerate(arrays.items())}

        self._tensors, self._gradients = by_name(self._flat), by_name(self._flat_gradient)
        self._adapter = adapter and Adapter(adapter.rank, adapter.alpha, {})
        self._adam: dict[str, Tensor] = {}
        self._attach(adapter)

    def get_adapter(self) -> Adapter:
        if self._adapter is None:
            raise RuntimeError("no adapter is set")
        return Adapter(self._adapter.rank, self._adapter.alpha, _to_numpy(self._tensors))

    def get_optimizer_state(self) -> dict[str, np.ndarray]:
        return _to_numpy(self._adam)

    def set_optimizer_state(self, state: Mapping[str, np.ndarray]) -> None:
        self._adam = {name: torch.tensor(array) for name, array in state.items()}
        self._adam |= {name: moment.to(self.device) for name, moment in self._adam.items() if name != "updates"}

    def step(self, optimizer: Optimizer) -> float:
        gradient = self._flat_gradient
        norm = float(gradient.square().sum().sqrt())
        if math.isfinite(norm):  # or one overflow would ruin the adapter for good
            gradient *= min(1.0, optimizer.max_gradient_norm / (norm + 1e-6))
            if not self._adam:
                self._adam = {"mean": torch.zeros_like(gradient), "square": torch.zeros_like(gradient)}
                self._adam["updates"] = torch.tensor(0.0)
            adamw(
                [self._flat],
                [gradient],
                exp_avgs=[self._adam["mean"]],
                exp_avg_sqs=[self._adam["square"]],
                max_exp_avg_sqs=[],
                state_steps=[self._adam["updates"]],
                foreach=False,
                amsgrad=False,
                beta1=optimizer.betas[0],
                beta2=optimizer.betas[1],
                lr=optimizer.learning_rate,
                weight_decay=optimizer.weight_decay,
                eps=1e-8,
                maximize=False,
            )
        gradient.zero_()
        return norm


def _to_numpy(tensors: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    return {name: tensor.detach().to("cpu", copy=True).numpy() for name, tensor in tensors.items()}
