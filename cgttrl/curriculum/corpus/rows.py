"""A row as a task: the paper's schema, a question with its answer, or the shape of a well-known code set."""

import ast
import builtins
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast, get_args

from cgttrl.curriculum.code_tests import check_tests
from cgttrl.curriculum.corpus import gym
from cgttrl.curriculum.corpus.parts import PRIOR
from cgttrl.curriculum.task import Kind, Task
from cgttrl.data.columns import plain_name
from cgttrl.data.fields import question_text, solution_and_answer
from cgttrl.data.row import Row


def row_task(row: Row) -> Task:
    cells = {plain_name(name): value for name, value in row.cells.items() if value is not None}
    task, prior = _task(row, cells), _prior(row, cells)
    return task if prior is None else replace(task, achievement_prior=prior)


def _prior(row: Row, cells: Mapping[str, Any]) -> float | None:
    """A share, which a spreadsheet may have saved as 0,4 or 40%."""
    if not (text := _text(row, cells, PRIOR)):
        return None
    with suppress(ValueError):
        share = float(text.removesuffix("%").replace(",", ".")) / (100 if text.endswith("%") else 1)
        if 0 <= share <= 1:
            return share
    raise row.error(f"{PRIOR!r} is {text[:40]!r}. It must be a share from 0 to 1, such as 0.4 or 40%.")


def _task(row: Row, cells: Mapping[str, Any]) -> Task:
    dataset, kind = _text(row, cells, "dataset"), cells.get("kind")
    kind = kind.strip().lower() if isinstance(kind, str) else None
    if kind in get_args(Kind):
        return _in_schema(row, cells, cast(Kind, kind))
    if kind is not None and "description" in cells:
        raise row.error(f"the kind is {kind[:40]!r}. It must be one of: {', '.join(get_args(Kind))}.")
    if "testlist" in cells:
        description, problem, tests = _mbpp(row, cells)
    elif "entrypoint" in cells and "test" in cells:
        description, problem, tests = _humaneval(row, cells)
    elif (tests := _tests(cells.get("tests"), row)) and not row.text("answer"):
        description = problem = (not row.column("question") and _text(row, cells, "statement")) or question_text(row)
    else:
        problem, (_, answer) = question_text(row), solution_and_answer(row)
        return Task(kind="math", dataset=dataset, description=problem, problem=problem, answer=answer)
    return Task(kind="code", dataset=dataset, description=description, problem=problem, tests=tests)


def flaw(task: Task) -> str | None:
    """What the task has that keeps a response to it from being verified, such as "no answer"."""
    if not task.problem:
        return "no problem"
    if task.kind in ("math", "verifier"):
        return None if task.answer else "no answer"
    if not task.tests:
        return "no tests"
    try:
        (check_tests if task.kind == "code" else gym.check_entry)(task.tests)
    except (ValueError, RecursionError) as error:
        return f"unusable tests ({str(error).rstrip('.')})"
    return None


def _in_schema(row: Row, cells: Mapping[str, Any], kind: Kind) -> Task:
    """A row with a description is a finished task, and is taken as it is. Another is read as a pool's would be."""
    if "description" in cells:
        problem, answer = row.text("question", required=True), row.text("answer")
    else:
        problem, (_, answer) = question_text(row), solution_and_answer(row)
    dataset, description = _text(row, cells, "dataset"), _text(row, cells, "description") or problem
    tests = _tests(cells.get("tests"), row)
    return Task(kind=kind, dataset=dataset, description=description, problem=problem, answer=answer, tests=tests)


def _text(row: Row, cells: Mapping[str, Any], name: str) -> str:
    return row.as_text(cells.get(plain_name(name)), name)


def _tests(cell: Any, row: Row) -> str:
    if isinstance(cell, list) and all(isinstance(test, Mapping) and {"input", "output"} <= set(test) for test in cell):
        inputs, outputs = ([test[side] for test in cell] for side in ("input", "output"))
        cell = {"testtype": "stdin", "inputs": inputs, "outputs": outputs}
    if isinstance(cell, Mapping | list):
        try:
            return json.dumps(cell, default=str)
        except RecursionError:
            raise row.error("the tests are nested too deeply. Flatten them.") from None
    return str(cell) if row.as_text(cell, "tests") else ""  # untidied, as every character of a test counts


def _mbpp(row: Row, cells: Mapping[str, Any]) -> tuple[str, str, str]:
    """The function is named only in the tests, so the problem shows the first, unless there is no other."""
    description = question_text(row)
    asserts, imports = (_lines(row, cells, name) for name in ("test_list", "test_imports"))
    context = "\n".join([*imports, _text(row, cells, "test_setup_code")]).strip()
    name = _tested_function(asserts, _text(row, cells, "code"))
    hint = f"Name the function `{name}`. " if name else ""
    hint += f"It must pass tests such as:\n{asserts[0]}" if len(set(asserts)) > 1 else ""
    tests = {"testtype": "asserts", "context": context, "inputs": asserts} | ({"fn_name": name} if name else {})
    return description, f"{description}\n{hint}".strip(), json.dumps(tests)


def _lines(row: Row, cells: Mapping[str, Any], name: str) -> list[str]:
    if not isinstance(lines := cells.get(plain_name(name), []), list | tuple):
        raise row.error(f"{name!r} must be a list of lines of Python.")
    return [row.as_text(line, name) for line in lines]


def _tested_function(asserts: list[str], solution: str) -> str:
    """The first call to what the solution defines; without a solution, to what Python does not."""
    called = re.findall(r"(?<![\w.])(?!(?:assert|not|in|and|or)\b)([^\W\d]\w*)\s*\(", "\n".join(asserts))
    defined = set(re.findall(r"^def\s+(\w+)", solution, re.MULTILINE))
    return next((name for name in called if (name in defined if defined else not hasattr(builtins, name))), "")


def _humaneval(row: Row, cells: Mapping[str, Any]) -> tuple[str, str, str]:
    code, name, test = question_text(row), _text(row, cells, "entry_point"), _text(row, cells, "test")
    problem = f"Complete the function `{name}`, and give its whole code.\n```python\n{code}\n```"
    tests = {"testtype": "asserts", "context": code, "inputs": [f"{test}\ncheck({name})"], "fn_name": name}
    return _docstring(code, name) or code, problem, json.dumps(tests)


def _docstring(code: str, name: str) -> str:
    """What the function's docstring says before its examples."""
    try:
        functions = [node for node in ast.parse(code).body if isinstance(node, ast.FunctionDef) and node.name == name]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ""
    text = next(filter(None, map(ast.get_docstring, functions)), "")
    return re.split(rf"(?im)^[ \t]*(?:>>>|(?:for )?examples?\b|{re.escape(name)}\()", text)[0].strip()
