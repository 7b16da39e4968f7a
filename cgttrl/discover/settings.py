"""What shapes a search, and the named recipes."""

from dataclasses import dataclass
from typing import Any

from cgttrl.errors import InputError
from cgttrl.settings import check_whole_number

STEPS = 50

_PAPER = {"groups": 8, "group_size": 64, "max_tokens": 32_768, "rank": 32, "learning_rate": 4e-5}
RECIPES: dict[str, dict[str, Any]] = {"default": {}, "paper": _PAPER}
# In the default recipe, for built-in environments whose candidates are much shorter than a program.
SUITED = {"hidden_words": {"groups": 1, "group_size": 16, "max_tokens": 12, "learning_rate": 5e-4}}

TRAINING = ("entropic", "expected", "none")
REUSE = ("puct", "greedy", "none")

_WHOLE_NUMBERS = {
    "groups": (1, 256),
    "group_size": (4, 1024),  # with fewer, the entropic advantage has no bound
    "groups_at_once": (1, 256),
    "max_tokens": (1, 2**20),
    "window": (64, 2**24),
    "thinking_tokens": (1, 2**24),
    "rank": (1, 256),
    "seed": (0, 2**63),
}
_NUMBERS = {
    "temperature": (0.01, 5.0),
    "learning_rate": (0.0, 1.0),
    "kl_weight": (0.0, 10.0),
    "epsilon": (0.0, 1.0),
    "beta": (1e-9, 2**20),
}


@dataclass(frozen=True, kw_only=True)
class SearchSettings:
    """Everything that a search's result depends on, besides its model and environment."""

    max_tokens: int  # of a response; its default depends on the model
    recipe: str = "default"
    training: str = "entropic"
    beta: float | None = None  # None: adaptive
    reuse: str = "puct"
    epsilon: float = 0.125  # for greedy reuse
    groups: int = 4  # in a step, each from one state
    group_size: int = 8
    groups_at_once: int = 2  # sampled together, and then scored while the next ones are sampled
    window: int = 32_768  # prompt and response; it shrinks to fit the model, and `thinking_tokens` with it
    thinking_tokens: int = 26_000  # prompt and thinking
    temperature: float = 1.0
    learning_rate: float = 1e-4
    kl_weight: float = 0.1
    rank: int = 8
    seed: int = 0

    def __post_init__(self) -> None:
        for name, (low, high) in _WHOLE_NUMBERS.items():
            check_whole_number(name, getattr(self, name), low, high)
        for name, (least, most) in _NUMBERS.items():
            value = getattr(self, name)
            if not (isinstance(value, int | float) and least <= value <= most) and (name, value) != ("beta", None):
                raise InputError(f"{name} is {value!r}; it must be a number from {least} to {most}.")
        for name, choices in {"training": TRAINING, "reuse": REUSE}.items():
            if getattr(self, name) not in choices:
                raise InputError(f"{name} is {getattr(self, name)!r}. Choose from: {', '.join(choices)}.")
        if self.beta is not None and self.training != "entropic":
            raise InputError(f"beta is for entropic training, but training is {self.training!r}. Leave it out.")
        if self.thinking_tokens >= self.window:
            raise InputError(f"thinking_tokens is {self.thinking_tokens}; it must be below window, {self.window}.")

    @classmethod
    def choose(cls, environment: str, defaults: dict[str, Any], chosen: dict[str, Any]) -> "SearchSettings":
        """What suits the model, overridden by the recipe, and that by what was chosen."""
        recipe = chosen.get("recipe", cls.recipe)
        if recipe not in RECIPES:
            raise InputError(f"There is no recipe named {recipe!r}. Choose from: {', '.join(RECIPES)}.")
        return cls(**defaults | (RECIPES[recipe] or SUITED.get(environment, {})) | chosen)
