"""The values that reading gives."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Question:
    """What the loop sees of a question. It has no field for a gold answer, so none can leak."""

    id: str
    text: str


@dataclass(frozen=True)
class Example:
    """A worked example. The solution is empty where the source gives only an answer."""

    question: str
    solution: str
    answer: str


@dataclass(frozen=True)
class Response:
    """A model's response, with the gold answer to grade it against."""

    response: str
    answer: str
    question: str = ""


@dataclass(frozen=True)
class Columns:
    """The names of columns that do not go by a usual one."""

    question: str | None = None
    solution: str | None = None
    answer: str | None = None
    response: str | None = None


USUAL_COLUMNS = Columns()

Source = str | os.PathLike[str] | Sequence[str | Mapping[str, Any] | Question | Example | Response]
