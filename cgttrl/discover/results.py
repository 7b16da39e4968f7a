"""What a caller of `discover` gets back."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from cgttrl.budget import total
from cgttrl.loop import Step
from cgttrl.wording import counted, ending

Status = Literal["finished", "budget", "cancelled", "interrupted"]


@dataclass(frozen=True)
class Progress:
    step: int  # that is under way
    share: float  # of the whole run, from 0 to 1
    seconds_left: float | None  # None until it can be told
    figure: float | None  # of the best solution so far


@dataclass(frozen=True)
class Discovery:
    folder: Path
    status: Status
    figure: float | None  # the problem's own figure for the best solution; None if there is no valid one
    solution: Any = field(repr=False)
    code: str | None = field(repr=False)  # what the model wrote for it
    found_in: int | None  # the step; 0 if it is the starting state
    steps: Sequence[Step] = field(repr=False)  # with those from before a resume

    @property
    def figures(self) -> list[float | None]:
        """Of every candidate, in the order of sampling. None for a failure."""
        return [figure for step in self.steps for group in step.record for figure in group["figures"]]

    @property
    def failures(self) -> Counter[str]:
        """The commonest reasons of each group, with how often they came up."""
        reasons: Counter[str] = Counter()
        for step in self.steps:
            for group in step.record:
                reasons.update(group["errors"])
        return reasons

    @property
    def headline(self) -> str:
        if self.figure is None:
            return "No valid solution was found."
        if not self.found_in:
            return f"Nothing beat the starting state, which scores {self.figure:.10g}."
        return f"The best solution scores {self.figure:.10g}, and came in step {self.found_in}."

    @property
    def course(self) -> list[str]:
        """How the run went, with any advice."""
        outcome = self.outcome()
        sentences = [
            ending(outcome),
            f"Of {counted(outcome['candidates'], 'candidate')}, {outcome['valid']:,} passed.",
        ]
        if self.status == "budget" and not self.steps:
            sentences.append("Raise the budget, or lower groups, group_size or max_tokens.")
        if 2 * outcome["valid"] < outcome["candidates"]:
            sentences.append(f"The commonest failure: {self.failures.most_common(1)[0][0]}")
            if (cut_off := 1 - self.steps[-1].diagnostics["finished"]) > 0.25:
                sentences.append(f"({cut_off:.0%} of the last step's responses were cut off; raise max_tokens.)")
        return sentences

    def outcome(self) -> dict[str, Any]:
        figures = self.figures
        return {
            "status": self.status,
            "value": self.figure,
            "found_in": self.found_in,
            "steps": len(self.steps),
            "updates": sum(step.updates for step in self.steps),
            "candidates": len(figures),
            "valid": len(figures) - figures.count(None),
            "cost": asdict(total(step.cost for step in self.steps)),
        }
