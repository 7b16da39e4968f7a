"""The names that an environment's file may define."""

import dis
import inspect
import math
import reprlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any

from cgttrl.engine.threads import usable_cores

FORMS = (
    "program",  # Python whose solve() returns the solution
    "json",  # the solution itself, as JSON
    "text",  # the solution itself, as a string
    "source",  # code that is itself the solution; `score` runs it
)


@dataclass(frozen=True, kw_only=True)
class Definition:
    """Each field is a top-level name of the file. docs/environments.md describes them for users."""

    description: str
    score: Callable[[Any], float]  # solution -> figure; raises for an invalid solution
    start: Any = None  # a solution, or a function from a seed to one
    maximize: bool = True
    form: str = "program"  # what a model writes

    # For programs
    seconds: float = 30
    starter: str = ""  # shown as the code of the starting state
    helpers: Sequence[Callable[..., Any]] = ()  # copied as source into the sandbox, and into the prompt

    tidy: Callable[[Any], Any] | None = None  # parses or repairs a candidate; a claimed solution is scored as it is
    reward: Callable[[float], float] | None = None  # figure -> reward
    archive_value: Callable[[float], float] | None = None  # figure -> value
    archivable: Callable[[Any], bool] | None = None
    prompt: Callable[[Any], str] | None = None  # State -> the whole prompt, in place of the usual one
    picture: Callable[[Any], str] | None = None  # solution -> SVG
    file_key: str = "solution"  # where a JSON object that others published holds the solution
    parallel: int = usable_cores()
    check: Callable[[], None] | None = None  # raises InputError if this machine lacks something

    def mistakes(self) -> Iterator[tuple[str, str]]:
        """Each name that has the wrong kind of value, and what is wrong with it."""
        for field in fields(self):
            value = getattr(self, field.name)
            is_right, wanted = _RULES.get(
                field.name, (lambda f: f is None or _takes(f, 1), "a function of one argument")
            )
            if not is_right(value):
                shown = (
                    f"a function of {inspect.signature(value)}" if inspect.isfunction(value) else reprlib.repr(value)
                )
                yield field.name, f"`{field.name}` is {shown}; it must be {wanted}"
        copied = {"math", "np", *(helper.__name__ for helper in self.helpers)}
        for helper in self.helpers:
            used = {step.argval for step in dis.get_instructions(helper) if step.opname == "LOAD_GLOBAL"}
            for name in sorted(used & helper.__globals__.keys() - copied):
                yield helper.__name__, f"`{name}` will not be in the sandbox; a helper sees only math, np and helpers"


def _takes(function: Any, count: int) -> bool:
    try:
        inspect.signature(function).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:  # some built-in functions, such as max, have no signature
        return True
    return True


_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "description": (lambda v: isinstance(v, str) and bool(v.strip()), "text that states the problem"),
    "score": (lambda v: _takes(v, 1), "a function of one argument, the solution"),
    "start": (lambda v: not callable(v) or _takes(v, 1), "a solution, or a function of one argument, the seed"),
    "maximize": (lambda v: isinstance(v, bool), "True or False"),
    "form": (lambda v: v in FORMS, f"one of {', '.join(FORMS)}"),
    "seconds": (lambda v: isinstance(v, int | float) and 0 < v < math.inf, "a number above 0"),
    "starter": (lambda v: isinstance(v, str), "a program, as text"),
    "helpers": (lambda v: isinstance(v, list | tuple) and all(map(inspect.isfunction, v)), "a list of functions"),
    "file_key": (lambda v: isinstance(v, str), "text"),
    "parallel": (lambda v: isinstance(v, int) and v >= 1, "a whole number, 1 or more"),
    "check": (lambda v: v is None or _takes(v, 0), "a function of no arguments"),
}
