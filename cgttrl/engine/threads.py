"""How many threads a runtime computes on. They wait for each other, so too many cost more than too few."""

import os
from contextlib import suppress


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_count() -> int:
    """OMP_NUM_THREADS, or else the physical cores that this process may use."""
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if asked.isdecimal() and int(asked):
        return int(asked)
    usable = usable_cores()
    with suppress(ImportError):  # an app may do without it
        import psutil

        return min(usable, psutil.cpu_count(logical=False) or usable)
    return usable
