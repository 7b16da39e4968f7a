"""The ways to run code in the sandbox: a command, one call of a function, or many."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any, Self

from cgttrl.errors import InputError
from cgttrl.sandbox.box import Box
from cgttrl.sandbox.limits import Limits, Outcome

DEFAULT = Limits()


def check_available() -> None:
    """Start a sandbox, and raise an InputError that says what to install if that fails."""
    with Box(DEFAULT) as box:
        box.wait_until_started()


def run(
    command: Sequence[str],
    *,
    files: Mapping[str, bytes] = {},
    stdin: bytes = b"",
    collect: Sequence[str] = (),
    limits: Limits = DEFAULT,
) -> Outcome:
    """Run a command in a scratch folder that holds `files`. If it succeeds, those of `collect` that exist come back."""
    if isinstance(command, str) or not command:
        raise InputError(f"the command is {command!r}; give a list of the program and its arguments")
    for name in (*files, *collect):
        if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
            raise InputError(f"the file name {name!r} leads out of the scratch folder; give a relative one")
    with Box(limits) as box:
        outcome = box.ask("run", list(map(str, command)), dict(files), stdin, list(collect), seconds=limits.seconds)
    found = outcome.value if isinstance(outcome.value, dict) else {}
    return replace(outcome, value=None, files={n: found[n] for n in collect if isinstance(found.get(n), bytes)})


def call(
    code: str,
    function: str,
    args: Sequence[Any] = (),
    *,
    variables: Mapping[str, Any] = {},
    preamble: str = "",
    limits: Limits = DEFAULT,
) -> Outcome:
    """Set the globals `variables`, run `preamble` and `code`, and call `function`, all within `limits.seconds`."""
    with Box(limits) as box:
        return box.ask("call_once", code, preamble, dict(variables), function, list(args), seconds=limits.seconds)


class Session:
    """Code that stays loaded, for calls that are made and timed from outside.

    An exception fails one call. After a timeout, an overflow or a crash, every later call fails too.
    """

    def __init__(
        self, code: str, *, variables: Mapping[str, Any] = {}, preamble: str = "", limits: Limits = DEFAULT
    ) -> None:
        self._box, self._seconds, self._lock = Box(limits), limits.seconds, threading.Lock()
        self.loaded = self._box.ask("load", code, preamble, dict(variables), seconds=limits.seconds)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(
        self, function: str, args: Sequence[Any] = (), kwargs: Mapping[str, Any] = {}, *, seconds: float | None = None
    ) -> Outcome:
        """Call a function of the code, within `seconds` or else the session's limit. If loading failed, says how."""
        if self.loaded.status != "ok":
            return self.loaded
        with self._lock:
            seconds = self._seconds if seconds is None else seconds
            return self._box.ask("call", function, list(args), dict(kwargs), seconds=seconds)

    def close(self) -> None:
        with self._lock:
            self._box.close()
