"""Cells, and the jails that make them.

Starting bubblewrap and Python costs several times as much as a fork. So a jail is kept warm, and its warden forks a new
cell for each use. A jail holds one cell at a time, since the kernel counts processes for a whole jail.
"""

import marshal
import os
import socket
import sys
import threading
import time
import weakref
from array import array
from collections import defaultdict
from collections.abc import Hashable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from cgttrl.sandbox import bubblewrap, usage, view
from cgttrl.sandbox.limits import Limits, Status

WATCH_SECONDS = 0.05
IDLE_SECONDS = 10.0
# The warden arrives compiled over its socket, so the jail needs no sight of this package.
BOOT = """
import marshal, posix, sys
modules, settings = marshal.loads(posix.read(0, 2**17))
for name, code in modules:
    sys.modules[name] = type(sys)(name)
    exec(code, vars(sys.modules[name]))
sys.modules[name].main(*settings)
"""
# Not -I, which would ignore the fixed hash seed; the environment is ours anyway.
PYTHON_FLAGS = ("-S", "-P", "-B", "-X", "utf8")

# By process, and by all that decides what they show. It has no lock, since a finaliser may return a jail at any moment.
_vacant: defaultdict[Hashable, list["Jail"]] = defaultdict(list)


class Cell:
    """One sandbox's processes, from the first one's start to the death of all."""

    def __init__(self, limits: Limits, descriptors: Sequence[int]) -> None:
        """`descriptors` are the guest's channel, stdout and stderr."""
        self.breach: tuple[Status, str] | None = None  # why the watch killed it
        self.started = False
        self._limits, self._lock = limits, threading.RLock()
        vacant = _vacant[os.getpid(), bubblewrap.find(), limits.gpu, *sys.path]
        self._jail: Jail | None = _admit(vacant, descriptors) or Jail(vacant, limits.gpu, descriptors)
        self._jail.cell = self

    def begin_watch(self, pid: str) -> None:
        """Take hold of its root before any code runs: code could hide the way there, by ending its first thread."""
        assert self._jail
        self._root = os.open(f"/proc/{self._jail.warden}/root/proc/{pid}/root", os.O_PATH)
        self.started = True

    def watch(self) -> None:
        with self._lock:
            if not (self.started and self._jail):
                return
            root, limits = Path(f"/proc/self/fd/{self._root}"), self._limits
            with suppress(FileNotFoundError, ProcessLookupError):  # it has just ended
                if limits.cpu_seconds and usage.cpu_seconds(root) > limits.cpu_seconds:
                    self.breach = "timeout", f"it used over {limits.cpu_seconds:g} s of CPU time"
                elif usage.exceeds_memory(root, limits.memory_bytes):
                    self.breach = "failed", f"it used over {limits.memory_bytes:,} bytes of memory"
            if self.breach:
                self.stop()

    def stop(self) -> None:
        """Kill every process, and wait until all are gone."""
        with self._lock:
            jail, self._jail = self._jail, None
            if jail and self.started:
                os.close(self._root)
                jail.vacate()
            elif jail:  # the warden itself may be at fault
                jail.destroy()


class Jail:
    """A thread of its own starts and watches it, because the kernel kills a jail when that *thread* ends."""

    def __init__(self, vacant: list["Jail"], gpu: bool, descriptors: Sequence[int]) -> None:
        """Starts with its first cell, on whose stderr bubblewrap reports."""
        self.cell: Cell | None = None
        self._vacant, self._vacated = vacant, time.monotonic()
        started: Future[None] = Future()

        def keep() -> None:
            try:
                self._start(gpu, descriptors)
            except BaseException as error:
                return started.set_exception(error)
            started.set_result(None)
            try:
                self._watch()
            finally:
                self.destroy()

        threading.Thread(target=keep, name="sandbox", daemon=True).start()
        try:
            started.result()
        except BaseException:
            if not started.exception():  # the caller's descriptors must stay open until the thread is done with them
                self.destroy()
            raise

    def admit(self, descriptors: Sequence[int]) -> None:
        rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, array("i", descriptors)
        self._control.sendmsg([b"."], [rights], socket.MSG_NOSIGNAL)  # socket.send_fds drops its flags

    def vacate(self) -> None:
        """It is used again only if the warden says that the cell is gone."""
        gone = b""
        try:
            with suppress(OSError):
                self._control.send(b".", socket.MSG_NOSIGNAL)
                gone = self._control.recv(1)
        finally:
            if gone:
                self.cell, self._vacated = None, time.monotonic()
                self._vacant.append(self)
            else:
                self.destroy()

    def destroy(self) -> None:
        bubblewrap.kill(self._process, self.warden)

    def _start(self, gpu: bool, descriptors: Sequence[int]) -> None:
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._control.setblocking(True)  # whatever the application's default timeout
        weakref.finalize(self, self._control.close).atexit = False
        with theirs:
            theirs.setblocking(True)
            self._control.send(marshal.dumps((_modules(), (bubblewrap.stand_in_user(), view.packages(), gpu))))
            self.admit(descriptors)
            command = [sys.executable, *PYTHON_FLAGS, "-c", BOOT]
            self._process, self.warden = bubblewrap.start(command, gpu, theirs.fileno(), *descriptors[1:])

    def _watch(self) -> None:
        while self._process.poll() is None:
            time.sleep(WATCH_SECONDS)
            if cell := self.cell:
                cell.watch()
            elif time.monotonic() - self._vacated > IDLE_SECONDS:
                with suppress(ValueError):  # it has just been taken
                    return self._vacant.remove(self)


def _admit(vacant: list[Jail], descriptors: Sequence[int]) -> Jail | None:
    """To a warm jail, if there is one. The latest is taken, so that spare ones grow idle."""
    with suppress(IndexError):
        while True:
            jail = vacant.pop()
            with suppress(ConnectionError):  # something has killed it since
                jail.admit(descriptors)
                return jail
    return None


@cache
def _modules() -> list[tuple[str, Any]]:
    specs: list[Any] = [find_spec(f"cgttrl.sandbox.{name}") for name in ("wire", "remote", "guest", "warden")]
    return [(spec.name, spec.loader.get_code(spec.name)) for spec in specs]
