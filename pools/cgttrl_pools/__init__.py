"""The built-in worked examples and questions, generated in memory from model-written templates."""

from cgttrl_pools import (
    adding,
    ages,
    algebra,
    averages,
    booleans,
    dates,
    demo_questions,
    geometry,
    grouping,
    liars,
    money,
    multiple_choice,
    percentages,
    rates,
    ratios,
    reasoning,
    units,
    walks,
)
from cgttrl_pools.templates import Template

__all__ = ["demo", "logic", "starter"]

EXAMPLES_PER_TEMPLATE = 20  # a multiple of 4, so that every option letter is right equally often
TOPICS = {
    "adding": adding.TEMPLATES,
    "grouping": grouping.TEMPLATES,
    "money": money.TEMPLATES,
    "ages": ages.TEMPLATES,
    "percentages": percentages.TEMPLATES,
    "ratios": ratios.TEMPLATES,
    "units": units.TEMPLATES,
    "rates": rates.TEMPLATES,
    "averages": averages.TEMPLATES,
    "geometry": geometry.TEMPLATES,
    "algebra": algebra.TEMPLATES,
    "dates": dates.TEMPLATES,
    "multiple choice": multiple_choice.TEMPLATES,
    "reasoning": reasoning.TEMPLATES,
}
EXAMPLES_PER_PUZZLE_WORDING = 100  # even, so that both answers are right equally often
PUZZLES = {"liars": liars.TEMPLATES, "walks": walks.TEMPLATES, "booleans": booleans.TEMPLATES}


def starter() -> list[dict[str, str]]:
    """The starter pool: rows of `id`, `question`, `solution`, `answer` and `topic`, the same on every call."""
    return _worked_rows(TOPICS, EXAMPLES_PER_TEMPLATE)


def logic() -> list[dict[str, str]]:
    """A pool of puzzles with two possible answers, in rows like those of `starter`."""
    return _worked_rows(PUZZLES, EXAMPLES_PER_PUZZLE_WORDING)


def _worked_rows(topics: dict[str, list[Template]], count: int) -> list[dict[str, str]]:
    return [
        {
            "id": f"{template.name}-{number}",
            "question": example.question,
            "solution": "\n".join(example.lines),
            "answer": example.answer,
            "topic": topic,
        }
        for topic, templates in topics.items()
        for template in templates
        for number, example in enumerate(template.examples(count), start=1)
    ]


def demo() -> list[dict[str, str]]:
    """A small question set: rows of `id`, `question` and `answer`."""
    return [
        {"id": template.name, "question": example.question, "answer": example.answer}
        for template in demo_questions.TEMPLATES
        for example in template.examples(1)
    ]
