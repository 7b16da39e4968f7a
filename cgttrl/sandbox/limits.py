"""What sandboxed code may use, and what came of running it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from cgttrl.errors import InputError

Status = Literal["ok", "failed", "timeout", "overflow"]


@dataclass(frozen=True, kw_only=True)
class Limits:
    seconds: float = 10.0  # by the clock; in a session, for loading and for each call
    cpu_seconds: float | None = None  # of all processes over the sandbox's life; a busy machine does not use it up
    memory_bytes: int = 2**30  # of all processes together
    processes: int = 64  # that the code may start; threads count too
    output_bytes: int = 2**20  # stdout and stderr together
    value_bytes: int = 2**28  # what a function returns, or the files that are collected
    scratch_bytes: int = 2**28  # the given files and stdin count too
    gpu: bool = False  # lets the code reach NVIDIA's devices

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name != "gpu" and value is not None and not 0 < value < math.inf:
                raise InputError(f"the sandbox's limit on {name} is {value}; it must be a finite number above 0")


@dataclass(frozen=True)
class Outcome:
    status: Status  # "overflow" is too much output or too large a value; running out of memory is "failed"
    stdout: str
    stderr: str
    seconds: float  # timed from outside, without the sandbox's start
    value: Any = None
    files: Mapping[str, bytes] = field(default_factory=dict)
