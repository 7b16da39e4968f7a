"""The workers behind the runtime seam: sharing out each call, and outliving a worker's death."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import ray
from ray.exceptions import OutOfMemoryError, RayActorError

from cgttrl.adapter import Adapter
from cgttrl.cluster.crew import Crew, Listener
from cgttrl.engine.replay import Replayable, State
from cgttrl.objective import Batch, Objective, Tokens
from cgttrl.runtime import Completion, Heartbeat, OnTokens, Optimizer, Prompt, Sampling, ignore

_ATTEMPTS = 3


class _Call(NamedTuple):
    method: str
    arguments: Sequence[tuple[Any, ...]]  # of each worker


class ClusterRuntime(Replayable[_Call]):
    most_updates = 16
    samples_apart = False

    def __init__(self, crew: Crew, cleanup: ExitStack) -> None:
        self.description = f"{crew.description}, {crew.size} Ray worker{'s' * (crew.size > 1)}"
        self.layer_shapes = crew.layer_shapes
        self._crew, self._cleanup, self._closed = crew, cleanup, False
        self._start_from(None)

    def close(self) -> None:
        """Stop the workers, and the cluster if it was started for them."""
        self._closed = True
        self._cleanup.close()

    def sample(
        self, prompts: Sequence[Prompt], sampling: Sampling, on_tokens: OnTokens = ignore
    ) -> list[list[Completion]]:
        shares = _Shares([1] * len(prompts), self._crew.size)
        call = _Call("sample", [(own, sampling) for own in shares.split(prompts)])
        return shares.join(self._run(call, Listener(on_tokens=on_tokens)))

    def embed(self, texts: Sequence[Tokens], heartbeat: Heartbeat = ignore) -> np.ndarray:
        shares = _Shares([len(text) for text in texts], min(self._crew.size, len(texts)) or 1)
        parts = self._run(_Call("embed", [(own,) for own in shares.split(texts)]), Listener(heartbeat))
        return np.array(shares.join(parts), np.float32).reshape(len(texts), parts[0].shape[1])

    def logprobs(
        self, prompt: Tokens, completions: Sequence[Tokens], temperature: float, *, adapted: bool = True
    ) -> list[np.ndarray]:
        shares = _Shares([len(tokens) for tokens in completions], self._crew.size)
        call = _Call("logprobs", [(own, prompt, temperature, adapted) for own in shares.split(completions)])
        return deepcopy(shares.join(self._run(call)))  # Ray's arrays are read-only

    def accumulate(self, batch: Batch, objective: Objective, heartbeat: Heartbeat = ignore) -> list[np.ndarray]:
        shares = _Shares([len(rollout.tokens) for rollout in batch.rollouts], self._crew.size)
        parts = [replace(batch, rollouts=own, update_tokens=batch.divisor) for own in shares.split(batch.rollouts)]
        call = _Call("accumulate", [(part, objective) for part in parts])
        logprobs = self._run(call, Listener(heartbeat))
        self._pending.append(call)
        return deepcopy(shares.join(logprobs))

    def step(self, optimizer: Optimizer) -> float:
        call = self._for_all("step", optimizer)
        norm, *_ = self._run(call)
        self._stepped(call)
        return norm

    def set_adapter(self, adapter: Adapter | None) -> None:
        self._run(self._for_all("set_state", ray.put(State(adapter))))
        self._start_from(deepcopy(adapter))

    def set_optimizer_state(self, state: Mapping[str, np.ndarray]) -> None:
        super().set_optimizer_state(state)
        self._run(self._for_all("set_optimizer_state", ray.put(self._snapshot.optimizer)))

    def _fetch_state(self) -> State:
        return deepcopy(self._run(self._for_all("get_state"))[0])  # out of Ray's memory, which ends with the cluster

    def _for_all(self, method: str, *arguments: Any) -> _Call:
        return _Call(method, [arguments] * self._crew.size)

    def _run(self, call: _Call, listener: Listener | None = None) -> list[Any]:
        for _ in range(_ATTEMPTS):
            if self._closed:
                raise RuntimeError("the workers have been stopped")
            try:
                if not self._crew.actors:
                    self._replace_workers()
                return self._crew.call(*call, listener)
            except (RayActorError, OutOfMemoryError) as error:  # the second: Ray itself killed it
                logging.getLogger(__name__).warning("A worker died. The workers start again, and repeat lost work.")
                self._crew.dismiss()
                death = error
        raise RuntimeError(f"Workers died {_ATTEMPTS} times in a row, perhaps for lack of memory.") from death

    def _replace_workers(self) -> None:
        with ExitStack() as unless_restored:
            unless_restored.callback(self._crew.dismiss)
            self._crew.hire()
            self._crew.call(*self._for_all("set_state", ray.put(self._snapshot)))
            for call in self._calls_to_repeat():
                self._crew.call(*call)
            unless_restored.pop_all()


class _Shares:
    """Items dealt out so that the workers' loads are even: the largest first, each to the least loaded."""

    def __init__(self, sizes: Sequence[int], workers: int) -> None:
        self._indices: list[list[int]] = [[] for _ in range(workers)]
        loads = [0] * workers
        for index in sorted(range(len(sizes)), key=lambda index: -sizes[index]):
            worker = loads.index(min(loads))
            self._indices[worker].append(index)
            loads[worker] += sizes[index]

    def split[T](self, items: Sequence[T]) -> list[list[T]]:
        return [[items[index] for index in own] for own in self._indices]

    def join[T](self, parts: Sequence[Sequence[T]]) -> list[T]:
        """The results for the split items, in the items' order."""
        results: dict[int, T] = {}
        for own, part in zip(self._indices, parts, strict=True):
            results.update(zip(own, part, strict=True))
        return [results[index] for index in range(len(results))]
