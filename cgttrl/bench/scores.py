"""A benchmark's results: a table for each model, set and split, with a score for each arm."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from cgttrl.bench.metrics import latent_improvement
from cgttrl.bench.sets import Split
from cgttrl.budget import Cost
from cgttrl.paired import Difference


@dataclass(frozen=True)
class AtK:
    k: int
    average: float  # avg@k
    any_right: float  # pass@k
    majority: float  # maj@k


@dataclass(frozen=True, kw_only=True)
class Score:
    right: Sequence[bool]  # the arm's answer: what it delivers on own questions, else one greedy response or one vote
    greedy: Sequence[bool] | None  # None for an arm that only votes
    agreements: Sequence[float] | None  # of the answers, where there was a vote
    at_k: AtK | None
    well_formed: float  # the share of responses that finished and held an answer
    cost: Cost  # of the answers; on own questions, that is all of the adapting
    peak_bytes: int  # of the process; 0 if it was not measured
    note: str = ""  # what a run kept, and why

    @property
    def accuracy(self) -> float:
        return fmean(self.right)


@dataclass(frozen=True)
class Table:
    model: str
    set: str
    split: Split
    scores: Mapping[str, Score]  # by arm, from "base"

    @property
    def questions(self) -> int:
        return len(self.scores["base"].right)

    def gain(self, arm: str, over: str = "base") -> Difference | None:
        if arm == over or over not in self.scores:
            return None
        return Difference.between(self.scores[arm].right, self.scores[over].right)

    def latent_improvement(self, arm: str) -> float | None:
        base, greedy = self.scores["base"], self.scores[arm].greedy
        return latent_improvement(fmean(greedy), base.accuracy, base.well_formed) if greedy and arm != "base" else None

    def as_json(self) -> dict[str, Any]:
        def row(arm: str, score: Score) -> dict[str, Any]:
            gains = {f"gain_over_{other}": self.gain(arm, other) for other in ("base", "vote")}
            return {
                "accuracy": score.accuracy,
                **{name: gain and asdict(gain) for name, gain in gains.items()},
                "latent_improvement": self.latent_improvement(arm),
                **asdict(score),
            }

        arms = {arm: row(arm, score) for arm, score in self.scores.items()}
        return {"model": self.model, "set": self.set, "split": self.split, "questions": self.questions, "arms": arms}


@dataclass(frozen=True)
class Results:
    folder: Path
    tables: Sequence[Table]
    conditions: Mapping[str, str]  # what every arm shared, such as the pool and the budget

    def as_json(self) -> dict[str, Any]:
        return {"folder": str(self.folder), "conditions": self.conditions, "tables": [t.as_json() for t in self.tables]}
