"""`adapt` through a server on loopback, beside the same run in this process; then many clients at once."""

import argparse
import gc
import os
import secrets
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import psutil

import cgttrl
from cgttrl.adapter import Adapter
from cgttrl.data import Question, read_questions
from cgttrl.model import Model


@dataclass(frozen=True)
class Trial:
    seconds: float
    cpu_seconds: float  # of the client and the server together
    sampled_tokens: int
    updates: int
    adapter: str


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--questions", type=int, default=2, help="in each run of the comparison")
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--clients", type=int, default=16)
    options = parser.parse_args()

    os.environ["CGTTRL_TOKEN"] = secrets.token_hex()
    command = [sys.executable, "-m", "cgttrl", "serve", "--model", options.model, "--port", "0"]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            print(announcement := server.stdout.readline().strip())
            url = next(word for word in announcement.split() if word.startswith("http://"))
            questions = read_questions("demo")
            compare(options.model, url, server, questions[: options.questions], options.pairs)
            crowd(options.model, url, server, questions[: options.clients])
        finally:
            server.terminate()


def adapt(model: Model, questions: list[Question], server: psutil.Process, **settings: object) -> Trial:
    def cpu() -> float:
        return time.process_time() + sum(server.cpu_times()[:2])

    with tempfile.TemporaryDirectory() as folder:
        start, cpu_before = time.perf_counter(), cpu()
        run = model.adapt(questions, out=Path(folder, "run"), epochs=1, guard=False, **{"max_tokens": 128} | settings)
        seconds, cpu_seconds = time.perf_counter() - start, cpu() - cpu_before
        tokens, updates = (sum(getattr(step, name) for step in run.steps) for name in ("sampled_tokens", "updates"))
        return Trial(seconds, cpu_seconds, tokens, updates, Adapter.load(run.folder / "adapter").fingerprint())


def compare(name: str, url: str, server: psutil.Process, questions: list[Question], pairs: int) -> None:
    models = {"local": cgttrl.load(name), "remote": cgttrl.load(name, runtime=url)}
    trials: dict[str, list[Trial]] = {arm: [] for arm in models}
    for model in models.values():  # loading and compiling are not timed
        adapt(model, questions[:1], server, votes=2, max_tokens=8)
    for pair in range(pairs):
        for arm in sorted(models, reverse=bool(pair % 2)):
            trials[arm].append(trial := adapt(models[arm], questions, server))
            print(
                f"{arm:>6}: {trial.seconds:.2f} s, {trial.cpu_seconds:.2f} CPU s, {trial.updates} updates", flush=True
            )
    for figure in ("seconds", "cpu_seconds"):
        local, remote = (median(getattr(trial, figure) for trial in trials[arm]) for arm in models)
        print(f"Median {figure}: {local:.2f} local, {remote:.2f} remote ({remote / local - 1:+.1%})")
    print(f"Different adapters among all {2 * pairs} runs: {len({t.adapter for arm in trials.values() for t in arm})}")


def crowd(name: str, url: str, server: psutil.Process, questions: list[Question]) -> None:
    """Each client adapts to one question. The papers' recipe trains on ties too, and so makes more updates."""

    def client(question: Question) -> Trial:
        settings = {"recipe": "cg-ttrl", "examples": 1, "votes": 2, "max_tokens": 64}
        return adapt(cgttrl.load(name, runtime=url), [question], server, **settings)

    def memory_at_rest() -> int:
        gc.collect()
        time.sleep(3)  # the server frees what clients left within a second or two
        return server.memory_info().rss

    alone = [client(question) for question in questions[:2]]
    peak = level = memory_at_rest()
    start = time.perf_counter()
    with ThreadPoolExecutor(len(questions)) as pool:
        futures = [pool.submit(client, question) for question in questions]
        while wait(futures, timeout=0.2).not_done:
            peak = max(peak, server.memory_info().rss)
    seconds, together = time.perf_counter() - start, [future.result() for future in futures]
    print(
        f"{len(together)} clients at once: {seconds:.1f} s, {sum(t.updates for t in together)} updates, "
        f"{sum(t.sampled_tokens for t in together) / seconds:.0f} sampled tokens/s; "
        f"one at a time, {sum(t.sampled_tokens for t in alone) / sum(t.seconds for t in alone):.0f}"
    )
    print(f"Server MB: {level / 1e6:.0f} before, {peak / 1e6:.0f} at most, {memory_at_rest() / 1e6:.0f} after")


if __name__ == "__main__":
    main()
