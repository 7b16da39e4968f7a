"""The program inside the sandbox: it binds itself to the limits, then serves requests.

Once it has run a candidate's code it is the candidate's to change, so nothing that it says afterwards is trusted.
It imports as little as it can, and `posix` rather than `os`, since every sandbox pays for its start.
"""

# ruff: noqa: PTH103, PTH113, PTH120, PTH123
from __future__ import annotations

import builtins
import posix
import resource
import struct
import sys

from cgttrl.sandbox.wire import FAILED, OK, SIZE, decode, encode, refuse

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, BinaryIO

SCRATCH = posix.getcwd()
SIGPIPE, SIGXFSZ = 13, 25


class Guest:
    """Each public method is a request that the outside can make."""

    def __init__(self, channel: BinaryIO) -> None:
        self._channel = channel
        self._pid = posix.getpid()
        self._module = sys.modules["candidate"] = type(sys)("candidate")
        self._objects: list[Any] = [self._module]  # those that a checker refers to by number

    def run(self, command: list[str], files: dict[str, bytes], stdin: bytes, collect: list[str]) -> dict[str, bytes]:
        import os

        for name, data in files.items():
            os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
            _write(name, data)
        _give_stdin(stdin)
        _wait(posix.posix_spawnp(command[0], command, os.environ, setsigdef=(SIGPIPE, SIGXFSZ)))
        return {name: _read(name) for name in collect if os.path.isfile(name)}

    def script(self, code: str, preamble: str, stdin: bytes) -> None:
        """Run a Python program in a fork, which is as fresh as a new interpreter and far cheaper."""
        _give_stdin(stdin)
        if pid := posix.fork():
            return _wait(pid)
        self._channel.close()
        sys.stdout.reconfigure(line_buffering=False)  # type: ignore[union-attr]
        sys.stdin = sys.__stdin__ = open(0, closefd=False)  # type: ignore[misc]  # noqa: SIM115
        self._module = sys.modules["__main__"] = type(sys)("__main__")
        self.load(code, preamble, {})
        sys.exit()

    def load(self, code: str, preamble: str, variables: dict[str, Any]) -> None:
        vars(self._module).update(variables)
        for name, source in (("preamble.py", preamble), ("candidate.py", code)):
            if source:
                self._module.__file__ = path = f"{SCRATCH}/{name}"
                _write(path, source.encode())  # tracebacks and Triton read the source from its file
                exec(compile(source, path, "exec", dont_inherit=True), vars(self._module))

    def call(self, function: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if function not in vars(self._module):
            raise NameError(f"the code defines no function {function!r}")
        return vars(self._module)[function](*args, **kwargs)

    def operate(self, request: bytes) -> bytes:
        from cgttrl.sandbox.remote import operate

        return operate(request, self._objects)

    def check(self, programs: list[str], names: list[str]) -> bool:
        from cgttrl.sandbox.remote import check

        def relay(request: bytes) -> bytes:
            self._send(encode(request), OK)
            return self._receive()[1]

        check(programs, names, relay)
        return True

    def _receive(self) -> list[Any]:
        header = self._channel.read(SIZE.size)
        if not header:
            posix._exit(0)
        return decode(self._channel.read(SIZE.unpack(header)[0]), refuse)

    def _send(self, data: bytes, verdict: bytes) -> None:
        for stream in (sys.stdout, sys.stderr, sys.__stdout__):
            if stream and not getattr(stream, "closed", True):
                stream.flush()
        reply = memoryview(b"".join((SIZE.pack(len(data) + 1), data, verdict)))
        while reply:
            reply = reply[posix.write(self._channel.fileno(), reply) :]

    def _serve(self) -> None:
        self._send(encode(None), OK)
        while True:
            name, *arguments = self._receive()
            request: Callable[..., Any] = getattr(self, name)
            try:
                reply = encode(request(*arguments)), OK
            except BaseException as error:
                if posix.getpid() != self._pid and isinstance(error, SystemExit):
                    raise  # a fork ends as any program does: it joins its threads and flushes its files
                _report(error)
                reply = b"", FAILED
            if posix.getpid() != self._pid:
                sys.exit(reply[1] == FAILED)
            self._send(*reply)


def main(channel: BinaryIO, user: int | None, rlimits: dict[str, int], packages: list[str]) -> None:
    posix.closerange(channel.fileno() + 1, 1 + max(map(int, posix.listdir("/proc/self/fd"))))
    if user is not None:
        posix.setgroups([])
        posix.setgid(user)
        posix.setuid(user)
        for path in (struct.__file__, *packages):
            if not posix.access(path, posix.R_OK):
                sys.exit(f"it gives up root, and then cannot read {path}; make Python's files readable by all")
    for name, most in rlimits.items():
        kind = getattr(resource, name)
        hard = resource.getrlimit(kind)[1]
        resource.setrlimit(kind, (most if hard == resource.RLIM_INFINITY else min(most, hard),) * 2)
    posix.set_inheritable(channel.fileno(), False)
    sys.path += packages
    sys.argv = ["candidate.py"]
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]  # keeps what was printed before a kill
    vars(builtins).update(exit=sys.exit, quit=sys.exit)  # `site` would have added them
    Guest(channel)._serve()


def _write(path: str, data: bytes) -> None:
    with open(posix.open(path, posix.O_WRONLY | posix.O_CREAT | posix.O_TRUNC, 0o755), "wb") as file:
        file.write(data)


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _give_stdin(data: bytes) -> None:
    """As a file without a name, since contest programs ask for its size."""
    with open(posix.open(SCRATCH, posix.O_TMPFILE | posix.O_RDWR, 0o600), "wb") as file:
        posix.dup2(file.fileno(), 0)
        file.write(data)
        file.seek(0)


def _wait(pid: int) -> None:
    if code := posix.waitstatus_to_exitcode(posix.waitpid(pid, 0)[1]):
        raise ChildProcessError(f"the program ended with {f'status {code}' if code > 0 else f'signal {-code}'}")


def _report(error: BaseException) -> None:
    """Print a traceback that starts at the candidate's own code."""
    trace = error.__traceback__
    while trace and trace.tb_frame.f_globals is globals():
        trace = trace.tb_next
    sys.__excepthook__(type(error), error.with_traceback(trace), trace)
