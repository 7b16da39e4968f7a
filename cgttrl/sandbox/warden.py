"""The warm Python inside bubblewrap. It forks one cell after another, and kills each when it is told to.

A cell has its own processes, mounts, scratch folder, network and IPC, so it cannot name the warden or an earlier cell.
The warden is sent only descriptors, and never reads them, so a fork inherits nobody's code or data.
"""

# ruff: noqa: PTH112, PTH208
from __future__ import annotations

import ctypes
import fcntl
import gc
import marshal
import os
import resource
import signal
import socket
import struct
import sys

from cgttrl.sandbox.guest import SCRATCH, Guest, prepare, receive, wait_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, BinaryIO

NEW_PID, NEW_MOUNTS, NEW_IPC, NEW_NETWORK = 0x20000000, 0x20000, 0x8000000, 0x40000000
READ_ONLY, NO_SETUID_OR_DEVICES, NO_PROGRAMS, BIND_TREE = 0x1, 0x6, 0x8, 0x5000
SET_INTERFACE_FLAGS, CAPABILITIES_VERSION = 0x8914, 0x20080522
CHANNEL = 3

_libc = ctypes.CDLL(None, use_errno=True)
_FUNCTIONS = {name: getattr(_libc, name) for name in ("capset", "mount", "setns", "unshare")}


def main(user: int | None, packages: list[str], gpu: bool) -> None:
    """The warden stays in `_fork_cells`. What follows that runs in each cell, as its process 1."""
    os.closerange(3, 1 + max(map(int, os.listdir("/proc/self/fd"))))
    prepare(packages)
    installed = os.listdir(SCRATCH)  # Python may be below a folder of the scratch folder's name
    gc.freeze()  # else each fork's collector would touch, and so copy, every page
    channel = _fork_cells()
    number = os.readlink("/proc/self")  # noqa: PTH115  # as the warden knows this cell
    scratch_bytes, rlimits = marshal.loads(receive(channel))
    _isolate(scratch_bytes, installed, gpu)
    _give_up_privileges(user, rlimits)
    if user is not None and (closed := [p for p in (struct.__file__, *packages) if not os.access(p, os.R_OK)]):
        sys.exit(f"it gives up root, and then cannot read {closed[0]}; make Python's files readable by all")
    Guest(channel).serve(greeting=number)


def _fork_cells() -> BinaryIO:
    """Returns only in a fork, which holds its channel, stdout and stderr, and nothing of the warden's."""
    control, own_processes = socket.socket(fileno=0), os.open("/proc/self/ns/pid", os.O_RDONLY)
    while descriptors := socket.recv_fds(control, 1, 3)[1]:
        channel, stdout, stderr = descriptors
        os.dup2(stdout, 1)
        os.dup2(stderr, 2)
        _call("setns", own_processes, NEW_PID)  # a new namespace can be made only from its own
        _call("unshare", NEW_PID)
        if not (first := os.fork()):
            os.dup2(os.open(os.devnull, os.O_RDONLY), control.detach())
            os.dup2(channel, CHANNEL, inheritable=False)
            os.closerange(CHANNEL + 1, max(descriptors) + 2)
            return open(CHANNEL, "rb")
        for descriptor in descriptors:
            os.close(descriptor)
        control.recv(1)
        os.kill(first, signal.SIGKILL)
        wait_for(first)  # the kernel lets a process 1 end only after all the others
        control.send(b".")
    sys.exit()


def _isolate(scratch_bytes: int, installed: list[str], gpu: bool) -> None:
    os.setsid()  # or a signal to its process group would reach the warden
    _call("unshare", NEW_MOUNTS | NEW_IPC | NEW_NETWORK)
    _mount("proc", "/proc", NO_SETUID_OR_DEVICES | NO_PROGRAMS | (0 if gpu else READ_ONLY))  # CUDA writes there
    _mount("tmpfs", SCRATCH, NO_SETUID_OR_DEVICES, f"mode=1777,size={scratch_bytes}")
    for name in installed:  # the working folder is still the one that was just covered
        (os.mkdir if os.path.isdir(name) else os.mknod)(f"{SCRATCH}/{name}")
        _mount(name, f"{SCRATCH}/{name}", BIND_TREE)
    os.chdir(SCRATCH)
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", 1))


def _give_up_privileges(user: int | None, rlimits: dict[str, int]) -> None:
    if user is not None:
        os.setgroups([])
        os.setgid(user)
        os.setuid(user)
    _call("capset", struct.pack("II", CAPABILITIES_VERSION, 0), bytes(24))
    for name, most in rlimits.items():
        kind = getattr(resource, name)
        hard = resource.getrlimit(kind)[1]
        resource.setrlimit(kind, (most if hard == resource.RLIM_INFINITY else min(most, hard),) * 2)


def _mount(source: str, target: str, flags: int, options: str = "") -> None:
    """`source` is a kind of file system, or the path to bind."""
    kind = path = os.fsencode(source)
    _call("mount", path, os.fsencode(target), kind, ctypes.c_ulong(flags), options.encode())


def _call(function: str, *arguments: Any) -> None:
    if _FUNCTIONS[function](*arguments):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), function)
