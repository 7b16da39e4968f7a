"""From a response to its code, and from code to what it returned in the sandbox."""

from typing import Any

from cgttrl import sandbox
from cgttrl.sandbox.fences import code_blocks

_SHOWN_OUTPUT = 500  # characters


def answer_in(response: str, form: str) -> str:
    """The last fenced block. Data needs no fence, since small models seldom write one."""
    if blocks := code_blocks(response):
        return blocks[-1]
    if form in ("program", "source"):
        raise ValueError("the response has no fenced code block")
    if not response.strip():
        raise ValueError("the response is empty")
    return response.strip()


def run_program(code: str, previous: Any, helpers: str, seconds: float) -> tuple[Any, str]:
    """What solve() returned, and the end of what it printed."""
    preamble = helpers and f"from __future__ import annotations\nimport math\nimport numpy as np\n\n{helpers}"
    limits = sandbox.Limits(seconds=seconds, memory_bytes=2 << 30, output_bytes=16 << 20, value_bytes=16 << 20)
    outcome = succeeded(sandbox.call(code, "solve", variables={"previous": previous}, preamble=preamble, limits=limits))
    return outcome.value, outcome.stdout[-_SHOWN_OUTPUT:]


def succeeded(outcome: sandbox.Outcome, what: str = "the program") -> sandbox.Outcome:
    if outcome.status == "timeout":
        raise ValueError(f"{what} ran out of time")
    if outcome.status != "ok":
        lines = outcome.stderr.strip().splitlines() or [outcome.status]
        cause = next((line for line in lines if " error: " in line), lines[-1])  # a compiler's first, or Python's last
        raise ValueError(f"{what} failed: {cause.strip()}")
    return outcome
