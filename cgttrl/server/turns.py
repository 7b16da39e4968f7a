"""A host made of any runtime: the tenants take turns, and each one's state is swapped in for its turn."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from cgttrl.adapter import Adapter
from cgttrl.engine.replay import State
from cgttrl.errors import InputError
from cgttrl.objective import Batch, Objective, Tokens
from cgttrl.runtime import Completion, Heartbeat, OnTokens, Optimizer, Order, Prompt, Runtime, Sampling, ignore
from cgttrl.server.limits import MOST_TOKENS


class Turns:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.holder: Callable[[], _Tenant | None] = lambda: None  # weak, since dropping a tenant frees it

    def tenant(self) -> Runtime:
        return _Tenant(self)

    def sample_together(
        self,
        take: Callable[[], Sequence[Order]],
        deliver: Callable[[Order, list[list[Completion]] | BaseException], None],
    ) -> None:
        while orders := take():
            for order in orders:
                try:
                    order.on_tokens([], 0)  # it may have been abandoned while it waited
                    deliver(order, order.tenant.sample(order.prompts, order.sampling, order.on_tokens))
                except Exception as error:
                    deliver(order, error)


class _Tenant:
    """A gradient cannot be read out of a runtime, so one that a swap has lost is computed again, before its step."""

    def __init__(self, turns: Turns) -> None:
        self._turns, runtime = turns, turns.runtime
        self.description, self.layer_shapes = runtime.description, runtime.layer_shapes
        self.samples_apart = runtime.samples_apart
        self.set_adapter(None)

    def set_adapter(self, adapter: Adapter | None) -> None:
        if self._turns.holder() is self:
            self._turns.holder = lambda: None
        self._saved: State | None = State(adapter)  # None: only the runtime has the newest
        self._pending: list[tuple[Batch, Objective]] = []
        self._gradient_is_lost = False
        if adapter:
            self._runtime()  # which may refuse it

    def sample(
        self, prompts: Sequence[Prompt], sampling: Sampling, on_tokens: OnTokens = ignore
    ) -> list[list[Completion]]:
        return self._runtime().sample(prompts, sampling, on_tokens)

    def logprobs(
        self, prompt: Tokens, completions: Sequence[Tokens], temperature: float, *, adapted: bool = True
    ) -> list[np.ndarray]:
        return self._runtime().logprobs(prompt, completions, temperature, adapted=adapted)

    def accumulate(self, batch: Batch, objective: Objective, heartbeat: Heartbeat = ignore) -> list[np.ndarray]:
        pending = [*self._pending, (batch, objective)]
        if sum(len(b.prompt) + sum(len(r.tokens) for r in b.rollouts) for b, _ in pending) > 2 * MOST_TOKENS:
            raise InputError(f"One update takes at most {2 * MOST_TOKENS:,} tokens. Use fewer or shorter samples.")
        logprobs = self._runtime().accumulate(batch, objective, heartbeat)
        self._pending = pending
        return logprobs

    def step(self, optimizer: Optimizer) -> float:
        runtime = self._runtime()
        if self._gradient_is_lost:
            self._load()
            for batch, objective in self._pending:
                runtime.accumulate(batch, objective)
        self._saved, self._pending, self._gradient_is_lost = None, [], False
        return runtime.step(optimizer)

    def get_adapter(self) -> Adapter:
        if (adapter := self._save().adapter) is None:
            raise RuntimeError("no adapter is set")
        return adapter

    def get_optimizer_state(self) -> dict[str, np.ndarray]:
        return dict(self._save().optimizer)

    def set_optimizer_state(self, state: Mapping[str, np.ndarray]) -> None:
        self._saved = replace(self._save(), optimizer=state)
        if self._turns.holder() is self:
            self._turns.runtime.set_optimizer_state(state)

    def _runtime(self) -> Runtime:
        if (holder := self._turns.holder()) is not self:
            if holder:
                holder._save()
            self._load()
            self._gradient_is_lost = bool(self._pending)
        return self._turns.runtime

    def _save(self) -> State:
        if self._saved is None:
            self._saved = State(self._turns.runtime.get_adapter(), self._turns.runtime.get_optimizer_state())
        return self._saved

    def _load(self) -> None:
        state, self._turns.holder = self._save(), lambda: None
        self._turns.runtime.set_adapter(state.adapter)
        if state.optimizer:  # or a runtime that only answers would have to load its learner
            self._turns.runtime.set_optimizer_state(state.optimizer)
        self._turns.holder = weakref.ref(self)
