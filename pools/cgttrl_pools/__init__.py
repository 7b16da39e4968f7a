"""The built-in worked examples and questions, generated in memory from model-written templates."""

from cgttrl_pools import (
    adding,
    ages,
    algebra,
    averages,
    dates,
    demo_questions,
    geometry,
    grouping,
    money,
    multiple_choice,
    percentages,
    rates,
    ratios,
    reasoning,
    units,
)

__all__ = ["demo", "starter"]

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


def starter() -> list[dict[str, str]]:
    """The starter pool: rows of `id`, `question`, `solution`, `answer` and `topic`, the same on every call."""
    return [
        {
            "id": f"{template.name}-{number}",
            "question": example.question,
            "solution": "\n".join(example.lines),
            "answer": example.answer,
            "topic": topic,
        }
        for topic, templates in TOPICS.items()
        for template in templates
        for number, example in enumerate(template.examples(EXAMPLES_PER_TEMPLATE), start=1)
    ]


def demo() -> list[dict[str, str]]:
    """A small question set: rows of `id`, `question` and `answer`."""
    return [
        {"id": template.name, "question": example.question, "answer": example.answer}
        for template in demo_questions.TEMPLATES
        for example in template.examples(1)
    ]
