"""One problem to search: its prompt, its starting state, and the score of a model's response.

A user's file and a built-in have the same form, which `environments/_definition.py` lists.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from cgttrl.discover.environments._definition import Definition, define
from cgttrl.errors import InputError


@dataclass(frozen=True)
class State:
    code: str = ""  # the program; in the forms `text` and `json`, the answer as written
    artefact: Any = None  # the solution, as JSON data; None where the code is the solution
    value: float | None = None  # higher is better; None for an empty start
    figure: float | None = None  # the problem's own figure
    output: str = ""  # the end of what the program printed


@dataclass(frozen=True)
class Evaluation:
    """A failure has no state and no reward. Train on `group_rewards`, which places it below every valid candidate."""

    state: State | None
    reward: float | None
    error: str = ""
    archivable: bool = True  # False: rewarded, and may be the best, but no start for later steps


class Verdict(NamedTuple):
    valid: bool
    figure: float | None
    reason: str


def group_rewards(evaluations: Sequence[Evaluation]) -> list[float]:
    """Failures get the paper's 0 if every valid reward is above that, and otherwise less than the lowest."""
    valid = [e.reward for e in evaluations if e.reward is not None]
    lowest = min(valid, default=1.0)
    failure = 0.0 if lowest > 0 else lowest - max(max(valid) - lowest, -lowest, 1e-6)
    return [failure if e.reward is None else e.reward for e in evaluations]


@dataclass(frozen=True)
class Environment:
    name: str
    fingerprint: str
    definition: Definition

    @property
    def maximize(self) -> bool:
        return self.definition.maximize

    @property
    def parallel(self) -> int:
        """How many candidates may be scored at once."""
        return self.definition.parallel

    def check(self) -> None:
        """Raise InputError now for what would fail every candidate: no sandbox, compiler or GPU, or a bad scorer."""
        self.definition.check()
        self.prompt(self.start(0))

    def start(self, seed: int) -> State:
        solution = self.definition.start(seed)
        return State() if solution is None else self._state(json.dumps(solution), solution)

    def prompt(self, state: State) -> str:
        return self.definition.prompt(state) if self.definition.prompt else self.definition.description

    def evaluate(self, response: str, parent: State) -> Evaluation:
        """Thread-safe. Whatever is wrong with the response, the result is a failure and not an exception."""
        try:
            state = self._state(response, self.definition.tidy(response.strip()))
        except Exception as error:
            return Evaluation(None, None, str(error))
        return Evaluation(state, state.value)

    def score_file(self, path: str | Path) -> Verdict:
        raise InputError("Not yet written.")

    def picture(self, state: State) -> str | None:
        """A self-contained SVG that holds no text of a candidate's."""
        return None

    def _state(self, code: str, solution: Any) -> State:
        figure = float(self.definition.score(solution))
        if not math.isfinite(figure):
            raise ValueError(f"the score is {figure}")
        return State(code, solution, figure if self.maximize else -figure, figure)


def open_environment(source: Any, **options: Any) -> Environment:
    """`source` is a built-in's name, the path of a Python file, a module or object of that form, or an Environment."""
    if isinstance(source, Environment):
        return source
    return Environment(*define(source, {name: value for name, value in options.items() if value is not None}))
