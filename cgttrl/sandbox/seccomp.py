"""A system call filter for what namespaces leave open, as a classic BPF program."""

import errno
import socket
import struct

MACHINES = ("x86_64", "aarch64")  # each pair of numbers below is in this order
_AUDIT_ARCH = (0xC000003E, 0xC00000B7)
_SOCKET, _CLONE, _UNSHARE = (41, 198), (56, 220), (272, 97)
_MISSING = {
    # The kernel's keyring holds the user's secrets.
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    # These take control of another process.
    "ptrace": (101, 117),
    "process_vm_writev": (311, 271),
    "pidfd_getfd": (438, 438),
    # These hold memory that no process is charged for.
    "memfd_create": (319, 279),
    "memfd_secret": (447, 447),
    "shmget": (29, 194),
    "semget": (64, 190),
    "msgget": (68, 186),
    # Its flags are out of this filter's sight. The C library falls back to clone.
    "clone3": (435, 435),
    # io_uring opens sockets unseen by this filter, and the others are common ways into the kernel.
    "io_uring_setup": (425, 425),
    "bpf": (321, 280),
    "perf_event_open": (298, 241),
    "userfaultfd": (323, 282),
    "syslog": (103, 116),
}
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER, _ARCH, _FIRST_ARGUMENT = 0, 4, 16  # offsets in the kernel's seccomp_data
_ALLOW, _ERRNO = 0x7FFF0000, 0x00050000
_X32_CALLS, _CLONE_NEWUSER = 0x40000000, 0x10000000


def program(machine: str) -> bytes:
    column = MACHINES.index(machine)
    allow, missing, forbid = (_step(_RETURN, k) for k in (_ALLOW, _ERRNO | errno.ENOSYS, _ERRNO | errno.EPERM))
    first_argument = _step(_LOAD, _FIRST_ARGUMENT)
    # A network namespace confines these families. It does not confine all: vsock reaches a virtual machine's host.
    families = b"".join(_when(_IF_EQUAL, f, allow) for f in (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6))
    # A new user namespace could mount more scratch space. The other kinds need privileges that only the warden has.
    flags = first_argument + _when(_IF_ANY_BIT, _CLONE_NEWUSER, forbid) + allow
    native = [
        _step(_LOAD, _NUMBER),
        _when(_IF_AT_LEAST, _X32_CALLS, missing),
        *(_when(_IF_EQUAL, numbers[column], missing) for numbers in _MISSING.values()),
        _when(_IF_EQUAL, _SOCKET[column], first_argument + families + forbid),
        *(_when(_IF_EQUAL, numbers[column], flags) for numbers in (_CLONE, _UNSHARE)),
        allow,
    ]
    return _step(_LOAD, _ARCH) + _when(_IF_EQUAL, _AUDIT_ARCH[column], b"".join(native)) + missing


def _step(operation: int, operand: int, skip_unless: int = 0) -> bytes:
    return struct.pack("=HBBI", operation, 0, skip_unless, operand)


def _when(test: int, operand: int, steps: bytes) -> bytes:
    return _step(test, operand, skip_unless=len(steps) // 8) + steps
