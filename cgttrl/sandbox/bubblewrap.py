"""Finding bubblewrap, and starting the warden in it."""

import json
import os
import platform
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

from cgttrl.errors import InputError
from cgttrl.sandbox import seccomp, view

NOBODY = 65534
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


def find() -> str:
    if sys.platform != "linux" or platform.machine() not in seccomp.MACHINES:
        raise InputError(
            f"code that a model wrote cannot be isolated on {platform.system()} ({platform.machine()}). Run cgttrl on "
            "x86-64 or ARM64 Linux with bubblewrap: install Lima for that on macOS, or WSL 2 on Windows."
        )
    return _on_path(os.environ.get("PATH"))


@cache
def _on_path(folders: str | None) -> str:
    if path := shutil.which("bwrap", path=folders):
        return path
    raise InputError(f"code that a model wrote runs only in a sandbox, and `bwrap` is not on PATH. {REMEDY}")


def start(
    command: Sequence[str], gpu: bool, stdin: int, stdout: int, stderr: int
) -> tuple[subprocess.Popen[bytes], int | None]:
    """Returns bubblewrap and the command's process id: None if bubblewrap gave up, and has said why on stderr."""
    arguments = [find(), *(f"--unshare-{name}" for name in ("user", "pid", "net", "ipc", "uts", "cgroup-try"))]
    arguments += ["--die-with-parent", "--as-pid-1", "--new-session", "--hostname", "sandbox", "--cap-drop", "ALL"]
    user = stand_in_user()
    # For making cells. They hold only over the jail's own namespaces, and a cell gives them up before its guest starts.
    for capability in ("SYS_ADMIN", "NET_ADMIN", *(("SETUID", "SETGID", "KILL") if user else ())):
        arguments += ["--cap-add", f"CAP_{capability}"]
    with ExitStack() as ours:
        with ExitStack() as theirs:
            info, info_end = pipe(ours, theirs)
            gate_end, gate = pipe(theirs, ours)
            with ExitStack() as written:
                rules_end, rules = pipe(theirs, written)
                os.write(rules, seccomp.program(platform.machine()))
            arguments += ["--info-fd", str(info_end), "--seccomp", str(rules_end)]
            arguments += ["--userns-block-fd", str(gate_end)] if user else []
            process = subprocess.Popen(
                [*arguments, *view.mounts(gpu), "--", *command],
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                pass_fds=(info_end, rules_end, *([gate_end] if user else [])),
                env=view.environment(),
                start_new_session=True,  # Ctrl-C is for the caller to handle
            )
        with os.fdopen(info, "rb", closefd=False) as file:
            if not (description := file.read()):
                return process, None
        pid = json.loads(description)["child-pid"]
        with suppress(OSError):  # should the machine run out of memory, the kernel kills the sandbox first
            Path(f"/proc/{pid}/oom_score_adj").write_text("1000")
        if user:
            try:
                for table in ("uid_map", "gid_map"):
                    Path(f"/proc/{pid}/{table}").write_text(f"0 0 1\n{user} {user} 1\n")
                os.write(gate, b"1")
            except OSError as error:
                kill(process, pid)
                raise InputError(f"the sandbox cannot give up root ({error}). Run as a normal user.") from None
        return process, pid


def kill(process: subprocess.Popen[bytes], pid: int | None) -> None:
    """The command is process 1, whose death takes all the others. Bubblewrap exits once they are gone."""
    if pid and process.poll() is None:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    process.wait()


def pipe(reader_owner: ExitStack, writer_owner: ExitStack) -> tuple[int, int]:
    reader, writer = os.pipe()
    reader_owner.callback(os.close, reader)
    writer_owner.callback(os.close, writer)
    return reader, writer
