"""Each client's adapter and optimiser, under a secret name that the client chose."""

import ctypes
import gc
import platform
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from cgttrl.engine.replay import State
from cgttrl.errors import InputError
from cgttrl.runtime import Host, Runtime
from cgttrl.server.jobs import Client, Job
from cgttrl.server.limits import Limits
from cgttrl.server.scheduler import Scheduler
from cgttrl.server.wire import BUSY, OUT_OF_STEP, Refusal, Reply

_SEND_IT_AGAIN = "The server does not hold this session's state after that many changes. Send the state again."


@dataclass(eq=False, kw_only=True)
class Session(Client):
    """Its methods run on the scheduler's thread. `changes` is how many the caller expects there to have been."""

    most_jobs: int = 4
    _tenant: Runtime | None = None
    _has_adapter: bool = False
    _changes: int = 0
    _last_reply: Reply | None = None

    def restore(self, changes: int, host: Host, state: State) -> Reply:
        if changes < self._changes:
            raise Refusal(OUT_OF_STEP, "The session has a newer state than this one.")
        self._tenant, tenant = None, host.tenant()
        tenant.set_adapter(state.adapter)
        if state.optimizer:
            tenant.set_optimizer_state(state.optimizer)
        self._tenant, self._has_adapter, self._changes, self._last_reply = tenant, bool(state.adapter), changes, None
        return Reply()

    def tenant(self, changes: int) -> Runtime:
        if self._tenant is None or changes != self._changes:
            raise Refusal(OUT_OF_STEP, _SEND_IT_AGAIN)
        return self._tenant

    def state(self, changes: int) -> State:
        tenant = self.tenant(changes)
        return State(tenant.get_adapter(), tenant.get_optimizer_state()) if self._has_adapter else State()

    def change(self, changes: int, apply: Callable[[Runtime], Reply]) -> Reply:
        """A change that comes again gets its reply again."""
        if self._last_reply and changes == self._changes - 1:
            return self._last_reply
        tenant = self.tenant(changes)
        if not self._has_adapter:
            raise InputError("The session has no adapter to train. Send one first.")
        self._tenant = self._last_reply = None  # if it fails partway, what is left must not be used
        reply = apply(tenant)
        self._tenant, self._changes, self._last_reply = tenant, changes + 1, reply
        return reply


@dataclass
class Sessions:
    """Used from the HTTP thread."""

    scheduler: Scheduler
    limits: Limits
    _by_name: dict[str, Session] = field(default_factory=dict)
    _freed_some: bool = False
    _janitor: Client = field(default_factory=lambda: Client(most_jobs=1))

    def __len__(self) -> int:
        return len(self._by_name)

    def open(self, name: str) -> Session:
        if name not in self._by_name and len(self) >= self.limits.clients:
            raise Refusal(BUSY, f"The server already has its {len(self)} clients. Wait, or raise its --max-clients.")
        return self._by_name.setdefault(name, Session())

    def find(self, name: str) -> Session:
        if name not in self._by_name:
            raise Refusal(OUT_OF_STEP, _SEND_IT_AGAIN)
        return self._by_name[name]

    def close(self, name: str) -> None:
        self._freed_some |= self._by_name.pop(name, None) is not None

    def free_idle(self) -> None:
        for name, session in list(self._by_name.items()):
            if not session.jobs and time.monotonic() - session.last_active > self.limits.idle_seconds:
                self.close(name)
        if self._freed_some:
            with suppress(Refusal):  # it has yet to finish its last round
                self.scheduler.submit(Job(self._janitor, lambda _: _return_memory()))
                self._freed_some = False


def _return_memory() -> None:
    gc.collect()
    if platform.libc_ver()[0] == "glibc":  # which otherwise keeps what was freed in the middle of its heap
        ctypes.CDLL(None).malloc_trim(0)
