"""What a sandbox's processes use together, read from outside. The kernel's own limits bind each process alone."""

import os
from contextlib import suppress
from pathlib import Path

from cgttrl.sandbox.view import SCRATCH

_BYTES_A_FILE = 1024  # what the kernel keeps for even an empty one


def cpu_seconds(root: Path) -> float:
    ticks = 0
    for process in _processes(root):
        with suppress(OSError, IndexError):  # it has just ended
            ticks += sum(map(int, (process / "stat").read_bytes().rsplit(b")", 1)[1].split()[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def exceeds_memory(root: Path, most: int) -> bool:
    scratch = os.statvfs(f"{root}{SCRATCH}")
    most -= (scratch.f_files - scratch.f_ffree) * _BYTES_A_FILE
    resident = {process: _resident(process) for process in _processes(root)}
    if sum(resident.values()) <= most:
        return False
    # That sum counts a page once for each fork that shares it. The exact one is slow, so it comes second.
    return sum(_sum(p / "smaps_rollup", b"Pss_Anon:", b"Pss_Shmem:") or size for p, size in resident.items()) > most


def _processes(root: Path) -> list[Path]:
    return sorted((path for path in (root / "proc").iterdir() if path.name.isdigit()), key=lambda path: int(path.name))


def _resident(process: Path) -> int:
    """Any live thread can tell; the first one may have ended before the others."""
    with suppress(OSError):
        for thread in (process / "task").iterdir():
            if size := _sum(thread / "status", b"RssAnon:", b"RssShmem:", b"VmSwap:"):
                return size
    return 0


def _sum(table: Path, *names: bytes) -> int:
    try:
        return sum(int(line.split()[1]) * 1024 for line in table.read_bytes().split(b"\n") if line.startswith(names))
    except OSError:
        return 0
