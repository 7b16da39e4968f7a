"""A harness that checks a kernel against a reference, and then times it.

Whatever shares a process with a candidate is the candidate's to change. So the clock and the reference stay outside:
the clock starts before the candidate can know its inputs, which no two calls share, and stops only when entries of
its outputs have arrived, at positions that it learned after it had finished.
"""

import math
import secrets
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from cgttrl import sandbox
from cgttrl.discover.environments import _kernel_guest
from cgttrl.discover.environments._loading import source_of
from cgttrl.discover.environments._running import succeeded

Shape = dict[str, Any]  # `calls` is how many calls make a timed round; the rest is the task's own

_ROUNDS = 5  # the fastest counts, so the first may compile
_TESTED_ENTRIES = 1 << 18
_TIMED_ENTRIES = 1 << 12  # few, since sending them is timed too


class Task(Protocol):
    """Its class is copied into the sandbox as source. A call's input is its `bulk` followed by its `fresh`."""

    imports: str

    def bulk(self, shape: Shape, seed: int) -> tuple[Any, ...]:
        """The large inputs of one call, made before the clock starts."""

    def fresh(self, shape: Shape, secret: int, calls: int) -> list[tuple[Any, ...]]:
        """Each call's small inputs, made on the clock. Every entry of the output must depend on them."""

    def output_shape(self, shape: Shape) -> tuple[int, ...]: ...

    def wait(self, shape: Shape) -> None:
        """Until the device has finished."""

    def read(self, outputs: list[Any], positions: np.ndarray) -> np.ndarray:
        """(outputs, positions), of each output flattened."""


@dataclass(frozen=True)
class Round:
    shape: Shape
    seeds: list[int]
    secret: int
    positions: np.ndarray
    entries: Any  # untrusted
    seconds: float


@dataclass(frozen=True, kw_only=True)
class Kernel:
    goal: str
    task: Task
    reference: Callable[[Any], Any]
    tolerance: float  # relative and absolute
    tests: Sequence[Shape]
    benchmarks: Sequence[Shape]
    seconds: float  # for all of a candidate's calls together
    start: str | None = None
    gpu: bool = False
    check: Callable[[], None] | None = None

    form = "source"
    maximize = False
    parallel = 1

    @property
    def description(self) -> str:
        return (
            f"{self.goal}\n"
            f"Define custom_kernel(data). It must return a new array on each call, equal to this function's within "
            f"rtol = atol = {self.tolerance}:\n```\n{source_of(self.reference)}```\n"
            "The score is the time of one call in microseconds, as a geometric mean over the shapes."
        )

    def reward(self, microseconds: float) -> float:
        return 3000 / microseconds

    def score(self, code: str) -> float:
        with self._session(code) as session:
            left = self.seconds - succeeded(session.loaded, "the kernel").seconds

            def ask(function: str, *args: Any) -> Any:
                nonlocal left
                outcome = succeeded(session.call(function, args, seconds=left), "the kernel")
                left -= outcome.seconds
                return outcome.value

            for shape in self.tests:
                self._verify(self._play(ask, shape, 1, _TESTED_ENTRIES))
            times = []
            for shape in self.benchmarks:
                rounds = [self._play(ask, shape, shape["calls"], _TIMED_ENTRIES) for _ in range(_ROUNDS)]
                fastest = min(rounds, key=lambda played: played.seconds)
                self._verify(fastest)
                times.append(1e6 * fastest.seconds / shape["calls"])
        return statistics.geometric_mean(times)

    def _session(self, code: str) -> sandbox.Session:
        task = type(self.task)
        preamble = f"{self.task.imports}\n{source_of(_kernel_guest, task)}\nharness['task'] = {task.__name__}()"
        limits = sandbox.Limits(seconds=self.seconds, memory_bytes=(16 if self.gpu else 4) << 30, gpu=self.gpu)
        return sandbox.Session(code, preamble=f"from __future__ import annotations\n{preamble}", limits=limits)

    def _play(self, ask: Callable[..., Any], shape: Shape, calls: int, entries: int) -> Round:
        size = math.prod(self.task.output_shape(shape))
        positions = np.arange(size) if size <= entries else np.random.default_rng().integers(size, size=entries)
        secret, *seeds = (secrets.randbits(63) for _ in range(1 + calls))
        ask("harness_prepare", shape, seeds)
        started = time.perf_counter()
        ask("harness_run", secret)
        found = ask("harness_read", positions)
        return Round(shape, seeds, secret, positions, found, time.perf_counter() - started)

    def _verify(self, played: Round) -> None:
        task, shape, calls = self.task, played.shape, len(played.seeds)
        if not isinstance(played.entries, np.ndarray) or played.entries.shape != (calls, len(played.positions)):
            raise ValueError("the kernel's outputs did not arrive")
        for seed, small, found in zip(
            played.seeds, task.fresh(shape, played.secret, calls), played.entries, strict=True
        ):
            expected = task.read([self.reference((*task.bulk(shape, seed), *small))], played.positions)[0]
            if wrong := np.count_nonzero(~np.isclose(found, expected, self.tolerance, self.tolerance)):
                raise ValueError(f"{wrong} of {len(found)} entries differ from the reference, for {shape}")
