"""The names that an environment's file may define."""

import importlib
import runpy
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal

from cgttrl.storage import digest


@dataclass(frozen=True, kw_only=True)
class Definition:
    """Each field is a top-level name of the file. `description` and `score` are required."""

    description: str
    score: Callable[[Any], float]  # solution -> figure; raises ValueError for an invalid solution
    start: Callable[[int], Any] = lambda seed: None  # in the file: a solution, or a function of the seed
    maximize: bool = True
    # What a model writes. program: Python whose solve() returns the solution. source: code that is itself the solution.
    # json: the solution as JSON. text: the solution as a string (the last fenced block, or else the whole response).
    form: Literal["program", "source", "json", "text"] = "program"
    tidy: Callable[[Any], Any] = lambda solution: solution  # parses or repairs a candidate before it is scored and kept
    reward: Callable[[float], float] | None = None  # of the figure; by default the figure, negated if minimised
    prompt: Callable[[Any], str] | None = None  # State -> the whole prompt, in place of the usual one
    picture: Callable[[Any], str] | None = None  # solution -> SVG
    parallel: int = 2
    check: Callable[[], None] = lambda: None


def define(source: Any, options: dict[str, Any]) -> tuple[str, str, Definition]:
    if isinstance(source, str | Path) and str(source).endswith(".py"):
        name, names = Path(source).stem, runpy.run_path(str(source))
    elif isinstance(source, str):
        name, names = source, vars(importlib.import_module(f"{__package__}.{source}"))
    else:
        name, names = "environment", {key: getattr(source, key) for key in dir(source)}
    given = {field.name: names[field.name] for field in fields(Definition) if field.name in names}
    if not callable(start := given.get("start")):
        given["start"] = lambda seed: start
    return name, digest(name), Definition(**given)
