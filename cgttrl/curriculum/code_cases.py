"""A code task's tests, read from the corpus's JSON. Nothing here runs them."""

import ast
import json
import math
import threading
import warnings
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

TEST_TYPES = ("stdin", "functional", "asserts", "code")  # "code" is the paper's name for test programs
LONGEST_LIMIT = 600.0
_parsing = threading.Lock()  # the warning filters are global


@dataclass(frozen=True, kw_only=True)
class Tests:
    testtype: str
    inputs: list[Any]
    outputs: list[Any]
    fn_name: str
    context: str
    time_limit: float  # seconds for one test


def read_tests(text: str) -> Tests:
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the tests are not JSON: {error}") from None
    if not isinstance(fields, dict):
        raise ValueError("the tests must be a JSON object with `testtype`, `inputs` and `outputs`")
    testtype, inputs, outputs = (fields.get(name) for name in ("testtype", "inputs", "outputs"))
    fn_name, context = fields.get("fn_name") or "", fields.get("context") or ""
    if testtype not in TEST_TYPES:
        raise ValueError(f"`testtype` is {testtype!r:.40}; it must be stdin, functional or asserts")
    if not isinstance(inputs, list) or not inputs:
        raise ValueError("`inputs` must be a list of at least one test")
    if testtype in ("asserts", "code"):
        testtype, outputs = "asserts", []
    elif not isinstance(outputs, list) or len(outputs) != len(inputs):
        raise ValueError(f"`outputs` must be a list as long as `inputs`, which has {len(inputs)}")
    if not isinstance(context, str):
        raise ValueError("`context` must be Python code, as text")
    if (fn_name or testtype == "functional") and not (isinstance(fn_name, str) and fn_name.isidentifier()):
        raise ValueError(f"`fn_name` is {fn_name!r:.40}; it must name the function to test")
    if testtype != "functional":
        inputs, outputs = [_text(item) for item in inputs], [_text(item) for item in outputs]
    limit = _time_limit(fields.get("time_limit"), default=5.0 if testtype == "asserts" else 1.0)
    return Tests(testtype=testtype, inputs=inputs, outputs=outputs, fn_name=fn_name, context=context, time_limit=limit)


def _text(item: Any) -> str:
    lines = item if isinstance(item, list) else [item]  # TACO has lists of lines
    if not all(isinstance(line, str | int | float) for line in lines):
        raise ValueError(f"a test holds {item!r:.40}; it must be text")
    return "\n".join(map(str, lines))


def _time_limit(value: Any, default: float) -> float:
    try:
        seconds = float(value or default)
    except (TypeError, ValueError, OverflowError):
        seconds = math.nan
    if not 0 < seconds <= LONGEST_LIMIT:
        raise ValueError(f"`time_limit` is {value!r:.40}; it must be seconds, above 0 and at most {LONGEST_LIMIT:g}")
    return seconds


def parse(source: str, what: str) -> ast.Module:
    with _parsing, warnings.catch_warnings(action="ignore"):
        try:
            return ast.parse(source)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise ValueError(f"{what} is not Python: {error}") from None


def arguments(given: Any) -> tuple[list[Any], dict[str, Any]]:
    """A function test's input as positional and named arguments. Each source of the corpus writes it its own way."""
    if isinstance(given, list):  # TACO, PrimeIntellect
        return given, {}
    if isinstance(given, dict):
        return [], given
    if isinstance(given, str):
        with suppress(ValueError, RecursionError):  # LiveCodeBench: a JSON value on each line
            return [json.loads(line) for line in given.strip().split("\n")], {}
        with suppress(ValueError):  # LeetCode: nums = [2, 7], target = 9
            match parse(f"f({given})", "the input").body:
                case [ast.Expr(ast.Call(ast.Name(), args, named))] if all(keyword.arg for keyword in named):
                    return [_literal(arg) for arg in args], {str(k.arg): _literal(k.value) for k in named}
    return [given], {}


def accepted(tests: Tests, index: int) -> list[Any]:
    """The ways to read a function test's output."""
    given, expected = tests.inputs[index], tests.outputs[index]
    if isinstance(given, list) and all(isinstance(output, list) and len(output) == 1 for output in tests.outputs):
        return [expected[0], expected]  # TACO wraps most results in a list
    if isinstance(given, str) and isinstance(expected, str):
        with suppress(ValueError, RecursionError):  # LiveCodeBench: JSON in, JSON out
            json.loads(given.strip().partition("\n")[0])
            return [json.loads(expected)]
        with suppress(ValueError):
            match parse(expected, "the output").body:
                case [ast.Expr(value)]:
                    return [_literal(value), expected]  # LeetCode leaves out a string's quotes
    return [expected]


class _JsonNames(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        constants = {"null": None, "true": True, "false": False}
        return ast.Constant(constants[node.id]) if node.id in constants else node


def _literal(node: ast.expr) -> Any:
    try:
        return json.loads(json.dumps(ast.literal_eval(_JsonNames().visit(node))))
    except (TypeError, RecursionError) as error:
        raise ValueError(str(error)) from None
