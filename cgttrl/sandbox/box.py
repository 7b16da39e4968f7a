"""Requests to one sandbox's guest. Whatever comes back is bounded in size and time, and read as plain data."""

import marshal
import os
import select
import socket
import time
import weakref
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from threading import Event
from typing import Any, Self

from cgttrl.errors import Cancelled, InputError
from cgttrl.sandbox import bubblewrap
from cgttrl.sandbox.jail import WATCH_SECONDS, Cell
from cgttrl.sandbox.limits import Limits, Outcome, Status
from cgttrl.sandbox.wire import OK, SIZE, decode, encode, refuse

START_SECONDS = 60.0
CHUNK = 2**18
_cancel: ContextVar[Event | None] = ContextVar("cancel", default=None)


def cancel_on(event: Event) -> None:
    """Once `event` is set, whatever this thread runs in a sandbox is killed, and its call raises Cancelled."""
    _cancel.set(event)


class Stopped(Exception):
    """The guest gave no reply. The arguments are the status and the reason."""


class Box:
    """Starts at once, and is waited for at the first request, so that several can start side by side."""

    def __init__(self, limits: Limits) -> None:
        bubblewrap.find()  # refuses before any call that only Linux has
        self._limits = limits
        self._printed: dict[int, bytearray] = {}  # stdout and stderr, by descriptor
        self._unsent = memoryview(b"")
        with ExitStack() as ours, ExitStack() as theirs:
            self._channel, channel = socket.socketpair()
            ours.enter_context(self._channel).setblocking(False)
            theirs.enter_context(channel).setblocking(True)  # whatever the application's default timeout
            stdout, stderr = (self._open_stream(ours, theirs) for _ in range(2))
            self._cell = Cell(limits, (channel.fileno(), stdout, stderr))
            ours.callback(self._cell.stop)
            self.close = weakref.finalize(self, ours.pop_all().close)
        self._queue(marshal.dumps((int(limits.scratch_bytes), _rlimits(limits))))
        self._send()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def ask(self, *request: Any, seconds: float) -> Outcome:
        """Make one request of `guest.Guest`. Unless the guest itself replies, the sandbox is over."""
        message = encode(list(request), refuse)
        if not self.close.alive:
            return Outcome("failed", "", "sandbox: it has already ended\n", 0.0)
        try:
            self.wait_until_started()
            return self._ask(message, seconds)
        except BaseException:  # an interrupt leaves a reply half read
            self.close()
            raise

    def wait_until_started(self) -> None:
        if self._cell.started:
            return
        try:
            greeting = self._exchange(time.monotonic() + START_SECONDS, CHUNK, CHUNK)
        except Stopped as stopped:
            self._cell.stop()
            reason = self._take_printed(CHUNK)[1].strip() or stopped.args[1]
            raise InputError(f"the sandbox cannot start here ({reason}). {bubblewrap.REMEDY}") from None
        self._take_printed(CHUNK)
        self._cell.begin_watch(decode(greeting[:-1]))

    def _ask(self, message: bytes, seconds: float) -> Outcome:
        limits, start = self._limits, time.monotonic()
        self._queue(message)
        try:
            reply = self._exchange(start + seconds, limits.output_bytes, limits.value_bytes)
            seconds = time.monotonic() - start
            if reply[-1:] != OK:
                return Outcome("failed", *self._take_printed(limits.output_bytes), seconds)
            del reply[-1]
            try:
                value = decode(reply)
            except ValueError as error:
                raise Stopped("failed", f"its value cannot be read: {error}") from None
            return Outcome("ok", *self._take_printed(limits.output_bytes), seconds, value)
        except Stopped as stopped:
            seconds = time.monotonic() - start
            self._cell.stop()
            status: Status
            status, reason = self._cell.breach or stopped.args
            stdout, stderr = self._take_printed(limits.output_bytes)
            self.close()
            return Outcome(status, stdout, f"{stderr}\nsandbox: {reason}\n".lstrip("\n"), seconds)

    def _exchange(self, deadline: float, most_output: int, most_value: int) -> bytearray:
        """Send what is queued and read one reply, all the while reading what the guest prints."""
        poller, reply, missing = select.poll(), bytearray(), SIZE.size
        for source in (self._channel.fileno(), *self._printed):
            poller.register(source, select.POLLIN)
        size, cancel = None, _cancel.get()
        while missing:
            if cancel and cancel.is_set():
                raise Cancelled
            self._send()
            poller.modify(self._channel, select.POLLIN | (select.POLLOUT if self._unsent else 0))
            if (left := deadline - time.monotonic()) <= 0:
                raise Stopped("timeout", "it ran out of time")
            for source, event in poller.poll(min(left, WATCH_SECONDS) * 1000):
                if source in self._printed:
                    if not event & select.POLLIN:
                        poller.unregister(source)
                elif event != select.POLLOUT:
                    reply += (chunk := self._receive(missing))
                    missing -= len(chunk)
            if size is None and not missing:
                size = missing = SIZE.unpack(reply)[0]
                reply.clear()
                if size > most_value:
                    raise Stopped("overflow", f"its value is over {most_value:,} bytes")
            # The guest prints before it replies, so after a reply's last byte this gets everything.
            if not self._read_printed(most_output):
                raise Stopped("overflow", f"it printed over {most_output:,} bytes")
        return reply

    def _queue(self, message: bytes) -> None:
        self._unsent = memoryview(SIZE.pack(len(message)) + message)

    def _send(self) -> None:
        if self._unsent:
            with suppress(BlockingIOError, ConnectionError):  # reading tells that the guest has gone
                self._unsent = self._unsent[self._channel.send(self._unsent, socket.MSG_NOSIGNAL) :]

    def _receive(self, most: int) -> bytes:
        with suppress(ConnectionError):
            if chunk := self._channel.recv(min(most, CHUNK)):
                return chunk
        raise Stopped("failed", "it exited or crashed before it had finished")

    def _open_stream(self, ours: ExitStack, theirs: ExitStack) -> int:
        reader, writer = bubblewrap.pipe(ours, theirs)
        os.set_blocking(reader, False)
        os.fchmod(writer, 0o622)  # so that root's stand-in can open /dev/stdout
        self._printed[reader] = bytearray()
        return writer

    def _read_printed(self, most: int) -> bool:
        """Read all that is waiting. Returns whether it was within the limit."""
        for source, printed in self._printed.items():
            with suppress(BlockingIOError):
                while len(printed) <= most and (chunk := os.read(source, CHUNK)):
                    printed += chunk
        return sum(map(len, self._printed.values())) <= most

    def _take_printed(self, most: int) -> tuple[str, str]:
        self._read_printed(most)
        stdout, stderr = (printed[: int(most)].decode(errors="replace") for printed in self._printed.values())
        for printed in self._printed.values():
            printed.clear()
        return stdout, stderr


def _rlimits(limits: Limits) -> dict[str, int]:
    ours = 1 if bubblewrap.stand_in_user() else 2  # the guest, and the warden if it is the same user
    rlimits = {
        "RLIMIT_NPROC": int(limits.processes) + ours,
        "RLIMIT_NOFILE": 1024 if limits.gpu else 256,
        "RLIMIT_FSIZE": int(limits.scratch_bytes),
        "RLIMIT_MSGQUEUE": 0,
        "RLIMIT_CORE": 1,  # at 0, the kernel would still pipe a dump to the machine's crash handler
    }
    # Not RLIMIT_AS, which counts libraries that are merely mapped. CUDA reserves far more than it uses even so.
    return rlimits if limits.gpu else rlimits | {"RLIMIT_DATA": int(limits.memory_bytes)}
