"""The work that every arm of the speed benchmark does, and how an arm reports it."""

import json
import resource
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

EXAMPLES = 3
SAMPLES = 16
MAX_TOKENS = 192
TEMPERATURE = 0.7
RANK = 8


@dataclass(frozen=True)
class Work:
    model: str
    conversations: list[list[dict[str, str]]]  # one for each question, with its retrieved examples
    options: dict[str, Any]
    max_tokens: int = MAX_TOKENS
    fixed_length: bool = False  # no token ends a response
    step_size: int | None = None  # questions sampled together, in place of the trainer's own number
    untimed_steps: int = 0  # at the start, while a GPU warms up


@dataclass
class Measurement:
    seconds: float
    questions: int
    tokens: int  # sampled, and then trained
    description: str
    sampling_seconds: float = 0.0  # a part of `seconds`, where an arm can tell
    peak_bytes: int = 0


def alternating_rewards(count: int) -> list[float]:
    """Give every sample an advantage, so that no arm can skip one, whatever the vote would have been."""
    return [float(index % 2) for index in range(count)]


def serve(measure: Callable[[Work], Measurement]) -> None:
    """Do the work in the file named first on the command line, and write the measurement to the second."""
    measurement = measure(Work(**json.loads(Path(sys.argv[1]).read_text())))
    measurement.peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        measurement.peak_bytes = torch.cuda.max_memory_reserved()
    Path(sys.argv[2]).write_text(json.dumps(asdict(measurement)))
