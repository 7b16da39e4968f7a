"""The code verifier: does a program pass its task's tests?

The candidate gets inputs alone. What it prints or returns is compared with the expected values outside its sandbox.
"""

import math
import re
import time
from typing import Any

from cgttrl.curriculum import code_asserts
from cgttrl.curriculum.code_cases import Tests, accepted, arguments, parse, read_tests
from cgttrl.sandbox import Limits, Session
from cgttrl.sandbox.box import Box
from cgttrl.sandbox.fences import code_blocks

CLOCK_ALLOWANCE = 8  # times the CPU limit: it stops a program that sleeps, and spares one on a busy machine
_TYPING = re.compile(r"\b(?:List|Dict|Set|Tuple|Optional|Union|Callable|Iterable|Iterator|Sequence|Deque)\[|\bAny\b")
# The corpus's prompts show a method's signature without its class, so models write it in either place.
_ENTRY = """
def tested_function(*_args, **_kwargs):
    if hasattr(globals().get("Solution"), {name!r}):
        return Solution().{name}(*_args, **_kwargs)
    _method = hasattr({name}, "__code__") and {name}.__code__.co_varnames[:1] == ("self",)
    return {name}(*[None] * _method, *_args, **_kwargs)
"""


def extract_code(response: str) -> str | None:
    return max(code_blocks(response), key=len, default=None)


def check_tests(tests: str) -> int:
    """Return the number of tests, or raise a ValueError that says what is wrong with them. Runs nothing."""
    suite = read_tests(tests)
    if suite.testtype == "asserts":
        code_asserts.plan(suite)
    elif suite.context:
        parse(suite.context, "`context`")
    return len(suite.inputs)


def passes(code: str, tests: str, most: int | None = None) -> bool:
    """Whether the code passes every test, or the first `most`, within the paper's 1 GiB and total time."""
    if most is not None and most < 1:
        raise ValueError(f"most is {most}; at least 1 test must run")
    suite = read_tests(tests)
    count = len(suite.inputs[:most])
    seconds = 0.2 * suite.time_limit * count + 1
    longest = max((len(output) for output in suite.outputs[:count] if isinstance(output, str)), default=0)
    limits = Limits(seconds=CLOCK_ALLOWANCE * seconds, cpu_seconds=seconds, output_bytes=2**20 + 4 * longest)
    typing = "\nfrom typing import *" if _TYPING.search(code) else ""  # the paper's verifier provides these names
    if suite.testtype == "asserts":
        plan = code_asserts.plan(suite)
        return code_asserts.holds(code, plan.preamble + typing, plan, suite.inputs[:count], limits)
    check = _prints_right if suite.testtype == "stdin" else _returns_right
    return check(code, suite.context + typing, suite, count, limits)


def _prints_right(code: str, preamble: str, suite: Tests, count: int, limits: Limits) -> bool:
    with Box(limits) as box:
        left = limits.seconds
        for given, expected in zip(suite.inputs[:count], suite.outputs, strict=False):
            outcome = box.ask("script", code, preamble, given.encode(errors="replace"), seconds=left)
            if outcome.status != "ok" or _one_line(outcome.stdout) != _one_line(expected):
                return False
            left -= outcome.seconds
    return True


def _one_line(output: str) -> str:
    """As in the paper, a line break equals a space. Spaces at the end of a line do not count either."""
    return " ".join(line.rstrip() for line in output.strip().split("\n"))


def _returns_right(code: str, preamble: str, suite: Tests, count: int, limits: Limits) -> bool:
    with Session(code + _ENTRY.format(name=suite.fn_name), preamble=preamble, limits=limits) as session:
        deadline = time.monotonic() + limits.seconds - session.loaded.seconds
        for index in range(count):
            args, kwargs = arguments(suite.inputs[index])
            try:
                outcome = session.call("tested_function", args, kwargs, seconds=deadline - time.monotonic())
            except TypeError:  # the input is nested too deep to cross
                return False
            if outcome.status != "ok" or not any(_same(outcome.value, value) for value in accepted(suite, index)):
                return False
    return True


def _same(got: Any, expected: Any) -> bool:
    """Equal as JSON, up to a float's rounding: true is not 1."""
    got = got.tolist() if hasattr(got, "tolist") and got.ndim == 0 else got
    if isinstance(expected, list):
        listed = isinstance(got, list) or hasattr(got, "tolist")
        return listed and len(got) == len(expected) and all(map(_same, got, expected))
    if isinstance(expected, dict):
        return isinstance(got, dict) and got.keys() == expected.keys() and all(_same(got[k], expected[k]) for k in got)
    if isinstance(got, float) and isinstance(expected, float):
        return math.isclose(got, expected, abs_tol=1e-12) or (math.isnan(got) and math.isnan(expected))
    return not hasattr(got, "tolist") and isinstance(got, bool) == isinstance(expected, bool) and got == expected
