"""A learner whose state is held elsewhere, and may be lost there.

This side keeps a snapshot and every call that has changed the state since. Loading the one and repeating the others
rebuilds it, with each update applied exactly once.
"""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field

import numpy as np

from cgttrl.adapter import Adapter


@dataclass(frozen=True)
class State:
    """All that a learner holds between updates."""

    adapter: Adapter | None = None
    optimizer: Mapping[str, np.ndarray] = field(default_factory=dict)


class Replayable[Call]:
    """A subclass makes the calls. It appends each finished `accumulate` to `_pending`, and reports each `step`."""

    most_updates: int  # to repeat; a run's checkpoints renew the snapshot sooner, and at no extra cost

    def _fetch_state(self) -> State:
        raise NotImplementedError

    def get_adapter(self) -> Adapter:
        if (adapter := self._state().adapter) is None:
            raise RuntimeError("no adapter is set")
        return deepcopy(adapter)

    def get_optimizer_state(self) -> dict[str, np.ndarray]:
        return deepcopy(dict(self._state().optimizer))

    def set_optimizer_state(self, state: Mapping[str, np.ndarray]) -> None:
        """In the snapshot alone. A subclass passes it on."""
        self._snapshot = State(self._state().adapter, deepcopy(dict(state)))

    def _start_from(self, adapter: Adapter | None) -> None:
        self._snapshot = State(adapter)
        self._updates: list[list[Call]] = []  # since the snapshot
        self._pending: list[Call] = []  # whose gradients await a step

    def _stepped(self, call: Call) -> None:
        self._updates.append([*self._pending, call])
        self._pending = []
        if len(self._updates) >= self.most_updates:
            self._state()

    def _calls_to_repeat(self) -> list[Call]:
        return [call for update in [*self._updates, self._pending] for call in update]

    def _state(self) -> State:
        adapter = self._snapshot.adapter
        if self._updates or (adapter and not adapter.tensors):  # the other side fills in an untrained one of rank 0
            self._snapshot, self._updates = self._fetch_state(), []
        return self._snapshot
