"""Each method's smallest run that trains, and all that such a run stores."""

import json
import re
from functools import partial
from types import SimpleNamespace

import numpy as np

import cgttrl
from cgttrl.conformance.tiny import WORDS
from core.runs import POOL, QUESTIONS, SETTINGS

CORPUS = [{"question": f"{a} {b} lo", "answer": "4"} for a in WORDS[21:27] for b in WORDS[40:44]]
PROBLEM = SimpleNamespace(
    description="ko",
    form="text",
    score=lambda line: sum(map(int, re.findall(r"\b\d\b", line))),
    prompt=lambda state: f"ko {state.code}",
    parallel=1,
)
_VOTING = SETTINGS | {"max_tokens": 8, "rank": 2, "examples": 1, "learning_rate": 3e-3}


def load(folder):
    return cgttrl.load(folder, pool=POOL, runtime="torch", device="cpu")


def methods(model):
    """Each takes `out`. Five steps or more take the guard past its first check."""
    return {
        "default": partial(model.adapt, QUESTIONS[:4], epochs=3, **_VOTING),
        "cg-ttrl": partial(model.adapt, QUESTIONS[:4], epochs=2, recipe="cg-ttrl", guard=False, **_VOTING),
        "curriculum": partial(model.curriculum, QUESTIONS[:3], corpus=CORPUS, picks=10, **_VOTING | {"examples": 0}),
        "discover": partial(model.discover, PROBLEM, steps=4, groups=2, group_size=6, max_tokens=8, rank=2),
    }


def files_in(folder):
    return {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}


def stored(folder):
    """Every file by name, without what depends on the clock."""
    return {name: _content(path) for name, path in files_in(folder).items() if name != ".lock"}


def _content(path):
    def timeless(row):
        return {key: value for key, value in row.items() if "seconds" not in key}

    if path.suffix == ".npz":
        with np.load(path) as arrays:
            return {name: array.tobytes() for name, array in arrays.items()}
    if path.suffix in (".json", ".jsonl"):
        texts = [path.read_bytes()] if path.suffix == ".json" else path.read_bytes().splitlines()
        return [json.loads(text, object_hook=timeless) for text in texts]
    return path.read_bytes().rstrip().endswith(b"</html>") if path.suffix == ".html" else path.read_bytes()
