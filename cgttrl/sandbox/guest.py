"""The program in a cell, which serves requests.

Once it has run a candidate's code it is the candidate's to change, so nothing that it says afterwards is trusted.
"""

# ruff: noqa: PTH103, PTH109, PTH113, PTH120, PTH123
from __future__ import annotations

import builtins
import os
import signal
import sys

from cgttrl.sandbox.remote import check, operate
from cgttrl.sandbox.wire import FAILED, OK, SIZE, decode, encode, refuse

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, BinaryIO

SCRATCH = os.getcwd()


class Guest:
    """Each public method but `serve` is a request that the outside can make."""

    def __init__(self, channel: BinaryIO) -> None:
        self._channel = channel
        self._pid = os.getpid()
        self._module = sys.modules["candidate"] = type(sys)("candidate")
        self._objects: list[Any] = [self._module]  # those that a checker refers to by number

    def run(self, command: list[str], files: dict[str, bytes], stdin: bytes, collect: list[str]) -> dict[str, bytes]:
        for name, data in files.items():
            os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
            _write(name, data)
        _give_stdin(stdin)
        _await_success(os.posix_spawnp(command[0], command, os.environ, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ)))
        return {name: _read(name) for name in collect if os.path.isfile(name)}

    def script(self, code: str, preamble: str, stdin: bytes) -> None:
        """Run a Python program in a fork, which is as fresh as a new interpreter and far cheaper."""
        _give_stdin(stdin)
        if pid := os.fork():
            return _await_success(pid)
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

    def call_once(self, code: str, preamble: str, variables: dict[str, Any], function: str, args: list[Any]) -> Any:
        self.load(code, preamble, variables)
        return self.call(function, args, {})

    def operate(self, request: bytes) -> bytes:
        return operate(request, self._objects)

    def check(self, programs: list[str], names: list[str]) -> bool:
        def relay(request: bytes) -> bytes:
            self._send(encode(request), OK)
            return decode(receive(self._channel), refuse)[1]

        check(programs, names, relay)
        return True

    def _send(self, data: bytes, verdict: bytes) -> None:
        for stream in (sys.stdout, sys.stderr, sys.__stdout__):
            if stream and not getattr(stream, "closed", True):
                stream.flush()
        reply = memoryview(b"".join((SIZE.pack(len(data) + 1), data, verdict)))
        while reply:
            reply = reply[os.write(self._channel.fileno(), reply) :]

    def serve(self, greeting: str) -> None:
        self._send(encode(greeting), OK)
        while True:
            name, *arguments = decode(receive(self._channel), refuse)
            request: Callable[..., Any] = getattr(self, name)
            try:
                reply = encode(request(*arguments)), OK
            except BaseException as error:
                if os.getpid() != self._pid and isinstance(error, SystemExit):
                    raise  # a fork ends as any program does: it joins its threads and flushes its files
                _report(error)
                reply = b"", FAILED
            if os.getpid() != self._pid:
                sys.exit(reply[1] == FAILED)
            self._send(*reply)


def prepare(packages: list[str]) -> None:
    """What all guests share, done once before they are forked."""
    sys.path += packages
    sys.argv = ["candidate.py"]
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]  # keeps what was printed before a kill
    vars(builtins).update(exit=sys.exit, quit=sys.exit)  # `site` would have added them
    compile("", "", "exec")  # the first call takes milliseconds


def receive(channel: BinaryIO) -> bytes:
    header = channel.read(SIZE.size)
    if not header:
        os._exit(0)
    return channel.read(SIZE.unpack(header)[0])


def wait_for(pid: int) -> int:
    """Its wait status. A process 1 is also handed every orphan, which counts as a process until it is waited for."""
    while (ended := os.wait())[0] != pid:
        pass
    return ended[1]


def _write(path: str, data: bytes) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o755), "wb") as file:
        file.write(data)


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _give_stdin(data: bytes) -> None:
    """As a file without a name, since contest programs ask for its size."""
    with open(os.open(SCRATCH, os.O_TMPFILE | os.O_RDWR, 0o600), "wb") as file:
        os.dup2(file.fileno(), 0)
        file.write(data)
        file.seek(0)


def _await_success(pid: int) -> None:
    if code := os.waitstatus_to_exitcode(wait_for(pid)):
        raise ChildProcessError(f"the program ended with {f'status {code}' if code > 0 else f'signal {-code}'}")


def _report(error: BaseException) -> None:
    """Print a traceback that starts at the candidate's own code."""
    trace = error.__traceback__
    while trace and trace.tb_frame.f_globals is globals():
        trace = trace.tb_next
    sys.__excepthook__(type(error), error.with_traceback(trace), trace)
