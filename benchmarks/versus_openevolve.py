"""What the search itself costs for each candidate, in cgttrl and in OpenEvolve, as their archives fill.

Both get a sampler that costs nothing and the same trivial program, and keep up to 1,000 states. cgttrl runs each
candidate in a fresh sandbox; OpenEvolve imports it into a worker process that lives on. Needs `pip install openevolve`,
here or for the interpreter that `--python` names.
"""

import argparse
import json
import random
import resource
import subprocess
import sys
import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import psutil

WORKERS = 2
MARK = 128  # candidates between readings of the clocks
PROGRAM = "def solve():\n    return [{!r}, {!r}]\n"
EVALUATOR = """
import runpy

def evaluate(path):
    return {"combined_score": sum(runpy.run_path(path)["solve"]())}
"""


def response() -> str:
    """Later ones score higher, as in a search that is getting somewhere."""
    return f"```python\n{PROGRAM.format(time.monotonic(), random.random())}```"


def clocks() -> tuple[float, float]:
    """Seconds, and the CPU seconds of this process and all that it started."""
    ended = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    running = sum(sum(child.cpu_times()[:4]) for child in psutil.Process().children(recursive=True))
    return time.perf_counter(), running + sum(usage.ru_utime + usage.ru_stime for usage in ended)


def run_cgttrl(folder: Path, candidates: int, form: str = "program") -> list[tuple[float, ...]]:
    from cgttrl.discover import Endpoint, discover, search
    from cgttrl.discover.writer import Response
    from cgttrl.runtime import Prompt

    class FreeWriter:
        def prompt(self, text: str, seed: int) -> Prompt:
            return Prompt([], seed)

        def write(self, runtime: Any, prompts: list[Prompt], on_tokens: Any, on_response: Any) -> None:
            for number in range(len(prompts) * 8):
                on_response(*divmod(number, 8), Response([0], [0.0], True, response()))

    def unsandboxed(code: str) -> float:
        exec(code, names := {})
        return sum(names["solve"]())

    def on_step(step: Any) -> None:
        if step.step * 32 % MARK == 0:
            marks.append((*clocks(), step.diagnostics["archive"]))

    marks: list[tuple[float, ...]] = []
    problem = SimpleNamespace(description="Return two large numbers.", form=form, parallel=WORKERS)
    problem.score = sum if form == "program" else unsandboxed
    with patch.object(search, "_writer", lambda *_: nullcontext(FreeWriter())):
        options = {"groups": 4, "group_size": 8, "steps": candidates // 32, "out": folder / "run", "on_step": on_step}
        found = discover(problem, Endpoint("http://unused.invalid", "free"), **options)
    assert None not in found.figures, found.failures
    return marks


class FreeModel:
    """OpenEvolve builds one in each worker."""

    def __init__(self, config: Any) -> None:
        self.model = config.name

    async def generate_with_context(self, *_: Any, **__: Any) -> str:
        return response()


def run_openevolve(folder: Path, candidates: int) -> list[tuple[float, ...]]:
    from openevolve import run_evolution
    from openevolve.config import Config, LLMModelConfig
    from openevolve.database import ProgramDatabase

    # Lighter than its defaults: no log lines, stored prompts, artefacts, cascade, or checkpoints before the end.
    config = Config(diff_based_evolution=False, log_level="ERROR", checkpoint_interval=10**9, language="python")
    config.llm.models = config.llm.evaluator_models = [LLMModelConfig(name="free", init_client=FreeModel)]
    config.database.log_prompts = config.evaluator.enable_artifacts = config.evaluator.cascade_evaluation = False
    config.evaluator.parallel_evaluations = WORKERS
    marks, added, add = [], set(), ProgramDatabase.add

    def counting_add(database: Any, program: Any, iteration: int | None = None, **options: Any) -> Any:
        if iteration and iteration not in added:  # copies that migrate between islands have none
            assert "error" not in program.metrics
            added.add(iteration)
            if len(added) % MARK == 0:
                marks.append((*clocks(), len(database.programs)))
        return add(database, program, iteration, **options)

    (folder / "start.py").write_text(PROGRAM.format(0.0, 0.0))
    (folder / "evaluator.py").write_text(EVALUATOR)
    with patch.object(ProgramDatabase, "add", counting_add):
        run_evolution(folder / "start.py", folder / "evaluator.py", config, candidates, str(folder), cleanup=False)
    return marks


ARMS = {
    "OpenEvolve, no sandbox": run_openevolve,
    "cgttrl, sandboxed": run_cgttrl,
    "cgttrl, no sandbox": partial(run_cgttrl, form="text"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--candidates", type=int, default=20 * MARK)
    parser.add_argument("--python", default=sys.executable, help="that has openevolve and psutil")
    parser.add_argument("--arm", choices=ARMS, help="run only this one, and print its readings")
    options = parser.parse_args()
    if options.arm:
        with TemporaryDirectory() as folder:
            return print(json.dumps(ARMS[options.arm](Path(folder), options.candidates)))

    print("| Arm | Candidates | States kept | ms each, early | late | CPU ms each, early | late |\n" + "|---" * 7 + "|")
    for arm in ARMS:
        python = options.python if arm.startswith("OpenEvolve") else sys.executable
        count = max(options.candidates, 40 * MARK if arm == "cgttrl, no sandbox" else 0)  # which fills the archive
        command = [python, __file__, "--arm", arm, "--candidates", str(count)]
        marks = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1])
        span = max(len(marks) // 4, 1)  # after the first mark, so that starting up is left out
        parts = [(marks[0], marks[span]), (marks[-1 - span], marks[-1])]
        cells = [f"{1000 * (last[i] - first[i]) / (span * MARK):.2f}" for i in (0, 1) for first, last in parts]
        print(f"| {arm} | {count:,} | {marks[-1][2]:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
