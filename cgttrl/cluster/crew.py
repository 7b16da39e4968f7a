"""The workers as Ray actors: starting them, and having them all make one call."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any
from uuid import uuid4

import ray
from ray.exceptions import RayTaskError

from cgttrl.cluster.worker import Progress, Seat, Worker
from cgttrl.errors import InputError
from cgttrl.runtime import Hardware, Heartbeat, OnTokens, ignore

_POLL_SECONDS = 0.1
_PATIENCE_SECONDS = 300  # for a free place in the cluster


class Listener:
    """Passes on what the workers tell, once: a call that is repeated after a death tells the same again."""

    def __init__(self, heartbeat: Heartbeat = ignore, on_tokens: OnTokens | None = None) -> None:
        self.heartbeat, self.on_tokens = heartbeat, on_tokens
        self.heard: Counter[int] = Counter()  # by rank
        self._ended: dict[int, int] = {}

    def hear(self, rank: int, news: Sequence[Progress]) -> None:
        for newest, self._ended[rank] in news:
            self.heard[rank] += 1
            if self.on_tokens:
                self.on_tokens(newest, sum(self._ended.values()))


class Crew:
    def __init__(self, folder: Path, hardware: Hardware, size: int) -> None:
        resources = ray.cluster_resources()
        on_gpus = hardware.device == "cuda" or (hardware.device == "auto" and "GPU" in resources)
        for kind in ("GPU", "CPU") if on_gpus else ("CPU",):
            if (present := int(resources.get(kind, 0))) < size:
                raise InputError(f"{size} workers need a {kind} each, and there are {present}. Ask for fewer workers.")
        self.size, self.actors = size, list[Any]()
        self._folder, self._hardware = folder, replace(hardware, device="cuda" if on_gpus else "cpu")
        self._tickets = count(1)

    def hire(self) -> None:
        actor = ray.remote(  # type: ignore[call-overload]  # its stubs lack concurrency_groups
            num_cpus=1,  # they use more, but must leave room for others' tasks, such as scoring
            num_gpus=int(self._hardware.device == "cuda"),
            scheduling_strategy="SPREAD",
            concurrency_groups={"aside": 1},
        )(Worker)
        self.actors = [actor.remote() for _ in range(self.size)]
        try:
            machines = ray.get([actor.machine.remote() for actor in self.actors], timeout=_PATIENCE_SECONDS)
        except TimeoutError as error:
            raise InputError(f"The cluster has no room for {self.size} workers. Free some, or add nodes.") from error
        loaded = self.call("load", [(self._folder, self._hardware, seat) for seat in self._seats(machines)])
        self.description, self.layer_shapes = loaded[0]

    def _seats(self, machines: list[tuple[str, str]]) -> list[Seat]:
        nodes, name = [node for node, _ in machines], f"cgttrl-{uuid4().hex}"
        cores = {node["NodeID"]: int(node["Resources"].get("CPU", 0)) for node in ray.nodes()}
        if len(set(nodes)) == 1:  # torch's TCP store would listen on every interface
            meeting_point = Path(machines[0][1], f"{name}.store").as_uri()
        else:
            [meeting_point] = self.call("free_address", [()])
        return [
            Seat(
                rank=rank,
                workers=self.size,
                meeting_point=meeting_point,
                threads=cores[node] // nodes.count(node),
                scratch=Path(temporary, f"{name}-{nodes.index(node)}"),
                first_on_machine=nodes.index(node) == rank,
            )
            for rank, (node, temporary) in enumerate(machines)
        ]

    def dismiss(self) -> None:
        """All of them, since those that outlive another may wait for it in a reduction for good."""
        actors, self.actors = self.actors, []
        for actor in actors:
            ray.kill(actor)

    def call(self, method: str, arguments: Sequence[tuple[Any, ...]], listener: Listener | None = None) -> list[Any]:
        """Give the nth worker the nth arguments."""
        ticket = next(self._tickets)
        calls = [actor.run.remote(ticket, method, *own) for actor, own in zip(self.actors, arguments, strict=False)]
        try:
            return self._follow(ticket, calls, listener or Listener())
        except BaseException as error:
            stopping = [actor.abandon.remote(ticket) for actor in self.actors]
            if not isinstance(error, RayTaskError):
                raise
            ray.get(stopping)  # a death may first show as another worker's broken connection
            if not isinstance(error.cause, InputError):
                self.dismiss()  # they may no longer agree with each other
            raise error.cause from error

    def _follow(self, ticket: int, calls: list[Any], listener: Listener) -> list[Any]:
        results: dict[int, Any] = {}
        while running := {call: rank for rank, call in enumerate(calls) if rank not in results}:
            listener.heartbeat()
            finished, _ = ray.wait(list(running), timeout=_POLL_SECONDS)
            for call in finished:
                rank = running.pop(call)
                results[rank], progress = ray.get(call)
                listener.hear(rank, progress[listener.heard[rank] :])
            if listener.on_tokens:
                asked = [self.actors[rank].progress.remote(ticket, listener.heard[rank]) for rank in running.values()]
                for rank, news in zip(running.values(), ray.get(asked), strict=True):
                    listener.hear(rank, news)
        return [results[rank] for rank in range(len(calls))]
