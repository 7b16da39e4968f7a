"""A run as one self-contained page."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from cgttrl.answers import camps
from cgttrl.data import Example
from cgttrl.guard import Check, Probe, Verdict
from cgttrl.loop import Step
from cgttrl.prompts import Reply
from cgttrl.report.charts import Axis, Curves, Line
from cgttrl.report.page import render
from cgttrl.results import Answer, Run
from cgttrl.run_folder import Identity
from cgttrl.voting import Voting
from cgttrl.wording import course, headline, name_of, reasons

# The page is written however a run ends, Ctrl-C included, so its cost must not grow with the run's.
_MOST_DETAILED = 200  # questions
_MOST_LISTED = 10_000  # questions
_MOST_TALLIED = 10_000  # replies, shared among the detailed questions
_MOST_STEPS = 1_000  # rows of the table
_MOST_POINTS = 100  # of a curve

_VOTE_FIGURES = {"Agreement": "agreement", "Held an answer": "answered"}
_CHANGES = {(False, True): "became right", (True, False): "became wrong"}
_CHANGES |= {(True, True): "stayed right", (False, False): "stayed wrong"}


@dataclass(frozen=True)
class Camp:
    """Equivalent answers in a vote."""

    ballot: str | None  # None for the replies without an answer
    votes: int
    won: bool


@dataclass(frozen=True)
class Detail:
    answer: Answer
    tally: Sequence[Camp]  # the largest first
    replies: int  # of which the tally may count only the first
    examples: Sequence[Example]


@dataclass(frozen=True)
class Comparison:
    """One question of the probe, as the compared checks answered it."""

    question: str
    gold: str | None
    replies: Sequence[tuple[Reply, bool | None]]  # each with whether it is right, if that is known

    @property
    def change(self) -> str | None:
        marks: tuple = tuple(right for _, right in self.replies)
        return _CHANGES.get(marks)


def render_run(
    run: Run,
    identity: Identity,
    method: Voting,
    probe: Probe | None,
    replies: Sequence[Sequence[Reply]],
    template: str = "run.html",
    **more: object,
) -> str:
    detailed = run.answers[:_MOST_DETAILED]
    most = _MOST_TALLIED // max(len(detailed), 1)
    details = [
        Detail(answer, _tally(answer, replies[index][:most]), len(replies[index]), method.examples_shown(index))
        for index, answer in enumerate(detailed)
    ]
    checks = _compared(run.verdict) if run.verdict else []
    comparisons = _comparisons(probe, checks) if probe and checks else []
    voted = [step for step in run.steps if "agreement" in step.diagnostics]
    return render(
        template,
        run=run,
        identity=identity,
        headline=headline(run),
        reasons=reasons(run),
        course=course(run),
        name_of=name_of,
        probe_curve=run.verdict and _probe_curve(run.verdict, run.continued),
        vote_curves=step_curves(voted, "Samples, %", _VOTE_FIGURES, top=100),
        span=_span(voted),
        checks=checks,
        comparisons=comparisons,
        changes=Counter(comparison.change for comparison in comparisons if comparison.change),
        details=details,
        listed=run.answers[_MOST_DETAILED:_MOST_LISTED],
        steps=run.steps[-_MOST_STEPS:],
        **more,
    )


def _tally(answer: Answer, replies: Sequence[Reply]) -> list[Camp]:
    ballots = [reply.ballot for reply in replies]
    winner = Reply(answer.response, answer.answer)
    return [
        Camp(None, votes, False) if first is None else Camp(ballots[first], votes, replies[first] == winner)
        for first, votes in Counter(camps(ballots)).most_common()
    ]


def _compared(verdict: Verdict) -> list[Check]:
    """The base model's check and the kept one; or, if that is the same, the one that the guard turned down."""
    base, *later = verdict.checks
    return [base, *later[-1:]] if verdict.kept.step == base.step else [base, verdict.kept]


def _comparisons(probe: Probe, checks: Sequence[Check]) -> list[Comparison]:
    """Those that changed come first, since only they are evidence."""
    comparisons = []
    for index, question in enumerate(probe.questions[: len(checks[0].replies)]):
        labelled = index < len(probe.examples)
        replies = [(check.replies[index], check.right[index] if labelled else None) for check in checks]
        comparisons.append(Comparison(question.text, probe.examples[index].answer if labelled else None, replies))
    order = [*_CHANGES.values(), None]
    return sorted(comparisons, key=lambda comparison: order.index(comparison.change))


def _probe_curve(verdict: Verdict, continued: bool) -> Curves | None:
    base, *later = verdict.checks
    if not later:
        return None

    def point(check: Check) -> tuple[int, float]:
        return max(check.step, 0), 100 * fmean(check.right or check.answered)

    return Curves(
        x=Axis.covering("Step", 0, later[-1].step),
        y=Axis.covering("Right, %" if base.right else "Answered, %", 0, 100),
        # A fresh adapter changes nothing, so its line starts at the base model.
        lines=[Line("Adapter", [point(check) for check in (later if continued else verdict.checks)])],
        level=("Base model", point(base)[1]),
        mark=("Kept", point(verdict.kept)),
    )


def step_curves(steps: Sequence[Step], label: str, figures: Mapping[str, str], top: float = 0) -> Curves | None:
    """Diagnostics by name, times 100. In a long run, each point is the mean of several steps."""
    if not steps:
        return None
    parts = [steps[first : first + _span(steps)] for first in range(0, len(steps), _span(steps))]
    lines = [
        Line(name, [(part[-1].step, 100 * fmean(step.diagnostics[figure] for step in part)) for part in parts])
        for name, figure in figures.items()
    ]
    heights = [0, top, *(height for line in lines for _, height in line.points)]
    return Curves(Axis.covering("Step", 0, steps[-1].step), Axis.covering(label, min(heights), max(heights)), lines)


def _span(steps: Sequence[Step]) -> int:
    return math.ceil(len(steps) / _MOST_POINTS)
