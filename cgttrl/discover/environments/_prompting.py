"""The usual prompt: the problem, the state to improve on, and what to write."""

import json
from typing import TYPE_CHECKING

from cgttrl.discover.environments._definition import Definition

if TYPE_CHECKING:
    from cgttrl.discover.environment import State

_LONGEST_SHOWN = 1500  # characters of a program's solution


def usual_prompt(definition: Definition, helpers: str, state: "State") -> str:
    parts = [definition.description.strip()]
    if helpers:
        parts.append(f"These are already defined for your program:\n{_fenced(helpers)}")
    direction = "higher" if definition.maximize else "lower"
    if state.figure is None:
        parts.append(f"Make the score as {direction.removesuffix('er')} as you can.")
    else:
        parts += _progress(definition, state)
        parts.append(f"Its score is {state.figure:.12g}. Find a solution with a {direction} score.")
    return "\n\n".join([*parts, _request(definition, state)])


def _progress(definition: Definition, state: "State") -> list[str]:
    if definition.form != "program":
        return [f"The solution so far:\n{_fenced(state.code)}"]
    parts = [f"The last program:\n{_fenced(state.code)}"] if state.code else []
    if state.output.strip():
        parts.append(f"The end of what it printed:\n{_fenced(state.output)}")
    solution = json.dumps(state.artefact)
    if len(solution) <= _LONGEST_SHOWN:
        return [*parts, f"The solution so far:\n{_fenced(solution)}"]
    size = f"a list of {len(state.artefact)} entries" if isinstance(state.artefact, list) else "too long to show"
    return [*parts, f"The solution so far is {size}."]


def _request(definition: Definition, state: "State") -> str:
    if definition.form == "program":
        previous = "" if state.artefact is None else " The variable `previous` holds the solution so far."
        return (
            f"Write a Python program with a function solve() that returns your solution.{previous} "
            f"It may use NumPy and SciPy, and is stopped after {definition.seconds:g} seconds. "
            "End your response with the whole program in one fenced code block."
        )
    what = {"json": "your solution, as JSON,", "text": "your solution", "source": "the whole program"}[definition.form]
    return f"End your response with {what} in one fenced code block."


def _fenced(text: str) -> str:
    return f"```\n{text.strip()}\n```"
