"""Tasks that reasoning-gym generates on the spot, named `reasoning-gym[:generator,generator,...][:size]`."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from typing import Any

from cgttrl.curriculum.task import Task
from cgttrl.errors import InputError, needing_extra

NAME = "reasoning-gym"
DEFAULT_SIZE = 10_000
MAX_SIZE = 2_000_000

# Their verifiers read an answer as text or a number, where some others pass it to `eval`. And their tasks depend on the
# seed alone, where some others follow the date or the order of a set.
GENERATORS = (
    *("aiw", "base_conversion", "basic_arithmetic", "calendar_arithmetic", "chain_sum", "count_bits"),
    *("decimal_chain_sum", "family_relationships", "fraction_simplification", "gcd", "lcm", "leg_counting"),
    *("letter_counting", "number_format", "number_sequence", "products", "simple_equations", "simple_geometry"),
    *("spell_backward", "syllogism", "word_sequence_reversal", "word_sorting"),
)


@dataclass(frozen=True)
class Request:
    generators: tuple[str, ...]
    size: int


def parse(source: str) -> Request:
    choices = source.split(":")[1:]
    size = choices.pop() if choices and choices[-1].isdecimal() else str(DEFAULT_SIZE)
    if len(choices) > 1:
        raise InputError(f"{source!r} is not a corpus's name. Write it as {NAME}:chain_sum,leg_counting:2000.")
    if len(size) > 9 or not 0 < int(size) <= MAX_SIZE:
        raise InputError(f"{NAME} was asked for {size[:20]} tasks; it gives 1 to {MAX_SIZE:,}.")
    generators = tuple(dict.fromkeys(name.strip() for name in choices[0].split(",")) if choices else GENERATORS)
    for name in generators:
        _check_generator(name)
    return Request(generators, int(size))


def identity(request: Request) -> list[Any]:
    with needing_extra("gym", "This corpus"):
        return [NAME, version(NAME), request.generators, request.size]


def generate(request: Request, on_progress: Callable[[str, float], None]) -> Iterator[Task]:
    """The generators take turns, so a smaller corpus is the start of a larger one."""
    for position in range(request.size):
        index, turn = divmod(position, len(request.generators))
        name = request.generators[turn]
        entry = _generator(name)[index]
        problem, answer = entry["question"].strip(), str(entry["answer"])
        tests = json.dumps(entry | {"generator": name}, default=str)
        yield Task(kind="gym", dataset=name, description=problem, problem=problem, answer=answer, tests=tests)
        on_progress("Generating tasks", (position + 1) / request.size)


def is_right(task: Task, answer: str) -> bool:
    """Whether the generator's own verifier gives full marks. It gives part marks to many wrong answers."""
    entry = json.loads(task.tests)
    score = _generator(entry["generator"]).score_answer
    try:
        return bool(score(answer.strip(), entry) == 1)
    except (ValueError, ArithmeticError):
        return False


def check_entry(tests: str) -> None:
    """Raise ValueError unless `is_right` can use these tests."""
    entry = json.loads(tests)
    if not isinstance(entry, dict) or not {"answer", "metadata", "generator"} <= entry.keys():
        raise ValueError(f"they are not an entry of {NAME}")
    _check_generator(entry["generator"])


@cache
def _generator(name: str) -> Any:
    _check_generator(name)
    with needing_extra("gym", "This corpus"):
        import reasoning_gym

    return reasoning_gym.create_dataset(name, seed=0, size=MAX_SIZE)


def _check_generator(name: str) -> None:
    if name not in GENERATORS:
        raise InputError(f"{name!r} is not a {NAME} generator that cgttrl runs. Choose from: {', '.join(GENERATORS)}.")
