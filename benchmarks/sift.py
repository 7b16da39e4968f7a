"""Time SIFT, alone at the paper's size or beside activeft at a size that it can finish.

python benchmarks/sift.py
python benchmarks/sift.py --items 5000 --picks 40 --activeft    # after `pip install --no-deps activeft faiss-cpu`
"""

import argparse
import resource
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from cgttrl.curriculum.sift import sift

REGULARISER = 0.1


def gaussian(count: int, width: int, random: np.random.Generator) -> np.ndarray:
    return random.standard_normal((count, width), np.float32)


def clustered(count: int, width: int, random: np.random.Generator) -> np.ndarray:
    """As a language model's states: a large common part, topics of unequal sizes, and a falling spectrum."""
    fixed = np.random.default_rng(0)
    common, topics = gaussian(1, width, fixed), gaussian(200, width, fixed)
    spectrum = np.arange(1, width + 1, dtype=np.float32) ** -0.5
    chosen = np.minimum(random.zipf(1.3, count), len(topics)) - 1
    return (2 * common + topics[chosen] + 0.7 * gaussian(count, width, random)) * spectrum


def unit_vectors(draw: Callable[..., np.ndarray], count: int, width: int, seed: int) -> np.ndarray:
    vectors, random = np.empty((count, width), np.float32), np.random.default_rng(seed)
    for start in range(0, count, 4096):
        part = draw(min(4096, count - start), width, random)
        vectors[start : start + 4096] = part / np.linalg.norm(part, axis=1, keepdims=True)
    return vectors


def ours(vectors: np.ndarray, targets: np.ndarray, count: int) -> list[int]:
    return list(sift(vectors, targets, count, REGULARISER))


def activeft(vectors: np.ndarray, targets: np.ndarray, count: int, *, lazy: bool) -> list[int]:
    """On all items at once. By default it picks within shuffled chunks, which is another algorithm."""
    import torch
    from activeft.acquisition_functions.lazy_vtl import LazyVTL
    from activeft.acquisition_functions.vtl import VTL

    method = (LazyVTL if lazy else VTL)(target=torch.from_numpy(targets), noise_std=REGULARISER**0.5)
    return method.select_from_minibatch(count, None, torch.from_numpy(vectors), torch.device("cpu"))[0].tolist()


def variance_left(picked: np.ndarray, targets: np.ndarray) -> float:
    picked, targets = picked.astype(float), targets.astype(float)
    links = picked @ targets.T
    explained = links * np.linalg.solve(picked @ picked.T + REGULARISER * np.eye(len(picked)), links)
    return float((targets**2).sum() - explained.sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"items": 265_000, "width": 1024, "targets": 30, "picks": 1000}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--activeft", action="store_true", help="also run its exact method")
    parser.add_argument("--activeft-fast", action="store_true", help="also run its lazy, inexact method")
    options = parser.parse_args()
    methods = {"cgttrl": ours}
    for name, lazy in ("activeft", False), ("activeft_fast", True):
        if getattr(options, name):
            methods[name] = partial(activeft, lazy=lazy)
    for draw in gaussian, clustered:
        vectors = unit_vectors(draw, options.items, options.width, seed=1)
        targets = unit_vectors(draw, options.targets, options.width, seed=2)
        reference = None
        for name, method in methods.items():
            method(vectors[:50], targets, 2)  # imports are not timed
            started, cpu_started = time.perf_counter(), time.process_time()
            picks = method(vectors, targets, options.picks)
            seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_started
            reference = reference or picks
            same = sum(ours == theirs for ours, theirs in zip(reference, picks, strict=True))
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
            print(
                f"{draw.__name__:<9} {name:<13} {seconds:6.2f} s, {cpu_seconds:6.2f} CPU s, "
                f"peak so far {peak / 1e9:.2f} GB, variance left {variance_left(vectors[picks], targets):.5f}, "
                f"{same} picks as cgttrl's",
                flush=True,
            )
        del vectors


if __name__ == "__main__":
    main()
