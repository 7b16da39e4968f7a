"""One row of any source, and its cells as text."""

import math
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

from cgttrl.data.columns import matching_columns, missing_column
from cgttrl.data.records import Columns
from cgttrl.errors import InputError

RETYPE = "Format the cell as text, and retype it."

_HALF_CHARACTER = re.compile("[\ud800-\udfff]")
_TERMINAL_NOISE = re.compile(r"\x1b\[[\d;]*m|\0")  # colours hold digits, which would pass for an answer
_WORD = re.compile(r"\S{1,200}")  # composing takes quadratic time in a run of accents


@dataclass(frozen=True)
class Unreadable:
    """A cell whose value is lost or in doubt. It is an error only in a column that is read."""

    holds: str  # what, and the remedy


def failed_formula(error: str) -> Unreadable:
    return Unreadable(f"the spreadsheet error {error[:40]!r}. Mend the formula. To mean this text, put it in `...`.")


@dataclass(frozen=True)
class Row:
    place: str  # such as "questions.csv, line 3"
    cells: Mapping[str, Any]
    columns: Columns

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.place}: {problem}")

    def column(self, role: str, *, required: bool = False) -> str | None:
        """The name of the column in this role. One that the user named is always required."""
        names = tuple(self.cells)
        found = matching_columns(names, role, self.columns)
        if len(found) > 1:
            raise self.error(f"{found[0]!r} and {found[1]!r} could both be the {role} column. Rename one.")
        if not found and (required or getattr(self.columns, role, None)):
            raise self.error(missing_column(role, names, self.columns))
        return found[0] if found else None

    def text(self, role: str, *, required: bool = False) -> str:
        name = self.column(role, required=required)
        return "" if name is None else self.as_text(self.cells[name], name)

    def as_text(self, value: Any, name: str) -> str:
        if isinstance(value, str):
            if not value.isascii() and _HALF_CHARACTER.search(value):
                raise self.error(f"{name!r} holds half of a Unicode character. Remove it, or write it whole.")
            return _tidy(value)
        if isinstance(value, Unreadable):
            raise self.error(f"{name!r} holds {value.holds}")
        if isinstance(value, datetime):
            return str(value).removesuffix(" 00:00:00")
        if value is None or (isinstance(value, float) and math.isnan(value)):
            return ""
        if isinstance(value, float):
            return format(Decimal(str(value)), "f").removesuffix(".0")
        if isinstance(value, Mapping | list | tuple | set | bytes):
            raise self.error(f"{name!r} holds a {type(value).__name__} value. It must be text or a number.")
        return str(value)


def _tidy(text: str) -> str:
    if "\x1b" in text or "\0" in text:
        text = _TERMINAL_NOISE.sub("", text)
    if not unicodedata.is_normalized("NFC", text):  # macOS may keep an accent apart from its letter
        text = _WORD.sub(lambda word: unicodedata.normalize("NFC", word[0]), text)
    return text.replace("\r\n", "\n").replace("\N{NO-BREAK SPACE}", " ").strip()


def make_row(place: str, item: Any, columns: Columns) -> Row:
    """A row from a JSON or Python value, where a bare string is a question."""
    if isinstance(item, str):
        return Row(place, {columns.question or "question": item}, columns)
    if isinstance(item, Mapping):
        return Row(place, {str(name): value for name, value in item.items()}, columns)
    raise InputError(
        f'{place}: found a {type(item).__name__} value. A row is a string, or an object such as {{"question": "..."}}.'
    )
