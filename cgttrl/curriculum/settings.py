"""What shapes a curriculum, and the paper's preset."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, get_args

from cgttrl.curriculum.embedding import DEFAULT_EMBEDDING
from cgttrl.errors import InputError
from cgttrl.settings import Settings, check_number, check_whole_number

How = Literal["sift", "nearest", "uniform"]

_PAPER = {
    "picks": 1000,
    "embedding": "model",
    "judge": "TIGER-Lab/general-verifier",
    "votes": 16,
    "train": 16,
    "max_tokens": 8192,
    "temperature": 1.0,
    "rank": 0,
    "learning_rate": 1e-6,
    "guard": False,
}


@dataclass(frozen=True, kw_only=True)
class CurriculumSettings(Settings):
    """`votes` is the size of a task's group, and `step_size` the tasks in a step."""

    recipes: ClassVar[Mapping[str, Mapping[str, Any]]] = {"default": {}, "ttc-rl": _PAPER}

    distil: bool = False
    examples: int = 0
    votes: int = 8
    train: int = 4
    picks: int = 200
    selection: How = "sift"
    embedding: str = DEFAULT_EMBEDDING
    regulariser: float = 0.1  # SIFT's lambda: larger favours relevance, and smaller variety
    clip_high: float = 0.28
    achievable: bool = False  # A-TTC
    each_target: bool = False  # a curriculum and an adapter for each
    ttrl_after: int | None = None  # epochs of the curriculum, after which the targets' own votes teach
    judge: str | None = None  # a model
    code: bool | None = None  # whether the targets ask for programs. None: if most tasks near them do

    def __post_init__(self) -> None:
        super().__post_init__()
        check_whole_number("picks", self.picks, 1, 100_000)
        check_number("regulariser", self.regulariser, 1e-4, 1e4)
        check_number("clip_high", self.clip_high, 0.0, 10.0)
        if self.selection not in (names := get_args(How)):
            raise InputError(f"There is no selection named {self.selection!r}. Choose from: {', '.join(names)}.")
        if self.distil or self.control:
            raise InputError("distil and control are settings of adapt, and not of a curriculum.")
        if self.ttrl_after is not None:
            check_whole_number("ttrl_after", self.ttrl_after, 1, 1000)
            if self.code:
                raise InputError("The targets ask for programs, which cannot be voted on. Leave out ttrl_after.")

    @property
    def wants_code(self) -> bool:
        return bool(self.code)

    def usual_epochs(self, questions: int) -> int:
        if self.ttrl_after:
            return self.ttrl_after + 1
        return 2 if self.recipe == "ttc-rl" and not self.achievable else 1


def stored_settings(values: Mapping[str, Any]) -> Settings:
    """Of a run or an export, whichever command made it."""
    return (CurriculumSettings if "picks" in values else Settings)(**values)
