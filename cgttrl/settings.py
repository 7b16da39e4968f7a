"""What shapes an adaptation, and the named recipes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

from cgttrl.errors import InputError

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
DEFAULT_POOL = "starter"
MOST_EPOCHS = 10_000

_PAPER = {"distil": False, "examples": 3, "train": 8, "learning_rate": 1e-4, "kl_weight": 0.001, "train_on_ties": True}
RECIPES: dict[str, dict[str, Any]] = {"default": {}, "cg-ttrl": _PAPER, "ttrl": _PAPER | {"examples": 0}}
CONTROLS = ("random-examples", "random-reward")

_WHOLE_NUMBERS = {
    "examples": (0, 64),
    "votes": (2, 1024),
    "train": (1, 1024),
    "max_tokens": (1, 2**20),
    "step_size": (1, 1024),
    "rank": (0, 256),
    "seed": (0, 2**63),
}
_NUMBERS = {"temperature": (0.01, 5.0), "learning_rate": (0.0, 1.0), "kl_weight": (0.0, 10.0)}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Everything that a run's result depends on, besides its model, pool and questions."""

    recipes: ClassVar[Mapping[str, Mapping[str, Any]]] = RECIPES

    max_tokens: int  # its default depends on the model
    recipe: str = "default"
    distil: bool = True  # False: the papers' GRPO, on the prompt that was sampled
    examples: int = 2
    votes: int = 16
    train: int = 2  # samples of each question
    temperature: float = 0.7
    learning_rate: float = 1.5e-4
    rank: int = 8  # 0 trains all the weights
    step_size: int = 8  # questions sampled together, from one version of the adapter
    kl_weight: float = 0.0
    train_on_ties: bool = False  # a tie's winner is only the answer that was sampled first
    guard: bool = True
    control: str | None = None  # spoils one part of the method, to show what it is worth
    seed: int = 0

    def __post_init__(self) -> None:
        for name, (low, high) in _WHOLE_NUMBERS.items():
            check_whole_number(name, getattr(self, name), low, high)
        for name, (least, most) in _NUMBERS.items():
            check_number(name, getattr(self, name), least, most)
        if self.train > self.votes:
            raise InputError(f"train is {self.train}, but there are only {self.votes} votes to train on.")
        if self.train < 2 and not self.distil:
            raise InputError("train is 1, but GRPO compares samples, and so needs 2 or more.")
        if self.control not in (None, *CONTROLS):
            raise InputError(f"There is no control named {self.control!r}. Choose from: {', '.join(CONTROLS)}.")

    @property
    def wants_code(self) -> bool:
        """Whether a response's answer is a program."""
        return False

    def usual_epochs(self, questions: int) -> int:
        """Few questions are worth voting on again and again; many teach as much in one pass."""
        return min(5, math.ceil(500 / questions)) if self.distil else 1

    @classmethod
    def choose(cls, default_max_tokens: int, **chosen: Any) -> Self:
        """A recipe's settings, overridden by those of `chosen` that are not None."""
        names = [field.name for field in fields(cls)]
        if unknown := sorted(chosen.keys() - names):
            raise InputError(f"There is no setting named {unknown[0]!r}. Choose from: {', '.join(names)}.")
        chosen = {name: value for name, value in chosen.items() if value is not None}
        recipe = chosen.get("recipe", cls.recipe)
        if recipe not in cls.recipes:
            raise InputError(f"There is no recipe named {recipe!r}. Choose from: {', '.join(cls.recipes)}.")
        if isinstance(chosen.get("votes"), int):
            chosen.setdefault("train", min(cls.recipes[recipe].get("train", cls.train), chosen["votes"]))
        return cls(**{"max_tokens": default_max_tokens, **cls.recipes[recipe], **chosen})


def check_number(name: str, value: object, least: float, most: float) -> None:
    if not (isinstance(value, int | float) and least <= value <= most):
        raise InputError(f"{name} is {value!r}; it must be a number from {least} to {most}.")


def check_whole_number(name: str, value: object, low: int, high: int) -> None:
    if not (isinstance(value, int) and low <= value <= high):
        raise InputError(f"{name} is {value!r}; it must be a whole number from {low} to {high}.")
