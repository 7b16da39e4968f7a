"""How much a request may ask for, and what must hold of it before it reaches kernels that check no bounds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cgttrl.adapter import LayerShapes
from cgttrl.engine.replay import State
from cgttrl.errors import InputError
from cgttrl.objective import Tokens
from cgttrl.server.wire import check_adapter_size

MOST_TOKENS = 2**24  # that one call may write: 512 samples of 32,768
MOST_SAMPLES = 2**16  # or texts, in one call
MOST_JSON_BYTES = 2**28
MOST_CHAT_BYTES = 2**22
MOST_REQUESTS = 512  # open at once
LEAST_TEMPERATURE = 1e-3


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Those that the server's owner sets."""

    clients: int
    adapter_bytes: int
    idle_seconds: float

    @property
    def state_bytes(self) -> int:
        """An adapter, AdamW's two moments, and their names."""
        return 3 * self.adapter_bytes + 2**22


@dataclass(frozen=True, kw_only=True)
class ModelShape:
    vocabulary: int
    context: int
    layers: LayerShapes
    parameters: int  # which an adapter of rank 0 grows to, though it may arrive empty

    def check_tokens(self, name: str, texts: Sequence[Tokens], besides: int = 0) -> None:
        """`besides` is how many tokens share the context with each text."""
        for tokens in filter(None, texts):
            if min(tokens) < 0 or max(tokens) >= self.vocabulary:
                raise InputError(f"{name} holds a token id that is not from 0 to {self.vocabulary - 1}.")
            if (length := len(tokens) + besides) > self.context:
                raise InputError(
                    f"{name} would fill {length:,} tokens of context, and the model has {self.context:,}. "
                    "Use a shorter prompt, or a lower max_tokens."
                )

    def check_state(self, state: State, most_adapter_bytes: int) -> None:
        if (adapter := state.adapter) is None:
            return
        if not (type(adapter.rank) is int and adapter.rank >= 0 and isinstance(adapter.alpha, int | float)):
            raise InputError("The adapter's rank must be a whole number, and its alpha a number.")
        if not adapter.all_weights:  # whose shapes the runtime checks, if it takes them at all
            adapter.check_matches(self.layers)
        size = sum(tensor.size for tensor in adapter.tensors.values()) or self.parameters
        check_adapter_size(size, most_adapter_bytes)
        shapes = {name: array.shape for name, array in state.optimizer.items()}
        if shapes and shapes != {"mean": (size,), "square": (size,), "updates": ()}:
            raise InputError(f"The optimiser's state must be `updates`, and a `mean` and a `square` of {size:,} each.")
        arrays = [*adapter.tensors.values(), *state.optimizer.values(), np.asarray(adapter.alpha, np.float32)]
        if not all(array.dtype == np.float32 and np.isfinite(array).all() for array in arrays):
            raise InputError("The adapter and the optimiser's state must hold finite float32 numbers.")
        if shapes and state.optimizer["updates"] < 0:
            raise InputError("The optimiser's count of updates must not be negative.")


def check_range(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise InputError(f"{name} is {value:,}; it must be from {low:,} to {high:,}.")
