"""What callers get back: answers, progress and finished runs."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from cgttrl.budget import Cost
from cgttrl.data import Question
from cgttrl.guard import Verdict
from cgttrl.loop import Step
from cgttrl.prompts import Reply, count_votes

Stage = Literal["choosing", "adapting", "checking", "answering", "voting"]
Status = Literal["finished", "budget", "harmful", "futile", "cancelled", "interrupted"]


@dataclass(frozen=True)
class Answer:
    id: str
    question: str
    answer: str | None  # None when no response held one
    agreement: float  # the share of responses that gave this answer
    response: str  # the first response that gave it

    @classmethod
    def elect(cls, question: Question, replies: Sequence[Reply], due: int) -> "Answer":
        """Let the replies vote. Agreement is a share of the `due` replies, so that a lone one is weak evidence."""
        winners = [reply for reply, won in zip(replies, count_votes(replies).winners, strict=True) if won]
        best = [*winners, *replies, Reply("", None)][0]
        return cls(question.id, question.text, best.answer, len(winners) / due, best.response)


@dataclass(frozen=True)
class Progress:
    stage: Stage
    share: float  # of this stage, from 0 to 1
    seconds_left: float | None  # of this stage; None until it can be told
    agreement: float | None  # the last step's mean


@dataclass(frozen=True)
class Run:
    folder: Path
    status: Status
    answers: Sequence[Answer]  # in the order of the questions
    steps: Sequence[Step]  # with those from before a resume
    continued: bool  # whether it started from an earlier run's adapter
    kept_step: int  # whose adapter the run stands behind: 0 is the one that it started from, and -1 none
    verdict: Verdict | None  # None if there was no guard, or no check
    cost: Cost  # of the steps, the checks and the answers
    summary: str = ""  # what was kept and why, in words

    def outcome(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "steps": len(self.steps),
            "updates": sum(step.updates for step in self.steps),
            "seconds": sum(step.seconds for step in self.steps),
            "questions": len(self.answers),
            "answered": sum(answer.answer is not None for answer in self.answers),
            "cost": asdict(self.cost),
            "kept_step": self.kept_step,
            "verdict": self.summary,
            "guard": self.verdict and self.verdict.outcome(),
        }
