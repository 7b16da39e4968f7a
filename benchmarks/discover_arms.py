"""The ablation arms of `discover` at equal samples, on one environment, with every seed."""

import argparse
import json
import time
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import cgttrl
from cgttrl.discover import Discovery

ARMS = {
    "best-of-N": {"training": "none", "reuse": "none"},
    "PUCT alone": {"training": "none"},
    "expected reward with PUCT": {"training": "expected"},
    "full method": {},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--environment", default="hidden_words", help="one whose figure is maximised")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
    parser.add_argument("--steps", type=int, default=24)
    parser.add_argument("--settings", type=json.loads, default={}, help="for every arm, as JSON")
    parser.add_argument("--out", type=Path, help="keep the runs here, so that the command resumes")
    options = parser.parse_args()
    model = cgttrl.load(options.model, runtime="torch")

    runs: dict[str, list[Discovery]] = {arm: [] for arm in ARMS}
    with TemporaryDirectory() as scratch:
        for seed in options.seeds:
            for arm, chosen in ARMS.items():
                out, start = (options.out or Path(scratch)) / f"{arm.replace(' ', '-')}-{seed}", time.process_time()
                settings = options.settings | chosen
                runs[arm].append(
                    model.discover(options.environment, out=out, steps=options.steps, seed=seed, **settings)
                )
                found, seconds = runs[arm][-1], time.process_time() - start
                print(f"{arm}, seed {seed}: {found.figure:g} in {seconds:.0f} CPU s, {found.code!r}", flush=True)
    print_table(runs)


def print_table(runs: dict[str, list[Discovery]]) -> None:
    targets, samples = [found.figure for found in runs["best-of-N"]], len(runs["best-of-N"][0].figures)
    print(
        f"\n| Arm | Best of {samples // 4} | Best of {samples} | Mean | Samples to reach best-of-N | Weighted tokens |"
    )
    print("|---" * 6 + "|")
    for arm, by_seed in runs.items():
        cells = [
            ", ".join(f"{max(filter(None, found.figures[: samples // 4]), default=0):g}" for found in by_seed),
            ", ".join(f"{found.figure:g}" for found in by_seed),
            f"{fmean(found.figure for found in by_seed):.1f}",
            ", ".join(map(samples_to_reach, by_seed, targets)),
            f"{fmean(found.outcome()['cost']['tokens'] for found in by_seed):,.0f}",
        ]
        print(f"| {arm} | {' | '.join(cells)} |")


def samples_to_reach(found: Discovery, target: float) -> str:
    numbered = enumerate(found.figures, 1)
    return next((str(number) for number, figure in numbered if figure is not None and figure >= target), "never")


if __name__ == "__main__":
    main()
