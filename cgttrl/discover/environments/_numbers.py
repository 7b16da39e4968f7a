"""Reading a solution as numbers, without NumPy's readiness to take "0.5", True or None for one."""

import reprlib
from typing import Any

import numpy as np


def finite_numbers(solution: Any, longest: int) -> np.ndarray:
    if not isinstance(solution, list) or not solution:
        raise ValueError(f"{reprlib.repr(solution)} is not a list of numbers")
    if len(solution) > longest:
        raise ValueError(f"there are {len(solution):,} numbers; the most allowed is {longest:,}")
    for index, entry in enumerate(solution):
        if isinstance(entry, bool) or not isinstance(entry, int | float) or not abs(entry) < 1e308:
            raise ValueError(f"entry {index} is {reprlib.repr(entry)}, not a finite number")
    return np.array(solution, dtype=float)


def within(numbers: np.ndarray, low: float, high: float) -> np.ndarray:
    if (outside := np.flatnonzero((numbers < low) | (numbers > high))).size:
        raise ValueError(f"entry {outside[0]} is {numbers[outside[0]]}, outside [{low}, {high}]")
    return numbers
