"""What work costs, in seconds and in tokens, and how a user limits it."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cgttrl.errors import InputError

if TYPE_CHECKING:
    from cgttrl.runtime import Completion, Prompt

# Beside a sampled token. These are the ratios of their times on a processor.
_READ_TOKEN = 2 / 3
_TRAINED_TOKEN = 2


@dataclass(frozen=True)
class Cost:
    """What was spent, or, as a budget, what may be. Tokens are the same on every machine."""

    seconds: float = 0.0
    tokens: float = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.seconds + other.seconds, self.tokens + other.tokens)

    def __mul__(self, factor: float) -> "Cost":
        return Cost(self.seconds * factor, self.tokens * factor)

    def share_of(self, budget: "Cost") -> float:
        return max(self.seconds / budget.seconds, self.tokens / budget.tokens)


UNLIMITED = Cost(math.inf, math.inf)


def total(costs: Iterable[Cost]) -> Cost:
    return sum(costs, Cost())


def weighted_tokens(prompts: Sequence["Prompt"], groups: Sequence[Sequence["Completion"]], trained: int = 0) -> int:
    """`trained` counts every token of the training passes, with those of their prompts."""
    read = sum(len(prompt.tokens) for prompt in prompts)
    sampled = sum(len(completion.tokens) for group in groups for completion in group)
    return round(_READ_TOKEN * read + sampled + _TRAINED_TOKEN * trained)


def read_budget(budget: str | float | Cost | None) -> Cost:
    """Read `90s`, `10m`, `1h30m`, a number of seconds, or `500k tokens`. None is no limit."""
    if budget is None or isinstance(budget, Cost):
        return budget or UNLIMITED
    text, number, limit = str(budget).strip().lower(), r"(\d+(?:\.\d+)?)\s*", Cost()
    if parts := re.fullmatch(rf"{number}([km]?)\s*tokens", text):
        limit = Cost(math.inf, float(parts[1]) * {"": 1, "k": 1e3, "m": 1e6}[parts[2]])
    elif parts := re.fullmatch(rf"(?:{number}h\s*)?(?:{number}m(?:in)?\s*)?(?:{number}s?)?", text):
        seconds = sum(float(part or 0) * unit for part, unit in zip(parts.groups(), (3600, 60, 1), strict=True))
        limit = Cost(seconds, math.inf)
    if not (limit.seconds and limit.tokens):
        raise InputError(f"budget is {budget!r}; it must be above zero, such as 90s, 10m, 1h30m or '500k tokens'.")
    return limit
