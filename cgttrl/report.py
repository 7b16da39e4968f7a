"""A run in words, and as one self-contained page."""

from collections.abc import Mapping
from importlib.resources import files
from typing import Any

import jinja2

from cgttrl.results import Run

_ENDINGS = {
    "finished": "Finished",
    "budget": "The budget ran out",
    "cancelled": "Cancelled",
    "interrupted": "Interrupted",
}


def summarise(run: Run) -> list[str]:
    """A few sentences on how the run went."""
    outcome = run.outcome()
    sentences = [
        f"{_ENDINGS[run.status]} after {_counted(outcome['steps'], 'step')} and "
        f"{_counted(outcome['updates'], 'update')}, in {outcome['seconds']:.0f} s.",
        f"Answered {outcome['answered']} of {_counted(outcome['questions'], 'question')}.",
    ]
    if not outcome["updates"]:
        cause = "Every vote was unanimous, tied or empty" if run.steps else "No step was completed"
        sentences.append(f"{cause}, so the model is unchanged.")
    if run.status == "budget" and not run.steps:
        sentences.append("Raise the budget, or lower step_size (--step-size).")
    if run.steps and (cut_off := 1 - run.steps[-1].diagnostics["finished"]) > 0.25:
        sentences.append(f"{cut_off:.0%} of the last step's responses were cut off; raise max_tokens (--max-tokens).")
    return sentences


def render_report(run: Run, identity: Mapping[str, Any]) -> str:
    template = jinja2.Template(files("cgttrl").joinpath("report.html").read_text(encoding="utf-8"), autoescape=True)
    return template.render(run=run, summary=summarise(run), **identity)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
