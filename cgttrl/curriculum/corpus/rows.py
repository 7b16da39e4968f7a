"""A row as a task: the paper's schema, a question with its answer, or the shape of a well-known code set."""

import ast
import json
import re
from collections.abc import Mapping
from typing import Any, get_args

from cgttrl.curriculum.task import Kind, Task
from cgttrl.data.fields import question_text, solution_and_answer
from cgttrl.data.row import Row


def row_task(row: Row) -> Task:
    cells = {name.casefold(): value for name, value in row.cells.items() if value is not None}

    def text(name: str) -> str:
        return row.as_text(cells.get(name), name)

    dataset = text("dataset")
    if cells.get("kind") in get_args(Kind):
        problem = question_text(row)
        answer = row.text("answer") if "description" in cells else solution_and_answer(row)[1]
        tests = _tests(cells.get("tests"), row)
        description = text("description") or problem
        return Task(
            kind=cells["kind"], dataset=dataset, description=description, problem=problem, answer=answer, tests=tests
        )
    if "test_list" in cells:
        description, problem, tests = _mbpp(row, cells)
    elif "entry_point" in cells and "test" in cells:
        description, problem, tests = _humaneval(question_text(row), text("entry_point"), text("test"))
    elif (tests := _tests(cells.get("tests"), row)) and not row.text("answer"):
        description = problem = text("statement") or question_text(row)
    else:
        problem = question_text(row)
        return Task(
            kind="math", dataset=dataset, description=problem, problem=problem, answer=solution_and_answer(row)[1]
        )
    return Task(kind="code", dataset=dataset, description=description, problem=problem, tests=tests)


def flaw(task: Task) -> str | None:
    """Why no response to the task could be verified."""
    if task.kind == "code":
        return None if task.tests else "the task has no tests"
    return None if task.answer else "the task has no answer"


def _tests(cell: Any, row: Row) -> str:
    if isinstance(cell, list) and all(isinstance(test, Mapping) and {"input", "output"} <= set(test) for test in cell):
        inputs, outputs = ([test[side] for test in cell] for side in ("input", "output"))
        cell = {"testtype": "stdin", "inputs": inputs, "outputs": outputs}
    return json.dumps(cell, default=str) if isinstance(cell, Mapping | list) else row.as_text(cell, "tests")


def _mbpp(row: Row, cells: Mapping[str, Any]) -> tuple[str, str, str]:
    """The function is named only in the tests, so the problem shows the first, unless there is no other."""
    description = question_text(row)
    asserts, imports = (_lines(row, cells, name) for name in ("test_list", "test_imports"))
    context = "\n".join([*imports, row.as_text(cells.get("test_setup_code"), "test_setup_code")]).strip()
    name = _tested_function(asserts, row.as_text(cells.get("code"), "code"))
    hint = f"Name the function `{name}`. " if name else ""
    hint += f"It must pass tests such as:\n{asserts[0]}" if len(set(asserts)) > 1 else ""
    tests = {"testtype": "asserts", "context": context, "inputs": asserts} | ({"fn_name": name} if name else {})
    return description, f"{description}\n{hint}".strip(), json.dumps(tests)


def _lines(row: Row, cells: Mapping[str, Any], name: str) -> list[str]:
    if not isinstance(lines := cells.get(name, []), list | tuple):
        raise row.error(f"{name!r} must be a list of lines of Python.")
    return [row.as_text(line, name) for line in lines]


def _tested_function(asserts: list[str], solution: str) -> str:
    """The first call to what the solution defines; without a solution, to what Python does not."""
    import builtins

    called = re.findall(r"(?<![\w.])(?!(?:assert|not|in|and|or)\b)([^\W\d]\w*)\s*\(", "\n".join(asserts))
    defined = re.findall(r"^def\s+(\w+)", solution, re.MULTILINE)
    return next((name for name in called if (name in defined if defined else not hasattr(builtins, name))), "")


def _humaneval(code: str, name: str, test: str) -> tuple[str, str, str]:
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
    return re.split(rf"(?im)^\s*(?:>>>|(?:for )?examples?\b|{re.escape(name)}\()", text)[0].strip()
