"""What runs in each Ray actor: one copy of the model, on one device."""

import gc
import math
import os
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import ray

from cgttrl.adapter import Adapter, LayerShapes
from cgttrl.engine.replay import State
from cgttrl.engine.weights import Weights
from cgttrl.errors import Cancelled, InputError
from cgttrl.objective import Batch, Objective, Tokens
from cgttrl.runtime import Completion, Hardware, Optimizer, Prompt, Sampling

Progress = tuple[Sequence[int], int]  # what `OnTokens` is told


@dataclass(frozen=True)
class Seat:
    """A worker's place among the others."""

    rank: int
    workers: int
    meeting_point: str  # torch.distributed's `init_method`
    threads: int
    scratch: Path  # a folder, not yet made, for the workers of this machine
    first_on_machine: bool


class Worker:
    """Calls come one at a time through `run`, each with a higher ticket. Another thread answers while one computes."""

    def __init__(self) -> None:
        self._ticket = self._abandoned = 0
        self._progress: dict[int, list[Progress]] = {}

    def run(self, ticket: int, method: str, *arguments: Any) -> tuple[Any, list[Progress]]:
        self._ticket, self._progress = ticket, {ticket: []}
        return getattr(self, method)(*arguments), self._progress[ticket]

    @ray.method(concurrency_group="aside")
    def progress(self, ticket: int, since: int) -> list[Progress]:
        return self._progress.get(ticket, [])[since:]

    @ray.method(concurrency_group="aside")
    def abandon(self, ticket: int) -> None:
        self._abandoned = ticket

    @ray.method(concurrency_group="aside")
    def machine(self) -> tuple[str, str]:
        """Its node's id, and Ray's temporary folder there."""
        context = ray.get_runtime_context()
        return context.get_node_id(), context.get_temp_dir()

    def free_address(self) -> str:
        with socket.create_server((ray.util.get_node_ip_address(), 0)) as free:
            return "tcp://{}:{}".format(*free.getsockname())

    def load(self, folder: Path, hardware: Hardware, seat: Seat) -> tuple[str, LayerShapes]:
        if not folder.is_dir():
            raise InputError(f"{socket.gethostname()} has no {folder}. Put the model at that path on every machine.")
        os.environ["OMP_NUM_THREADS"] = str(seat.threads)
        if seat.meeting_point.startswith("file:"):
            os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = _interface_of("127.0.0.1")
        elif "GLOO_SOCKET_IFNAME" not in os.environ:  # gloo would go by the host's name, which often means loopback
            os.environ["GLOO_SOCKET_IFNAME"] = _interface_of(ray.util.get_node_ip_address())
        import torch

        import cgttrl_torch
        from cgttrl.cluster.replicated import Replicated

        torch.set_num_threads(seat.threads)
        cgttrl_torch.check_fits(sum(map(math.prod, Weights(folder).shapes.values())), hardware)
        backend = "nccl" if hardware.device == "cuda" else "gloo"
        torch.distributed.init_process_group(backend, seat.meeting_point, world_size=seat.workers, rank=seat.rank)
        self._folder, self._hardware, self._seat = folder, hardware, seat
        self._runtime: Any = cgttrl_torch.load(folder, hardware)
        self._replicated = Replicated(self._runtime)
        self._learner: Any = self._replicated
        return self._runtime.description, self._runtime.layer_shapes

    def set_state(self, state: State) -> None:
        """An adapter that is refused changes nothing."""
        learner = self._learner_for(state.adapter)
        learner.set_adapter(state.adapter)
        learner.set_optimizer_state(state.optimizer)
        if learner is not self._learner:
            self._learner = learner
            gc.collect()  # FSDP's hooks and modules refer to each other

    def _learner_for(self, adapter: Adapter | None) -> Any:
        if not (adapter and adapter.all_weights):
            return self._replicated
        from cgttrl.cluster.sharded import Sharded

        if isinstance(self._learner, Sharded):
            return self._learner
        return Sharded(self._folder, self._hardware, self._seat)

    def set_optimizer_state(self, state: Mapping[str, np.ndarray]) -> None:
        self._learner.set_optimizer_state(state)

    def get_state(self) -> State | None:
        """Only the first worker returns it."""
        return self._learner.get_state()

    def sample(self, prompts: Sequence[Prompt], sampling: Sampling) -> list[list[Completion]]:
        runtime = self._learner.adapted()  # even with no prompts, since the others may need this one's slices
        return runtime.sample(prompts, sampling, self._on_tokens) if prompts else []

    def embed(self, texts: Sequence[Tokens]) -> np.ndarray:
        return self._runtime.embed(texts, self._heartbeat)

    def logprobs(
        self, completions: Sequence[Tokens], prompt: Tokens, temperature: float, adapted: bool
    ) -> list[np.ndarray]:
        runtime = self._learner.adapted() if adapted else self._runtime
        return runtime.logprobs(prompt, completions, temperature, adapted=adapted) if completions else []

    def accumulate(self, batch: Batch, objective: Objective) -> list[np.ndarray]:
        return self._learner.accumulate(batch, objective, self._heartbeat)

    def step(self, optimizer: Optimizer) -> float:
        return self._learner.step(optimizer)

    def _heartbeat(self) -> None:
        if self._abandoned >= self._ticket:
            raise Cancelled

    def _on_tokens(self, newest: Sequence[int], ended: int) -> None:
        self._progress[self._ticket].append((newest, ended))
        self._heartbeat()


def _interface_of(ip: str) -> str:
    return next(name for name, bound in psutil.net_if_addrs().items() if any(each.address == ip for each in bound))
