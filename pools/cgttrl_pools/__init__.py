"""The built-in worked examples and questions, generated in memory from model-written templates."""

from cgttrl_pools import adding, demo_questions

__all__ = ["demo", "starter"]

EXAMPLES_PER_TEMPLATE = 20  # a multiple of 4, so that every option letter is right equally often
TOPICS = {
    "adding": adding.TEMPLATES,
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
