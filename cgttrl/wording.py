"""A run in words, for the terminal and the page alike."""

from collections.abc import Mapping
from typing import Any

from cgttrl.guard import BASE, Check, Verdict
from cgttrl.results import Run

_ENDINGS = {
    "finished": "Finished",
    "budget": "The budget ran out",
    "harmful": "The guard stopped training",
    "futile": "The samples had stopped teaching anything, so training ended",
    "cancelled": "Cancelled",
    "interrupted": "Interrupted",
}


def headline(run: Run) -> str:
    """What the user now has."""
    if run.kept_step == BASE or not (run.continued or any(step.updates for step in run.steps[: run.kept_step])):
        return "Kept the base model."
    if run.kept_step == 0:
        return "Kept the earlier run's adapter."
    return "Kept the adapter." if run.kept_step == len(run.steps) else f"Kept the adapter of step {run.kept_step}."


def reasons(run: Run) -> list[str]:
    """Why that was kept, and how sure the guard is."""
    sentences = []
    if not any(step.updates for step in run.steps):
        cause = "No sample was fit to learn from" if run.steps else "No step was completed"
        sentences.append(f"{cause}, so the model is unchanged.")
    elif run.kept_step != len(run.steps) and not (run.verdict and run.verdict.harm):
        sentences.append("The latest adapter has not been checked yet; resume the run to have it checked.")
    elif not run.verdict:
        sentences.append("The guard was off, so nothing has compared it with the base model.")
    if run.verdict:
        sentences += _evidence(run.verdict)
    return sentences


def _evidence(verdict: Verdict) -> list[str]:
    base, kept, latest = verdict.checks[0], verdict.kept, verdict.checks[-1]
    probe = f"{counted(len(base.right), 'held-out example')} near your questions"
    sentences = []
    if verdict.harm == "worse":
        sentences.append(
            f"Of {probe}, {name_of(latest)} got {sum(latest.right)} right and {name_of(kept)} {sum(kept.right)}, "
            "a loss that is unlikely to be chance."
        )
    elif verdict.harm == "unanswered" and not any(base.answered):
        sentences.append(f"Neither {name_of(latest)} nor the base model answered any of the trial questions.")
    elif verdict.harm == "unanswered":
        sentences.append(
            f"Training broke down: {name_of(latest)} answered {sum(latest.answered)} of {len(latest.replies)} "
            f"trial questions, and the base model {sum(base.answered)}."
        )
    elif verdict.harm == "repeating":
        sentences.append(f"Training broke down: {name_of(latest)} gave one answer to most of the trial questions.")
    if kept is base:
        return sentences
    if (gain := verdict.gain) is None:
        return [*sentences, "There are too few examples to spare any, so the guard could only look for a breakdown."]
    scores = f"On {probe}, it got {sum(kept.right)} right and the base model {sum(base.right)}"
    unclear = "perhaps a loss, but too few to be sure" if gain.high < 0 else "no clear difference on so few"
    reading = "a clear gain" if gain.low > 0 else unclear
    return [*sentences, f"{scores}: {reading} (95% interval {100 * gain.low:+.0f} to {100 * gain.high:+.0f} points)."]


def name_of(check: Check) -> str:
    return {BASE: "the base model", 0: "the earlier run's adapter"}.get(check.step, f"step {check.step}'s adapter")


def course(run: Run) -> list[str]:
    """How the run went, with any advice."""
    outcome = run.outcome()
    sentences = [
        ending(outcome),
        f"Answered {outcome['answered']} of {counted(outcome['questions'], 'question')}.",
    ]
    if run.status == "budget" and not run.steps:
        sentences.append("Raise the budget, or lower step_size (--step-size).")
    if run.steps and (cut_off := 1 - run.steps[0].diagnostics["finished"]) > 0.25:  # later, training may be the cause
        sentences.append(f"{cut_off:.0%} of the first step's responses were cut off; raise max_tokens (--max-tokens).")
    return sentences


def ending(outcome: Mapping[str, Any]) -> str:
    """How a run of any method ended."""
    return (
        f"{_ENDINGS[outcome['status']]} after {counted(outcome['steps'], 'step')} and "
        f"{counted(outcome['updates'], 'update')}, in {outcome['cost']['seconds']:.0f} s."
    )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
