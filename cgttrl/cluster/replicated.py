"""Training a LoRA: every worker holds all of it, and their gradients are summed."""

from typing import Any

import numpy as np
import torch

from cgttrl.engine.replay import State
from cgttrl.objective import Batch, Objective
from cgttrl.runtime import Heartbeat, Optimizer, Runtime


class Replicated:
    def __init__(self, runtime: Any) -> None:
        self._runtime = runtime
        self.set_adapter, self.set_optimizer_state = runtime.set_adapter, runtime.set_optimizer_state

    def adapted(self) -> Runtime:
        return self._runtime

    def get_state(self) -> State | None:
        if torch.distributed.get_rank():
            return None
        return State(self._runtime.get_adapter(), self._runtime.get_optimizer_state())

    def accumulate(self, batch: Batch, objective: Objective, heartbeat: Heartbeat) -> list[np.ndarray]:
        return self._runtime.accumulate(batch, objective, heartbeat) if batch.rollouts else []

    def step(self, optimizer: Optimizer) -> float:
        """Every worker gets the same sum, and so makes the same update. One that trained nothing adds zeros."""
        torch.distributed.all_reduce(self._runtime.flat_gradient)
        return self._runtime.step(optimizer)
