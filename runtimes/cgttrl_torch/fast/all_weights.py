"""Changes to all the weights, on the fast path.

Its decoder has no gradient for its own weights. So a second decoder, built from the changed weights, samples and
scores, and stock transformers gives the gradient. Each is made only when it is first needed.
"""

import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from cgttrl.engine.weights import Weights
from cgttrl_torch.fast.backend import Backend
from cgttrl_torch.fast.decoder import Decoder
from cgttrl_torch.learner import Shapes

if TYPE_CHECKING:
    from cgttrl_torch.plain_training import ChangedModel

_EMBEDDINGS, _HEAD = "model.embed_tokens.weight", "lm_head.weight"
_PARAMETER = re.compile(r"(model\..*|lm_head)\.(weight|bias)")


def parameter_shapes(folder: Path, tied_head: bool) -> Shapes:
    """A file may hold what is no parameter: rotary frequencies, or a copy of a tied head."""
    weights = Weights(folder, "pt")
    shapes = {name: shape for name, shape in weights.shapes.items() if _PARAMETER.fullmatch(name)}
    if tied_head and _HEAD in shapes and torch.equal(weights.read(_HEAD), weights.read(_EMBEDDINGS)):
        del shapes[_HEAD]
    return shapes


class _ChangedWeights(Weights):
    def __init__(self, folder: Path, changes: Mapping[str, Tensor], dtype: torch.dtype) -> None:
        super().__init__(folder, "pt")
        self._changes, self._dtype = changes, dtype

    def read(self, name: str) -> Tensor:
        """Rounded just as the model that gives the gradient rounds it."""
        change = self._changes[name if name in self._changes else _EMBEDDINGS]
        changed = (super().read(name).to(change.device, self._dtype) + change).to(self._dtype)
        return changed.cpu() if name == _EMBEDDINGS else changed


class AllWeights:
    def __init__(self, folder: Path, backend: Backend, changes: Mapping[str, Tensor]) -> None:
        self._folder, self._backend, self._changes = folder, backend, changes

    @cached_property
    def decoder(self) -> Decoder:
        backend = self._backend.in_floating_point()
        return Decoder(backend, _ChangedWeights(self._folder, self._changes, backend.dtype))

    @cached_property
    def learner(self) -> "ChangedModel":
        from cgttrl_torch.plain_training import ChangedModel
        from cgttrl_torch.stock import load_model

        learner = ChangedModel(load_model(self._folder, self._backend.dtype, self._backend.device))
        learner.apply(self._changes)
        return learner

    def refresh(self) -> None:
        """After the changes have been updated in place."""
        vars(self).pop("decoder", None)
        if "learner" in vars(self):
            self.learner.apply(self._changes)
