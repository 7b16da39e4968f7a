"""A verifiable task, in the schema of the paper's corpus."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["math", "code", "verifier", "gym"]


@dataclass(frozen=True, kw_only=True)
class Task:
    kind: Kind  # says who checks a response: the answer's comparison, its tests, a judge model, or reasoning-gym
    dataset: str
    description: str  # what is embedded: the problem, without the examples and formats of a code task
    problem: str  # what the model is asked
    answer: str = ""
    tests: str = ""  # JSON. For code, its tests; for gym, the entry that reasoning-gym scores a response against
    achievement_prior: float | None = None  # how often a model is expected to solve it, from 0 to 1
