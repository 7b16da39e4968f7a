"""A run's bundle under the phone's packages, beside the run on the laptop's ONNX runtime: sameness, memory, cancelling.

Times are processor times, so set OMP_NUM_THREADS=1.
"""

import argparse
import json
import random
import runpy
import shutil
import subprocess
import time
import unicodedata
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import cgttrl
from cgttrl.chat import StockVocabulary
from cgttrl.device.assistant import Assistant
from cgttrl.device.bundle import Bundle
from cgttrl.device.runtime import pieces
from cgttrl.device.tokenizer import BytePairs
from cgttrl.objective import Batch, Objective, Rollout
from cgttrl.runtime import Optimizer, Prompt, Sampling

QUESTIONS = ["What is 15% of 80?", "Mia has 9 pens and buys 4 more. How many pens does she have?"]
HOUR = 3600


class FirstUpdate:
    """Notes what a runtime is given and gives, up to its first update."""

    def __init__(self, runtime: Any, *, then_stop: bool) -> None:
        self.prompts, self.samples, self.gradient = [], [], None
        sample, step = runtime.sample, runtime.step

        def noting_sample(prompts: list[Prompt], sampling: Sampling, *others: Any) -> Any:
            # As the phone batches them: rounding depends on the batch, and one changed token changes all that follow.
            groups = [group for piece in pieces(prompts, sampling) for group in sample(piece, sampling, *others)]
            if self.gradient is None:
                self.prompts = [list(prompt.tokens) for prompt in prompts]
                self.samples = [list(completion.tokens) for group in groups for completion in group]
            return groups

        def noting_step(optimizer: Optimizer) -> float:
            if self.gradient is None:
                self.gradient = np.concatenate([tensor.ravel() for tensor in runtime.gradients.values()])
            if then_stop:
                raise cgttrl.Cancelled
            return step(optimizer)

        runtime.sample, runtime.step = noting_sample, noting_step


class Polls:
    """The longest that a call goes without asking whether it is cancelled, from its start to its return."""

    def __init__(self) -> None:
        self.longest, self.cancelled = 0.0, False

    def __call__(self) -> bool:
        if not self.cancelled:
            self.longest, self._last = max(self.longest, time.process_time() - self._last), time.process_time()
        return self.cancelled

    def adapt(self, app: Assistant, seconds: float, **options: Any) -> Any:
        self._last, self.cancelled = time.process_time(), False
        status = app.adapt(seconds, is_cancelled=self, **options)
        self.longest = max(self.longest, time.process_time() - self._last)
        return status

    def cancel(self, *_: object) -> None:
        self()
        self.cancelled = True


def peak_gigabytes() -> float:
    """Unlike `ru_maxrss`, this does not inherit the parent's peak."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e9


def largest_shapes(runtime: Any) -> None:
    """Every response runs to 512 tokens, in the fullest cache; then the longest question is trained on."""
    tokens = np.random.default_rng(0).integers(100, 300, 512).tolist()
    sampling = Sampling(group_size=4, max_tokens=512, temperature=0.7, end_ids=frozenset())
    [group, *_] = runtime.sample([Prompt(tokens[:430], seed) for seed in range(4)], sampling)
    runtime.accumulate(Batch(tokens, [Rollout(completion.tokens, 1.0) for completion in group]), Objective())


def retrieved(bundle_or_model: Any, questions: list[str]) -> list[list[str]]:
    return [[match.example.question for match in bundle_or_model.pool.search(text, 24)] for text in questions]


def on_device(bundle: Path, work: Path) -> None:
    given, polls = json.loads((work / "given.json").read_text()), Polls()
    app = Assistant(bundle, work / "app")
    app.ask(QUESTIONS[0])
    figures = {"peak GB, answering": peak_gigabytes()}
    first = FirstUpdate(app._runtime, then_stop=False)
    app.queue(QUESTIONS)
    start = time.process_time()
    while not polls.adapt(app, 20).steps:
        pass
    figures |= {"processor seconds, first step": time.process_time() - start, "peak GB, first step": peak_gigabytes()}
    np.save(work / "gradient.npy", first.gradient)

    def strain(_: object) -> None:  # within a run, so that its checkpoint and optimiser are in memory too
        largest_shapes(app._runtime)
        polls.cancel()

    polls.adapt(app, HOUR, on_progress=strain)
    figures |= {"peak GB, largest shapes": peak_gigabytes(), "longest wait for a cancel, s": polls.longest}
    app.erase()
    app.queue(given["questions"])
    (polls := Polls()).adapt(app, HOUR, on_progress=polls.cancel)
    figures[f"the same, as a round of {len(given['questions'])} starts"] = polls.longest

    tokenizer = BytePairs(json.loads((bundle / "tokenizer.json").read_bytes()))
    found = {"figures": figures, "prompts": first.prompts, "samples": first.samples}
    found |= {"examples": retrieved(Bundle.open(bundle), given["questions"])}
    found |= {name: list(map(tokenizer.encode, texts)) for name, texts in given["texts"].items()}
    (work / "found.json").write_text(json.dumps(found))


def on_laptop(run: Path, bundle: Path, work: Path) -> FirstUpdate:
    model = cgttrl.load(run, runtime="onnx")
    first, start = FirstUpdate(model.runtime, then_stop=True), None
    if not Bundle.open(bundle).adapter().is_idle():
        start = shutil.copytree(run, work / "start")
        (start / "answers.jsonl").write_text("")  # a bundle holds none of the run's questions
    model.adapt(QUESTIONS, out=work / "laptop", start_from=start, **asdict(Bundle.open(bundle).training))
    return first


def unicode_texts() -> list[str]:
    """Every assigned character, shuffled among ASCII."""
    lot = random.Random(0)
    letters = [c for c in map(chr, range(0x110000)) if unicodedata.category(c) not in ("Cn", "Co", "Cs")]
    lot.shuffle(letters)
    pieces = [letter + lot.choice(["", "", " ", "  ", "\n", "7", "s", "'s", ".", " the"]) for letter in letters]
    return ["".join(pieces[start : start + 32]) for start in range(0, len(pieces), 32)]


def compare(run: Path, bundle: Path, gsm8k: Path, work: Path) -> None:
    rows = [json.loads(line) for line in gsm8k.read_text().splitlines()]
    texts = {"GSM8K": [f"{row['question']}\n{row['answer']}" for row in rows], "Unicode": unicode_texts()}
    questions = [row["question"] for row in rows[:100]]
    (work / "given.json").write_text(json.dumps({"texts": texts, "questions": questions}))
    toolbox = runpy.run_path(str(Path(__file__).parents[1] / "android-bridge" / "desktop" / "toolbox.py"))
    python, environment = toolbox["device_python"]()
    subprocess.run([*python, __file__, run, bundle, gsm8k, "--on-device", work], env=environment, check=True)
    found = json.loads((work / "found.json").read_text())

    print(f"bundle, MB: {sum(path.stat().st_size for path in bundle.rglob('*') if path.is_file()) / 1e6:.0f}")
    for name, figure in found["figures"].items():
        print(f"{name}: {figure:.2f}", flush=True)
    first, stock = on_laptop(run, bundle, work), StockVocabulary(cgttrl.load(run).files.folder)
    wanted = {name: list(map(stock.encode, some)) for name, some in texts.items()}
    wanted |= {"examples": retrieved(cgttrl.load(run).prompter, questions)}
    for name, values in (wanted | {"prompts": first.prompts, "samples": first.samples}).items():
        same = sum(ours == theirs for ours, theirs in zip(found[name], values, strict=True))
        print(f"{name}: {same} of {len(values)} are the same")
    difference, norm = np.linalg.norm(np.load(work / "gradient.npy") - first.gradient), np.linalg.norm(first.gradient)
    print(f"first gradient: its norm is {norm:.3g}, and its relative error {difference / norm:.2g}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("bundle", type=Path, help="exported from that run")
    parser.add_argument("gsm8k", type=Path, help="its test.jsonl")
    parser.add_argument("--on-device", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.on_device:
        on_device(options.bundle, options.on_device)
        return
    with TemporaryDirectory() as work:
        compare(options.run, options.bundle, options.gsm8k, Path(work))


if __name__ == "__main__":
    main()
