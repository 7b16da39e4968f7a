"""Labelled question sets, split into the questions that a model adapts on and those that it never sees."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from cgttrl.data import Columns, Question, Source, read_answer_key, read_questions
from cgttrl.data.sources import describe
from cgttrl.errors import InputError

Split = Literal["own", "unseen"]
_USUAL_OWN = 100


@dataclass(frozen=True)
class QuestionSet:
    name: str
    questions: Sequence[Question]
    gold: Sequence[str]

    @classmethod
    def read(cls, source: Source, columns: Columns, limit: int | None) -> "QuestionSet":
        name, questions, gold = describe(source), read_questions(source, columns)[:limit], []
        for question, answer in zip(questions, read_answer_key(source, columns), strict=False):
            if answer is None:
                raise InputError(
                    f"Question {question.id} of {name} has no answer to score against. "
                    "Fill it in, or name the column with --answer-column."
                )
            gold.append(answer)
        short = name if name.startswith("hf:") else "/".join(Path(name).parts[-2:])  # many sets are a test.json
        return cls(short, questions, gold)

    def first(self, count: int | None) -> Sequence[Question]:
        """The questions to adapt on. By default, at least as many stay unseen."""
        return self.questions[: count or max(1, min(_USUAL_OWN, len(self.questions) // 2))]

    def split(self, own_texts: Collection[str]) -> dict[Split, "QuestionSet"]:
        """By text, so that a question that a set repeats never counts as unseen."""
        parts: dict[Split, list[int]] = {"own": [], "unseen": []}
        for index, question in enumerate(self.questions):
            parts["own" if question.text in own_texts else "unseen"].append(index)
        return {
            split: QuestionSet(self.name, [self.questions[i] for i in indices], [self.gold[i] for i in indices])
            for split, indices in parts.items()
            if indices
        }
