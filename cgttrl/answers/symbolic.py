"""Algebra in a child process: sympy can get stuck in C code, where no signal or thread can stop it."""

import atexit
import contextlib
import functools
import importlib.util
import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path

TIME_LIMIT = 5.0  # seconds for one request, start-up not counted


class _Worker:
    """Runs `algebra.py` from the first request on, and again after it dies."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def ask(self, *formulas: str) -> bool:
        with self._lock:
            try:
                reply = self._exchange(formulas)
            except BaseException:  # after Ctrl-C, the pending reply would answer the next request
                self.stop()
                raise
            if not reply:  # it ended itself at the time limit
                self.stop()
            return reply == b"true"

    def stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with contextlib.suppress(OSError), process:
                process.kill()

    def _exchange(self, formulas: tuple[str, ...]) -> bytes:
        if self._process is None or self._process.poll() is not None:
            self.stop()
            self._process = _start()
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(json.dumps([TIME_LIMIT, formulas]).encode() + b"\n")
        self._process.stdin.flush()
        return self._process.stdout.readline().strip()


def _start() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", str(Path(__file__).with_name("algebra.py"))],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, map(str, sys.path))), "PYTHONHASHSEED": "0"},
        # Out of reach of the terminal's Ctrl-C, on POSIX and on Windows.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )


_worker = _Worker()
atexit.register(_worker.stop)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_worker.forget)


def _ask_child(*formulas: str) -> bool:
    return _available() and _verdict(*formulas)


_judge: ContextVar[Callable[..., bool]] = ContextVar("judge", default=_ask_child)


@contextlib.contextmanager
def judged_by(judge: Callable[..., bool]) -> Iterator[None]:
    """For a thread of a program that can start no child, and so runs `algebra.judge` in some other way."""
    token = _judge.set(judge)
    try:
        yield
    finally:
        _judge.reset(token)


def equal(a: str, b: str) -> bool:
    """Whether two formulas are provably equal. False where math-verify is missing or cannot be started."""
    judge = _judge.get()
    try:
        # Each is tried alone first, so a hopeless one costs the time limit once, not once for each rival.
        return judge(a) and judge(b) and judge(*sorted((a, b)))
    except OSError:
        return False


@functools.cache
def _available() -> bool:
    has_interpreter = bool(sys.executable) and not getattr(sys, "frozen", False)
    return has_interpreter and importlib.util.find_spec("math_verify") is not None


@functools.lru_cache(maxsize=65536)
def _verdict(*formulas: str) -> bool:
    return _worker.ask(*formulas)
