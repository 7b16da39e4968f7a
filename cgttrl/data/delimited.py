"""CSV and TSV, as spreadsheets save them and as people type them."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from cgttrl.data.columns import Wanted
from cgttrl.data.limits import check_rows
from cgttrl.data.row import Row, failed_formula
from cgttrl.data.tables import HEADER_ROWS, Record, no_header, table_rows
from cgttrl.errors import InputError

_SEPARATORS = ",\t;|"
_NO_SEPARATOR = "\x1f"  # in a file of one column, a comma is part of the question
_HEADER_CHARACTERS = 100_000
_ERRORS = frozenset(("#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#SPILL!", "#ERROR!"))


@dataclass(frozen=True)
class _Header:
    line: int  # its last, since a name may wrap
    separator: str
    names: list[str]


def delimited_rows(text: str, path: Path, wanted: Wanted) -> Iterator[Row]:
    if not text or text.isspace():
        return
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))  # long responses exceed the default
    header = _find_header(text[:_HEADER_CHARACTERS], path, wanted)
    names = header.names
    named_width = max(index for index, name in enumerate(names, 1) if name)
    records = _records(text, header, path)
    for line, cells in records:
        if not named_width <= len(cells) <= len(names) or any(cells[named_width:]):
            raise InputError(
                f"{path}, line {line}: the row has {len(cells)} cells and the header names {named_width}. "
                f"Give it a cell for each column, and put double quotes around a cell that holds {header.separator!r}."
            )
    yield from table_rows((header.line, names), records, f"{path}, line", wanted, semicolons=header.separator == ";")


def _find_header(text: str, path: Path, wanted: Wanted) -> _Header:
    """The early row, and the separator, that name the most known columns. What is above it is a title."""
    candidates = []
    for separator in _SEPARATORS:
        reader = csv.reader(_lines(text), delimiter=separator, skipinitialspace=True)
        for names in islice(reader, HEADER_ROWS):
            candidates.append(_Header(reader.line_num, separator, [name.strip() for name in names]))
    header = max(candidates, key=lambda each: (wanted.header_score(each.names), -each.line, len(each.names)))
    if not wanted.header_score(header.names):
        guess = min(candidates, key=lambda each: (not any(each.names), each.line, -len(each.names)))
        raise no_header(f"{path}, line {guess.line}", guess.names, wanted)
    return header if len(header.names) > 1 else _Header(header.line, _NO_SEPARATOR, header.names)


def _records(text: str, header: _Header, path: Path, quoting: Literal[0, 3] = csv.QUOTE_MINIMAL) -> list[Record]:
    """The records below the header that hold anything, each after the line that it starts on."""
    lines = islice(_lines(text), header.line, None)
    reader = csv.reader(lines, delimiter=header.separator, quoting=quoting, skipinitialspace=True, strict=True)
    records, line = [], header.line + 1
    try:
        for count, written in enumerate(reader, 1):
            check_rows(count, path)
            cells: list[Any] = [cell.strip() for cell in written]
            if any(cells) and cells != ["```"]:  # a code fence ends a table copied from a chat
                if not _ERRORS.isdisjoint(cells):
                    cells = [failed_formula(cell) if cell in _ERRORS else cell for cell in cells]
                records.append((line, cells))
            line = header.line + reader.line_num + 1
    except csv.Error:
        # Many programs quote nothing between tabs, so that a cell may just begin with a quotation.
        if header.separator == "\t" and reader.line_num == line - header.line and quoting != csv.QUOTE_NONE:
            return _records(text, header, path, csv.QUOTE_NONE)
        raise InputError(
            f"{path}, line {line}: a quote is not closed at the end of its cell. Put double quotes around "
            'the whole cell, and write each one inside it twice ("").'
        ) from None
    return records


def _lines(text: str) -> Iterator[str]:
    return (line[0] for line in re.finditer(r".+\n?|\n", text))  # a StringIO would copy it, at four bytes a character
