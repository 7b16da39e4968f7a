"""Test programs, which run in one sandbox and call the candidate in another.

The candidate supplies only the names that the tests leave open. It cannot supply `abs`, `math` or a helper of the
set-up, since with those it could make any assertion true.
"""

import ast
import builtins
import sys
import time
from dataclasses import dataclass

from cgttrl.curriculum.code_cases import Tests, parse
from cgttrl.sandbox import Limits
from cgttrl.sandbox.box import Box


@dataclass(frozen=True, kw_only=True)
class Plan:
    preamble: str  # all that the candidate sees of the tests: the context's imports and definitions
    setup: str
    names: list[str]  # the candidate's


def plan(tests: Tests) -> Plan:
    context = parse(tests.context, "`context`")
    programs = [parse(program, f"test {number}") for number, program in enumerate(tests.inputs, 1)]
    nodes = [node for tree in (context, *programs) for node in ast.walk(tree)]
    used = {node.id for node in nodes if isinstance(node, ast.Name)}
    unbound = used - {_bound_name(node) for node in nodes} - set(vars(builtins)) - {tests.fn_name}
    owners = {node.value.id for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)}
    modules = unbound & owners & sys.stdlib_module_names  # some tests count on the solution's `import math`
    starred = any(isinstance(node, ast.alias) and node.name == "*" for node in nodes)
    if tests.fn_name and tests.fn_name not in used:
        raise ValueError(f"the tests never use {tests.fn_name}, which is their `fn_name`")
    if tests.fn_name:
        names = {tests.fn_name} | (set() if starred else unbound - modules)
    else:
        stubs = {node.name for node in context.body if isinstance(node, ast.FunctionDef) and _is_stub(node)}
        names = (stubs & used) | (unbound - modules) or _first_called(programs[0]) & set(vars(builtins))
    if not names or (starred and not tests.fn_name):
        raise ValueError("the tests do not show which function they test; give its name as `fn_name`")
    shared = [node for node in context.body if _may_be_seen(node) and _bound_name(node) not in names]
    return Plan(
        preamble="\n".join(_source(node, tests.context) for node in shared),
        setup=(tests.context if _is_needed(context, programs, names) else "")
        + "".join(f"\nimport {module}" for module in sorted(modules)),
        names=sorted(names),
    )


def holds(code: str, preamble: str, plan: Plan, programs: list[str], limits: Limits) -> bool:
    """Carry each request of the tests to the candidate, and its reply back. Only the tests' side can say True."""
    with Box(limits) as candidate, Box(limits) as checker:
        candidate.wait_until_started()
        checker.wait_until_started()
        deadline = time.monotonic() + limits.seconds
        if candidate.ask("load", code, preamble, {}, seconds=limits.seconds).status != "ok":
            return False
        said = checker.ask("check", [plan.setup, *programs], plan.names, seconds=deadline - time.monotonic()).value
        while isinstance(said, bytes):
            reply = candidate.ask("operate", said, seconds=deadline - time.monotonic()).value
            if not isinstance(reply, bytes):
                return False
            said = checker.ask("reply", reply, seconds=deadline - time.monotonic()).value
        return said is True


def _is_needed(context: ast.Module, programs: list[ast.Module], names: set[str]) -> bool:
    """A prompt's imports are mostly for the candidate alone, and `typing` takes as long to load as a sandbox."""
    used = {node.id for program in programs for node in ast.walk(program) if isinstance(node, ast.Name)} - names
    bound = {_bound_name(node) for statement in context.body for node in getattr(statement, "names", [statement])}
    only_binds = all(isinstance(node, ast.Import | ast.ImportFrom | ast.FunctionDef) for node in context.body)
    return not only_binds or not bound.isdisjoint(used | {"*"})


def _may_be_seen(statement: ast.stmt) -> bool:
    """Variables and assertions may hold what is expected."""
    shareable = isinstance(statement, ast.Import | ast.ImportFrom | ast.FunctionDef | ast.ClassDef)
    return shareable and not any(isinstance(node, ast.Assert) for node in ast.walk(statement))


def _source(statement: ast.stmt, context: str) -> str:
    decorators = [f"@{ast.get_source_segment(context, node)}\n" for node in getattr(statement, "decorator_list", ())]
    return f"{''.join(decorators)}{ast.get_source_segment(context, statement)}"


def _bound_name(node: ast.AST) -> str | None:
    match node:
        case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
            return name
        case ast.alias():
            return node.asname or node.name.partition(".")[0]
    return getattr(node, "name", None)  # definitions, `except ... as` and patterns


def _is_stub(function: ast.FunctionDef) -> bool:
    return all(
        isinstance(node, ast.Pass | ast.Import | ast.ImportFrom)
        or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))
        for node in function.body
    )


def _first_called(program: ast.Module) -> set[str]:
    """For a task whose function has a built-in's name, as in `assert sum(10, 15) == 6`."""
    match program.body:
        case [ast.Assert(ast.Compare(ast.Call(ast.Name(name)))), *_]:
            return {name}
    return set()
