"""What a template is, and how it becomes a fixed list of examples."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

MOST_ATTEMPTS = 5000


@dataclass(frozen=True)
class Example:
    question: str
    lines: Sequence[str]
    answer: str


class Unsuitable(Exception):
    """The drawn values make a poor question, such as half a person, so others are drawn."""


class Draw:
    """Seeded choices built on `random()` alone, the one method that Python keeps stable across versions."""

    def __init__(self, seed: str) -> None:
        self._random = random.Random(seed).random
        self.kept = 0

    def one[T](self, options: Sequence[T]) -> T:
        return options[int(self._random() * len(options))]

    def some[T](self, options: Sequence[T], count: int) -> list[T]:
        left = list(options)
        return [left.pop(self.one(range(len(left)))) for _ in range(count)]

    def in_turn[T](self, options: Sequence[T]) -> T:
        """Rotate through the options, so that no answer is more common than another."""
        return options[self.kept % len(options)]


@dataclass(frozen=True)
class Template:
    name: str  # also the seed, so that adding a template leaves the others as they were
    write: Callable[[Draw], Example]

    def examples(self, count: int) -> list[Example]:
        draw = Draw(self.name)
        by_question: dict[str, Example] = {}
        for _ in range(MOST_ATTEMPTS):
            try:
                example = self.write(draw)
            except Unsuitable:
                continue
            by_question.setdefault(example.question, example)
            draw.kept = len(by_question)
            if draw.kept == count:
                return list(by_question.values())
        raise ValueError(f"template {self.name} gave {draw.kept} of {count} questions; widen its ranges")


def templates(*writers: Callable[[Draw], Example]) -> list[Template]:
    return [Template(write.__name__.replace("_", "-"), write) for write in writers]
