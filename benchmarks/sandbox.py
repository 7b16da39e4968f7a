"""Run HumanEval's and sanitized MBPP's reference solutions, and broken copies, through the code verifier.

python benchmarks/sandbox.py DATA    # a folder with humaneval/, mbpp/ and cpack_ipas/

The yardstick is the usual way to test: solution and tests in one process. A copy counts as broken only if it raises
there, and the overhead is the verifier's time less the time that it takes there.
"""

import argparse
import ast
import gzip
import json
import statistics
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from cgttrl.curriculum.code_tests import passes
from cgttrl.curriculum.corpus.rows import row_task
from cgttrl.data import Columns
from cgttrl.data.row import Row
from cgttrl.sandbox import Limits, Outcome, call

TOGETHER = """
import time
def together(program):
    start = time.perf_counter()
    exec(program, {})
    return time.perf_counter() - start
"""
SWAPS = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Add, ast.Eq: ast.NotEq, ast.NotEq: ast.Eq}
SWAPS |= {ast.Lt: ast.GtE, ast.GtE: ast.Lt, ast.Gt: ast.LtE, ast.LtE: ast.Gt, ast.And: ast.Or, ast.Or: ast.And}
MUTANTS_TRIED = 4


def mutants(code: str) -> Iterator[str]:
    """Copies with one change each: an operator swapped or an integer raised, and after those a result dropped."""
    tree = ast.parse(code)
    changes: list[tuple[ast.AST, str, Any]] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.BinOp | ast.BoolOp) and type(node.op) in SWAPS:
            changes.append((node, "op", SWAPS[type(node.op)]()))
        elif isinstance(node, ast.Compare) and type(node.ops[0]) in SWAPS:
            changes.append((node, "ops", [SWAPS[type(node.ops[0])](), *node.ops[1:]]))
        elif isinstance(node, ast.Constant) and type(node.value) is int:
            changes.append((node, "value", node.value + 1))
    dropped = [(node, "value", None) for node in ast.walk(tree) if isinstance(node, ast.Return)]
    for node, field, changed in changes[:MUTANTS_TRIED] + dropped:
        original = getattr(node, field)
        setattr(node, field, changed)
        yield ast.unparse(tree)
        setattr(node, field, original)


def together(code: str, tests: str, cpu_seconds: float) -> Outcome:
    fields = json.loads(tests)
    program = "\n".join([fields["context"], code, *fields["inputs"]])
    return call(TOGETHER, "together", [program], limits=Limits(seconds=120, cpu_seconds=cpu_seconds))


def timed(code: str, tests: str) -> tuple[bool, float]:
    start = time.perf_counter()
    return passes(code, tests), time.perf_counter() - start


def tests_of(row: dict[str, Any]) -> str:
    return row_task(Row(str(row["task_id"]), row, Columns())).tests


def summary(name: str, overheads: list[float]) -> None:
    mean, median = (1000 * average(overheads) for average in (statistics.mean, statistics.median))
    print(f"{name}: overhead a task: mean {mean:.0f} ms, median {median:.0f} ms", flush=True)


def sweep(name: str, rows: list[dict[str, Any]]) -> None:
    overheads, broken, caught = [], 0, 0
    for row in rows:
        tests, code = tests_of(row), row.get("code") or row["prompt"] + row["canonical_solution"]
        (verdict, seconds), usual = timed(code, tests), together(code, tests, cpu_seconds=30)
        if verdict and usual.status == "ok":
            overheads.append(seconds - usual.value)
        else:
            plainly = f"passes in {usual.value:.1f} s" if usual.value else usual.stderr.strip()[-200:]
            print(f"{name} {row['task_id']}: the reference {'passes' if verdict else 'fails'}; together: {plainly}")
        mutant = next((m for m in mutants(code) if together(m, tests, cpu_seconds=0.3).status == "failed"), None)
        if mutant:
            broken += 1
            caught += (failed := not passes(mutant, tests))
            if not failed:
                print(f"{name} {row['task_id']}: a broken copy passes:\n{mutant}")
    print(f"{name}: {len(overheads)} of {len(rows)} references pass; {caught} of {broken} broken copies fail")
    summary(name, overheads)


def stdin_sweep(rows: list[dict[str, Any]]) -> None:
    """These tasks have no Python solutions. A table of the answers stands in, so all of its time is overhead."""
    overheads, passed, caught = [], 0, 0
    for row in rows:
        table = {test["input"]: test["output"] for test in row["tests"]}
        code = "import sys\nprint({!r}[sys.stdin.read()])"
        verdict, seconds = timed(code.format(table), tests_of(row))
        overheads.append(seconds)
        passed += verdict
        caught += not passes(code.format(table | {row["tests"][-1]["input"]: "wrong"}), tests_of(row))
    print(f"C-Pack-IPAs: {passed} of {len(rows)} tables pass; {caught} fail with their last answer changed")
    summary("C-Pack-IPAs", overheads)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--limit", type=int, help="take only the first tasks of each set")
    options = parser.parse_args()
    with gzip.open(options.data / "humaneval" / "HumanEval.jsonl.gz") as file:
        sweep("HumanEval", [json.loads(line) for line in islice(file, options.limit)])
    sweep("MBPP", json.loads((options.data / "mbpp" / "sanitized-mbpp.json").read_bytes())[: options.limit])
    with (options.data / "cpack_ipas" / "tasks.jsonl").open("rb") as file:
        stdin_sweep([json.loads(line) for line in islice(file, options.limit)])


if __name__ == "__main__":
    main()
