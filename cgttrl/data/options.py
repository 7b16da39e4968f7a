"""The choices of a multiple-choice question, in the shapes that data sets give them."""

import ast
import hashlib
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from string import ascii_uppercase as LETTERS
from typing import Any

from cgttrl.data.columns import incorrect_columns, option_columns
from cgttrl.data.limits import MAX_QUESTION_CHARACTERS
from cgttrl.data.row import Row

_QUOTED = r"""(?:'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+")"""


def read_options(row: Row) -> list[str]:
    """The choices in order, without their letters."""
    name = row.column("options")
    values = _as_list(row.cells[name], row) if name else [row.cells[key] for key in option_columns(tuple(row.cells))]
    mixed = mixed_options(row)
    options = mixed or [row.as_text(value, name or "options") for value in values]
    while options and not options[-1]:
        options.pop()
    if len(options) > len(LETTERS):
        raise row.error(f"there are {len(options)} options. Keep at most {len(LETTERS)}, one for each letter.")
    if mixed:  # these never had letters of their own
        return options
    lettered = list(zip(LETTERS, options, strict=False))
    # Only when all carry their own letter is it a label: "A. Lincoln" may be a name. AQuA repeats some: "A)A)5".
    labels = [re.match(rf"(?i)(?:\(?{letter} ?[).:]\s*)+", option) for letter, option in lettered]
    return [label.string[label.end() :] for label in labels if label] if all(labels) else options


def mixed_options(row: Row) -> list[str]:
    """The answer among the row's incorrect ones, if it has any, in an order that is blind to which is right."""
    incorrect = {row.as_text(row.cells[name], name) for name in incorrect_columns(tuple(row.cells))} - {""}
    if not incorrect:
        return []
    question = row.text("question")  # without it, options that recur would always get the same letters
    options = (incorrect | {row.text("answer")}) - {""}
    return sorted(options, key=lambda option: hashlib.sha256(f"{question}\n{option}".encode()).digest())


def with_options(question: str, options: list[str]) -> str:
    lines = [f"({letter}) {option}" for letter, option in zip(LETTERS, options, strict=False)]
    return "\n".join([question, "Options:", *lines]) if options else question


def option_letter(answer: str, options: list[str], row: Row) -> str:
    """The gold answer as a letter, since that is what a model shown the options will give."""
    letters = LETTERS[: len(options)]
    if (label := re.fullmatch(r"\(?([A-Z])\)?", answer)) and label[1] in letters:
        return label[1]
    if options.count(answer) == 1:
        return letters[options.index(answer)]
    if (label := re.match(r"\(?([A-Za-z])(?:[).:]|$)", answer)) and label[1].upper() in letters:
        return label[1].upper()
    raise row.error(f"the answer {answer[:40]!r} is not one of the options. Give its letter, A to {letters[-1]}.")


def _as_list(value: Any, row: Row) -> list[Any]:
    if isinstance(value, Mapping):
        value = value["text"] if "text" in value else [value[label] for label in sorted(value, key=str)]
    if isinstance(value, list | tuple):
        return list(value)
    text = row.as_text(value, "options")
    if not text:
        return []
    if len(text) > MAX_QUESTION_CHARACTERS:
        raise row.error(f"the options have {len(text):,} characters; the limit is {MAX_QUESTION_CHARACTERS:,}.")
    if isinstance(written := _python_value(text), list | dict):
        return _as_list(written, row)
    is_mapping = text.startswith("{'")  # one that holds arrays, whose line breaks part nothing
    for separator in (r"\n", r"\|", r"[,;]?\s(?=\(?[B-Z]\))", ";"):
        if len(parts := re.split(separator, text)) > 1 and not is_mapping:
            return [part for part in parts if part.strip()]
    raise row.error(f"cannot tell the options apart in {text[:40]!r}. Separate them with | or with line breaks.")


def _python_value(text: str) -> Any:
    """A list, an array or a mapping, as pandas writes it into a cell. None for any other text."""
    if re.fullmatch(rf"\[(?:\s*+{_QUOTED})++\s*+\]", text):  # an array has no commas, and Python would join its items
        text = f"[{', '.join(re.findall(_QUOTED, text))}]"
    if re.match(r"""[\[{]\s*["'\d-]""", text):
        errors = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)
        with suppress(*errors), warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text)
    return None
