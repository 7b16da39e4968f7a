"""One bubblewrap process, from its start to the death of everything in it."""

import json
import os
import platform
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

from cgttrl.errors import InputError
from cgttrl.sandbox import seccomp, usage, view
from cgttrl.sandbox.limits import Limits, Status

NOBODY = 65534
WATCH_SECONDS = 0.05
# Process 1 only waits. It runs no untrusted code, so it keeps the signal that kills it when its parent dies. With
# bubblewrap's own, bubblewrap would exit before the other processes are gone.
FIRST_PROCESS = ("/bin/sh", "-c", '"$@"; exit', "sandbox")
REMEDY = (
    "Install bubblewrap 0.7 or later (`apt install bubblewrap`, `dnf install bubblewrap`) and allow it user "
    "namespaces, which Docker's default profile and Ubuntu's AppArmor rules forbid."
)


@cache
def stand_in_user() -> int | None:
    """The user whom root's sandbox must become, since the limit on processes does not bind root."""
    if os.getuid() != 0:
        return None
    ranges = [[int(n) for n in line.split()] for line in Path("/proc/self/uid_map").read_text().splitlines()]
    if len(ranges) == 1 and ranges[0][1] != 0 and ranges[0][2] == 1:
        return None  # a normal user under root's name, in a namespace with no other
    return NOBODY


def find_bubblewrap() -> str:
    if sys.platform != "linux" or platform.machine() not in seccomp.MACHINES:
        raise InputError(
            f"code that a model wrote cannot be isolated on {platform.system()} ({platform.machine()}). Run cgttrl on "
            "x86-64 or ARM64 Linux with bubblewrap: install Lima for that on macOS, or WSL 2 on Windows."
        )
    if path := shutil.which("bwrap"):
        return path
    raise InputError(f"code that a model wrote runs only in a sandbox, and `bwrap` is not on PATH. {REMEDY}")


class Jail:
    """A thread of its own starts and watches it, because the kernel kills a jail when that *thread* ends."""

    def __init__(self, command: Sequence[str], limits: Limits, stdout: int, stderr: int, channel: int) -> None:
        self.breach: tuple[Status, str] | None = None  # why the watch killed it
        self.running = False  # set once the command runs; until then, its root may still be the machine's
        self._limits = limits
        self._first: int | None = None  # its process 1, whose death takes all the others
        self._lock, self._stopped = threading.RLock(), threading.Event()
        started: Future[None] = Future()

        def keep() -> None:
            try:
                self._start(command, stdout, stderr, channel)
            except BaseException as error:
                return started.set_exception(error)
            started.set_result(None)
            try:
                while not (self.breach or self._stopped.wait(WATCH_SECONDS)) and self._process.poll() is None:
                    self._watch()
            finally:
                self.stop()

        threading.Thread(target=keep, name="sandbox", daemon=True).start()
        try:
            started.result()
        except BaseException:
            self._stopped.set()
            started.exception()  # the caller's descriptors must stay open until the thread is done with them
            raise

    def stop(self) -> None:
        """Kill every process, and wait until all are gone."""
        with self._lock:
            if self._first and self._process.poll() is None:
                with suppress(ProcessLookupError):
                    os.kill(self._first, signal.SIGKILL)
            self._process.wait()
        self._stopped.set()

    def _start(self, command: Sequence[str], stdout: int, stderr: int, channel: int) -> None:
        arguments = [find_bubblewrap(), *(f"--unshare-{n}" for n in ("user", "pid", "net", "ipc", "uts", "cgroup-try"))]
        arguments += ["--die-with-parent", "--as-pid-1", "--hostname", "sandbox", "--cap-drop", "ALL"]
        arguments += ["--new-session"]  # or a signal to its process group would reach bubblewrap, and could stop it
        with ExitStack() as ours:
            with ExitStack() as theirs:
                info, info_end = _pipe(ours, theirs)
                rules_end, rules = os.pipe()
                theirs.callback(os.close, rules_end)
                gate_end, gate = _pipe(theirs, ours)
                with os.fdopen(rules, "wb") as pipe:
                    pipe.write(seccomp.program(platform.machine()))
                arguments += ["--info-fd", str(info_end), "--seccomp", str(rules_end)]
                if stand_in_user():
                    arguments += ["--userns-block-fd", str(gate_end), "--cap-add", "CAP_SETUID"]
                    arguments += ["--cap-add", "CAP_SETGID"]
                self._process = subprocess.Popen(
                    [*arguments, *view.mounts(self._limits), "--", *FIRST_PROCESS, *command],
                    stdin=channel,
                    stdout=stdout,
                    stderr=stderr,
                    pass_fds=(info_end, rules_end, *([gate_end] if stand_in_user() else [])),
                    env=view.environment(),
                    start_new_session=True,  # Ctrl-C is for the caller to handle
                )
            with os.fdopen(info, "rb", closefd=False) as file:
                description = file.read()
            if not description:
                return  # bubblewrap gave up, and has said why on stderr
            self._first = json.loads(description)["child-pid"]
            with suppress(OSError):  # should the machine run out of memory, the kernel kills the sandbox first
                Path(f"/proc/{self._first}/oom_score_adj").write_text("1000")
            if user := stand_in_user():
                try:
                    for table in ("uid_map", "gid_map"):
                        Path(f"/proc/{self._first}/{table}").write_text(f"0 0 1\n{user} {user} 1\n")
                    os.write(gate, b"1")
                except OSError as error:
                    ours.close()
                    self.stop()
                    raise InputError(f"the sandbox cannot give up root ({error}). Run as a normal user.") from None

    def _watch(self) -> None:
        if not self.running:
            return
        root, limits = Path(f"/proc/{self._first}/root"), self._limits
        with suppress(FileNotFoundError, ProcessLookupError, PermissionError):  # it has just ended
            if limits.cpu_seconds and usage.cpu_seconds(root) > limits.cpu_seconds:
                self.breach = "timeout", f"it used over {limits.cpu_seconds:g} s of CPU time"
            elif usage.exceeds_memory(root, limits.memory_bytes):
                self.breach = "failed", f"it used over {limits.memory_bytes:,} bytes of memory"


def _pipe(reader_owner: ExitStack, writer_owner: ExitStack) -> tuple[int, int]:
    reader, writer = os.pipe()
    reader_owner.callback(os.close, reader)
    writer_owner.callback(os.close, writer)
    return reader, writer
