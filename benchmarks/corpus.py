"""Time `corpus build` on made-up tasks, at a tenth of the paper's size and at all of it.

python benchmarks/corpus.py
"""

import argparse
import json
import os
import resource
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from cgttrl.curriculum.corpus.building import build_corpus
from cgttrl.storage import json_lines

WORDS = ["".join(chr(97 + int(digit)) for digit in str(rank)) for rank in range(100, 50_100)]
TESTS = json.dumps({"testtype": "stdin", "inputs": ["1 2"] * 10, "outputs": ["3"] * 10})
TEMPLATE = "Follow each of these steps in turn, and say whether you are back at the start. The steps are:"


def prose(length: int, random: np.random.Generator) -> str:
    ranks = (len(WORDS) ** random.random(length)).astype(int) - 1  # Zipf's law
    return f"{' '.join(WORDS[rank] for rank in ranks)} {random.integers(100)} and {random.integers(100)}?"


def tasks(count: int, benchmark: list[str]) -> Iterator[dict[str, str]]:
    """A fifth are the hard case: one template, 200 words and two answers, so that no token is rare."""
    random, previous = np.random.default_rng(0), {}
    for position in range(count):
        if position % 50 == 49:
            row = previous | {"problem": f"Please: {previous['problem']}"}
        elif position % 1000 == 1:
            row = {"kind": "math", "problem": str(random.choice(benchmark)), "answer": "1"}
        elif position % 5 == 0:
            steps = " ".join(WORDS[rank] for rank in random.integers(200, size=20))
            row = {"kind": "math", "problem": f"{TEMPLATE} {steps}", "answer": "Yes" if position % 2 else "No"}
        elif position % 10 == 2:
            description = prose(200, random)
            row = {"kind": "code", "description": description, "problem": f"{description} Example", "tests": TESTS}
        else:
            kind = "math" if position % 5 == 1 else "verifier"
            row = {"kind": kind, "problem": prose(60, random), "answer": str(random.zipf(1.3))}
        yield (previous := row)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", type=int, nargs="*", default=[26_500, 265_000])
    random = np.random.default_rng(1)
    benchmark = [prose(60, random) for _ in range(500)]
    with TemporaryDirectory() as folder:
        os.environ["CGTTRL_HOME"] = folder
        source, out = Path(folder, "tasks.jsonl"), Path(folder, "corpus.parquet")
        build_corpus([list(tasks(100, benchmark))], out)  # compiling is not timed
        for size in parser.parse_args().sizes:
            with source.open("wb") as file:
                file.writelines(json_lines([row]) for row in tasks(size, benchmark))
            started, cpu_started = time.perf_counter(), time.process_time()
            built = build_corpus([source], out, against=[benchmark], replace=True)
            seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_started
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
            print(
                f"{size:>7,} tasks: {seconds:.1f} s, {cpu_seconds:.1f} CPU s ({cpu_seconds / size * 1e6:.0f} us each),"
                f" peak {peak / 1e9:.2f} GB, dropped {dict(Counter(task.reason for task in built.dropped))}",
                flush=True,
            )


if __name__ == "__main__":
    main()
