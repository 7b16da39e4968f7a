"""Time each command and its Python call on small and large inputs, each in a process of its own.

    python benchmarks/sizes.py                       # the usual cases
    python benchmarks/sizes.py 'pool-*' '*-10000'    # by name; --list shows the names

A command's figures are those of its whole process. A call's times leave out importing and loading, which its peak
includes. The call goes first, so the command finds indexes, conversions and kernels cached, unless the case is cold.
"""

import argparse
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

USUAL = ["help", "pool-*-10", "pool-*-100000", "grade-1", "grade-10000", "ask-torch-*", "ask-*-100-tokens-4-votes"]
USUAL += ["adapt-torch-1", "adapt-torch-100", "bench-100", "curriculum-dry-run-100", "export"]
USUAL += ["first-token-360M-torch"]

RUNTIMES = ("torch", "onnx", "llamacpp", "mlx")
QUESTION = "A train travels 180 km in 2 hours. How far does it go in 5?"
VOCABULARY = 200_000

_INPUTS = re.compile(r"\btiny\b|\b(?:pool|questions)-\d+\.jsonl")
_TIMED = """
from time import perf_counter, process_time
{case.setup}
start, cpu_start = perf_counter(), process_time()
{case.call}
print((perf_counter() - start) / {case.repeats}, (process_time() - cpu_start) / {case.repeats})
"""


@dataclass(frozen=True)
class Case:
    """Both forms run in the folder of inputs, which are made when a case names them, and may write to `out`."""

    name: str
    command: str  # the arguments of `cgttrl`
    setup: str
    call: str
    repeats: int = 1  # of its job, in the call
    cold: bool = False  # each form starts with empty caches


@dataclass(frozen=True)
class Usage:
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    silent_seconds: float | None  # before a command's first output


def cases() -> Iterator[Case]:
    yield Case("help", "--help", "", "import cgttrl")
    for size in (10, 100_000, 1_000_000):
        yield from pool_cases(size)
    for runtime in RUNTIMES:
        yield from (ask(runtime, tokens, votes) for tokens, votes in ((100, 4), (100, 64), (4_000, 4)))
    for count in (1, 100, 1_000, 10_000):
        yield from (adapt(runtime, count) for runtime in RUNTIMES)
        yield from question_cases(count)
    yield Case(
        "export",
        "export run-torch --out out",
        f"{adapting('torch')}; import cgttrl.exporting",
        "cgttrl.export('run-torch', 'peft', 'out')",
    )
    for runtime in RUNTIMES:
        yield Case(
            f"first-token-360M-{runtime}",
            f"ask '{QUESTION}' --max-tokens 1 --runtime {runtime}",
            f"import cgttrl; model = cgttrl.load(runtime='{runtime}'); model.warm_up()",
            f"model.ask('{QUESTION}', max_tokens=1)",
        )


def pool_cases(size: int) -> Iterator[Case]:
    pool = f"pool-{size}.jsonl"
    imports = "from cgttrl.data import read_questions; from cgttrl.retrieval import add_pool, open_pool"
    yield Case(f"pool-add-{size}", f"pool add added {pool}", imports, f"add_pool('added', '{pool}')", cold=True)
    yield Case(
        f"pool-search-{size}",
        f"pool search {pool} '{QUESTION}' --examples 3",
        f"{imports}; pool, questions = open_pool('{pool}'), read_questions('questions-100.jsonl')",
        "for question in questions: pool.search(question.text, 3)",
        repeats=100,
    )


def question_cases(count: int) -> Iterator[Case]:
    questions = f"questions-{count}.jsonl"
    yield Case(
        f"grade-{count}",
        f"grade {questions}",
        "from cgttrl.answers import grade; from cgttrl.data import read_responses",
        f"[grade(row.response, row.answer, question=row.question) for row in read_responses('{questions}')]",
    )
    yield Case(
        f"bench-{count}",
        f"bench {questions} --model tiny --arms base,vote --votes 4 --max-tokens 16 --out out",
        f"{loading('auto')}; from cgttrl.bench import bench",
        f"bench('{questions}', models='tiny', arms='base,vote', votes=4, max_tokens=16, out='out')",
    )
    yield Case(
        f"curriculum-dry-run-{count}",
        f"curriculum {questions} --corpus pool-10000.jsonl --model tiny --dry-run",
        "import cgttrl; model = cgttrl.load('tiny')",
        f"model.pick_tasks('{questions}', corpus='pool-10000.jsonl')",
        cold=True,
    )


def ask(runtime: str, tokens: int, votes: int) -> Case:
    question = " ".join(["ba"] * (tokens - 12))  # the instruction and the template make up the rest
    return Case(
        f"ask-{runtime}-{tokens}-tokens-{votes}-votes",
        f"ask '{question}' --model tiny --runtime {runtime} --votes {votes} --examples 0 --max-tokens 16",
        loading(runtime),
        f"model.ask('{question}', votes={votes}, examples=0, max_tokens=16)",
    )


def adapt(runtime: str, count: int) -> Case:
    """One epoch. The guard is off, as it would stop a random model early."""
    questions = f"questions-{count}.jsonl"
    return Case(
        f"adapt-{runtime}-{count}",
        f"adapt {questions} --model tiny --runtime {runtime} --votes 4 --max-tokens 16 --epochs 1 --no-guard --out out",
        adapting(runtime),
        f"model.adapt('{questions}', votes=4, max_tokens=16, epochs=1, guard=False, out='out')",
    )


def loading(runtime: str) -> str:
    return f"import cgttrl; model = cgttrl.load('tiny', runtime='{runtime}'); model.warm_up()"


def adapting(runtime: str) -> str:
    return f"{loading(runtime)}; model.adapt('questions-1.jsonl', max_tokens=16, guard=False, out='run-{runtime}')"


def make(path: Path) -> None:
    partial = path.with_suffix(".partial")
    if path.name == "tiny":
        from cgttrl.conformance.tiny import tiny_model

        sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 1, "num_hidden_layers": 1}
        shutil.copytree(tiny_model(max_position_embeddings=8192, **sizes), partial, dirs_exist_ok=True)
    else:
        kind, count = path.stem.split("-")
        with partial.open("w") as file:
            file.writelines(f"{json.dumps(row)}\n" for row in rows(int(count), with_solutions=kind == "pool"))
    partial.rename(path)


def rows(count: int, with_solutions: bool) -> Iterator[dict[str, str]]:
    """Worked examples, or else questions with a response to grade, which is right half of the time."""
    texts = prose(seed=with_solutions)
    for position in range(count):
        question, working, answer = f"{next(texts)}?", f"{next(texts)}.", position % 997
        if with_solutions:
            yield {"question": question, "solution": working, "answer": str(answer)}
        else:
            response = f"{working} The answer is \\boxed{{{answer + position % 2}}}."
            yield {"question": question, "response": response, "answer": str(answer)}


def prose(seed: int) -> Iterator[str]:
    """Texts of about 45 words, as in GSM8K: by Zipf's law, the rarer the longer, and one in twelve a number."""
    import numpy as np

    syllables = [consonant + vowel for consonant in "bdgklmnprstv" for vowel in "aeo"]
    words = ["".join(syllables[int(digit, 36)] for digit in np.base_repr(rank, 36)) for rank in range(VOCABULARY)]
    spellings = np.array([*words, *map(str, range(10_000))], dtype=object)
    shares = np.cumsum(1 / (np.arange(VOCABULARY) + 1.5) ** 1.1)
    random = np.random.default_rng(seed)
    while True:
        ends = np.cumsum(random.lognormal(3.73, 0.4, 1000).astype(int) + 1)
        ranks = np.searchsorted(shares, random.random(ends[-1]) * shares[-1])
        numbers = VOCABULARY + (10_000 ** random.random(ends[-1]) ** 2).astype(int)
        tokens = spellings[np.where(random.random(ends[-1]) < 1 / 12, numbers, ranks)]
        tokens[13::14] += "."
        yield from (" ".join(text.tolist()) for text in np.split(tokens, ends[:-1]))


def make_inputs(case: Case, folder: Path) -> None:
    """In another process, because a child's peak memory starts from its parent's."""
    for name in _INPUTS.findall(f"{case.command} {case.setup}"):
        if not (folder / name).exists():
            with ProcessPoolExecutor(1, get_context("spawn")) as maker:
                maker.submit(make, folder / name).result()


def time_call(case: Case, folder: Path) -> Usage:
    usage, output = run(["-c", _TIMED.format(case=case)], folder, case.cold)
    seconds, cpu_seconds = map(float, output.split()[-2:])
    return replace(usage, seconds=seconds, cpu_seconds=cpu_seconds, silent_seconds=None)


def time_command(case: Case, folder: Path) -> Usage:
    return run(["-m", "cgttrl", *shlex.split(case.command)], folder, case.cold)[0]


def run(arguments: list[str], folder: Path, cold: bool) -> tuple[Usage, bytes]:
    shutil.rmtree(folder / "out", ignore_errors=True)
    # An empty value lets Python cache its bytecode, as an installed package has it.
    environment = os.environ | {"CGTTRL_HOME": str(folder / ("out" if cold else "home")), "PYTHONDONTWRITEBYTECODE": ""}
    start, command = time.perf_counter(), [sys.executable, *arguments]
    with (
        TemporaryFile("w+") as errors,
        subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=errors) as process,
    ):
        first, silent_seconds = process.stdout.read(1), time.perf_counter() - start
        output = first + process.stdout.read()
        _, status, used = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            errors.seek(0)
            raise ChildProcessError(errors.read().strip().rpartition("\n")[2] or "killed, probably for memory")
    peak_bytes = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Usage(seconds, used.ru_utime + used.ru_stime, peak_bytes, silent_seconds), output


def cells(usage: Usage) -> str:
    times = [usage.seconds, usage.cpu_seconds, usage.silent_seconds]
    shown = ["" if time is None else f"{time:.2g}" if time < 1 else f"{time:.1f}" for time in times]
    return " | ".join([*shown, f"{usage.peak_bytes / 1e6:,.0f}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="of cases, with * for any text")
    parser.add_argument("--list", action="store_true", help="show the name of every case")
    parser.add_argument("--folder", type=Path, help="keep the inputs and caches here, for the next time")
    options = parser.parse_args()
    if options.list:
        print(*(case.name for case in cases()), sep="\n")
        return
    chosen = [case for case in cases() if any(fnmatch(case.name, name) for name in options.names or USUAL)]
    if not chosen:
        parser.error("no case has such a name; --list shows them")

    print("| Case | As a | Seconds | CPU seconds | First output | Peak MB |\n" + "|---" * 6 + "|")
    with TemporaryDirectory() as temporary:
        folder = (options.folder or Path(temporary)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        for case in chosen:
            make_inputs(case, folder)
            for form, measure in (("call", time_call), ("command", time_command)):
                try:
                    print(f"| {case.name} | {form} | {cells(measure(case, folder))} |", flush=True)
                except ChildProcessError as error:
                    print(f"| {case.name} | {form} | failed: {error} |", flush=True)


if __name__ == "__main__":
    main()
