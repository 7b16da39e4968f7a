"""Inputs on which a tiny model trains, and what to compare of a run."""

import json

from cgttrl.conformance.tiny import WORDS

POOL = [
    {"question": f"{a} {b} ko", "solution": f"{b} la", "answer": "4"}
    for a, b in zip(WORDS[21:30], WORDS[30:], strict=False)
]
QUESTIONS = [f"{word} {number} ku" for number, word in enumerate(WORDS[21:27], 1)]
# With 8 votes, two samples that agree by chance are enough to learn from.
SETTINGS = {"votes": 8, "max_tokens": 16, "step_size": 2, "temperature": 1.0, "learning_rate": 1e-3}


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def result(run):
    """All of a run that does not depend on the clock."""
    metrics = [{k: v for k, v in row.items() if "seconds" not in k} for row in rows(run.folder / "metrics.jsonl")]
    files = [(run.folder / name).read_bytes() for name in ("answers.jsonl", "adapter/adapter_model.safetensors")]
    return metrics, files
