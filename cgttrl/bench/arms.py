"""The ways to answer that a benchmark can compare."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cgttrl.errors import InputError


@dataclass(frozen=True)
class Arm:
    description: str
    examples: bool = False
    votes: bool = False
    training: Mapping[str, Any] | None = None  # settings for `adapt`; None is the base model
    curriculum: bool = False  # the settings are for `curriculum`


def _curriculum(description: str, **settings: Any) -> Arm:
    return Arm(description, training={"guard": False, **settings}, curriculum=True)


# Only the default has the guard, which would hide what the others do.
ARMS = {
    "base": Arm("the base model's greedy answer"),
    "examples": Arm("the base model's greedy answer, with retrieved examples", examples=True),
    "vote": Arm("the base model's vote, with retrieved examples", examples=True, votes=True),
    "bare-vote": Arm("the base model's vote, without examples", votes=True),
    "ttrl": Arm("TTRL", training={"recipe": "ttrl", "examples": 0, "guard": False}),
    "cg-ttrl": Arm("CG-TTRL", training={"recipe": "cg-ttrl", "guard": False}),
    "default": Arm("the default recipe, with its guard", training={}),
    "random-examples": Arm(
        "the default recipe, with examples drawn by lot", training={"control": "random-examples", "guard": False}
    ),
    "random-reward": Arm(
        "the default recipe, with winners drawn by lot", training={"control": "random-reward", "guard": False}
    ),
    "curriculum": _curriculum("a curriculum that SIFT picks"),
    "uniform-curriculum": _curriculum("a curriculum drawn by lot", selection="uniform"),
    "nearest-curriculum": _curriculum("a curriculum of the nearest tasks", selection="nearest"),
    "achievable-curriculum": _curriculum("a curriculum that follows what the model can solve", achievable=True),
    "curriculum-ttrl": _curriculum("a curriculum that SIFT picks, and then TTRL", ttrl_after=1),
}
RUN = "run"  # the arm of a run that the user has already made


def choose_arms(names: str | Sequence[str], has_corpus: bool = False) -> list[str]:
    """From a list, `a,b` or `all`. Gains are measured from the base model, so it is always among them."""
    chosen = [name.strip().lower() for name in (names.split(",") if isinstance(names, str) else names) if name.strip()]
    if unknown := [name for name in chosen if name not in (*ARMS, "all")]:
        raise InputError(f"There is no arm named {unknown[0]!r}. Choose from: all, {', '.join(ARMS)}.")
    possible = [name for name, arm in ARMS.items() if has_corpus or not arm.curriculum]
    if lacking := [name for name in chosen if name not in (*possible, "all")]:
        raise InputError(f"The {lacking[0]} arm needs a corpus. Name one with --corpus.")
    return [name for name in possible if name in ("base", *chosen) or "all" in chosen]
