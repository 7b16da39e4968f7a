"""A server as a runtime.

The client owns its state, and the server holds only a copy, which is rebuilt whenever it is lost or in doubt. Each
request says how many changes it expects the copy to have had, so one that arrives twice is applied once.
"""

import secrets
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from cgttrl.adapter import Adapter
from cgttrl.engine.replay import Replayable, State
from cgttrl.errors import InputError
from cgttrl.objective import Batch, Objective, Tokens
from cgttrl.runtime import Completion, Hardware, Heartbeat, OnTokens, Optimizer, Prompt, Runtime, Sampling, ignore
from cgttrl.server.connection import Connection, OnProgress, OutOfStep
from cgttrl.server.identity import differences, model_facts, model_name
from cgttrl.server.wire import Reply, check_adapter_size, pack_state, to_json, unpack_state
from cgttrl.tensor_files import unpack_tensors

Call = tuple[str, bytes]  # a route and a body


@dataclass(frozen=True)
class Server:
    """The provider that a URL names."""

    url: str

    def describe(self) -> dict[str, str]:
        offer = _ask_for_offer(Connection(self.url))
        return {"model": offer["model"], "runtime": offer["description"]}

    def has_weights(self, folder: Path) -> bool:
        return True

    def check_fits(self, parameters: int, hardware: Hardware) -> None:
        """The server has already loaded it."""

    def load(self, folder: Path, hardware: Hardware) -> Runtime:
        offer = _ask_for_offer(connection := Connection(self.url))
        for option, wanted in vars(hardware).items():
            if wanted != "auto" and wanted not in offer["description"]:
                raise InputError(
                    f"{option} is {wanted}, but the server at {self.url} runs on {offer['description']}. "
                    f"Leave --{option} out, or give it to `cgttrl serve`."
                )
        return (RemoteEmbedder if offer["embeds"] else Remote)(connection, folder, offer)


def _ask_for_offer(connection: Connection) -> dict[str, Any]:
    return connection.persist(lambda: connection.call("GET", "runtime")).result


class Remote(Replayable[Call]):
    most_updates = 64

    def __init__(self, connection: Connection, folder: Path, offer: Mapping[str, Any]) -> None:
        self._connection, self._model, self._facts = connection, model_name(folder), model_facts(folder)
        self._accept(offer)
        self._session = {"Cgttrl-Session": secrets.token_hex(32)}
        self._changes = 0  # never goes back, so a request that was delayed on its way cannot pass for a new one
        self.set_adapter(None)
        self.close = weakref.finalize(self, connection.close, self._session)

    def set_adapter(self, adapter: Adapter | None) -> None:
        """Nothing is sent until the server is needed."""
        if adapter:
            if not adapter.all_weights:  # only the server knows those
                adapter.check_matches(self.layer_shapes)
            check_adapter_size(sum(tensor.size for tensor in adapter.tensors.values()), self._most_adapter_bytes)
            adapter = replace(adapter, tensors={n: t.astype(np.float32) for n, t in sorted(adapter.tensors.items())})
        self._start_from(adapter)
        self._in_step = False

    def sample(
        self, prompts: Sequence[Prompt], sampling: Sampling, on_tokens: OnTokens = ignore
    ) -> list[list[Completion]]:
        if not prompts:
            return []
        told = ended = 0

        def on_progress(events: list[Any]) -> None:
            nonlocal told, ended
            if not events:
                on_tokens([], ended)
            for tokens, now_ended, written in events:
                if written > told:  # a second attempt repeats what the first one told, in pieces of other sizes
                    untold, told, ended = tokens[told - written :], written, max(ended, now_ended)
                    on_tokens(untold, ended)

        groups = self._call("sample", to_json({"prompts": prompts, "sampling": sampling}), on_progress).result
        return [[Completion(**completion) for completion in group] for group in groups]

    def logprobs(
        self, prompt: Tokens, completions: Sequence[Tokens], temperature: float, *, adapted: bool = True
    ) -> list[np.ndarray]:
        body = {"prompt": prompt, "completions": completions, "temperature": temperature, "adapted": adapted}
        return _rows(self._call("logprobs", to_json(body)))

    def accumulate(self, batch: Batch, objective: Objective, heartbeat: Heartbeat = ignore) -> list[np.ndarray]:
        call = "accumulate", to_json({"batch": batch, "objective": objective})
        return _rows(self._change(call, self._pending.append, heartbeat))

    def step(self, optimizer: Optimizer) -> float:
        return self._change(("step", to_json({"optimizer": optimizer})), self._stepped).result

    def set_optimizer_state(self, state: Mapping[str, np.ndarray]) -> None:
        super().set_optimizer_state(state)
        self._in_step = False

    def _fetch_state(self) -> State:
        return unpack_state(self._call("state", None).arrays)

    def _change(self, call: Call, keep: Callable[[Call], None], heartbeat: Heartbeat = ignore) -> Reply:
        try:
            reply = self._call(*call, lambda _: heartbeat())
            self._changes += 1
            keep(call)
        except BaseException:
            self._in_step = False  # the server may have applied all of it, some or none
            raise
        return reply

    def _call(self, route: str, body: bytes | None, on_progress: OnProgress = ignore) -> Reply:
        def attempt() -> Reply:
            try:
                if not self._in_step:
                    self._restore(lambda _: on_progress([]))
                return self._send("GET" if body is None else "POST", route, body, on_progress)
            except OutOfStep:
                self._in_step = False
                raise

        return self._connection.persist(attempt, lambda: on_progress([]))

    def _restore(self, on_progress: OnProgress) -> None:
        self._accept(self._connection.call("GET", "runtime").result)  # a restarted server may have another model
        self._changes += 2  # past a change that the server applied, but whose reply was lost
        self._send("PUT", "state", pack_state(self._snapshot), on_progress)
        for route, body in self._calls_to_repeat():
            self._send("POST", route, body, on_progress)
            self._changes += 1
        self._in_step = True

    def _send(self, method: str, route: str, body: bytes | None, on_progress: OnProgress) -> Reply:
        kind = "application/octet-stream" if route == "state" else "application/json"
        headers = self._session | {"Cgttrl-Changes": str(self._changes), "Content-Type": kind}
        return self._connection.call(method, route, headers, body, on_progress)

    def _accept(self, offer: Mapping[str, Any]) -> None:
        if different := differences(self._facts, offer["facts"]):
            raise InputError(
                f"The server at {self._connection.url} runs {offer['model']}, and the model here is {self._model}: "
                f"they differ in {' and '.join(different)}. Give both the same --model."
            )
        self.description = f"{self._connection.url}: {offer['description']}"
        self.layer_shapes: Mapping[str, tuple[int, int]] = {n: (o, i) for n, (o, i) in offer["layer_shapes"].items()}
        self.samples_apart: bool = offer["samples_apart"]
        self._most_adapter_bytes: int = offer["most_adapter_bytes"]


class RemoteEmbedder(Remote):
    def embed(self, texts: Sequence[Tokens], heartbeat: Heartbeat = ignore) -> np.ndarray:
        reply = self._call("embed", to_json({"texts": texts}), lambda _: heartbeat())
        return unpack_tensors(reply.arrays)["vectors"]


def _rows(reply: Reply) -> list[np.ndarray]:
    return [np.array(row, np.float32) for row in reply.result]
