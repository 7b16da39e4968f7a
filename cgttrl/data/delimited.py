"""CSV and TSV, as spreadsheets save them and as people type them."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from cgttrl.data.columns import USUAL_NAMES, Wanted, matching_columns, missing_column
from cgttrl.data.row import Row
from cgttrl.errors import InputError

_SEPARATORS = ",\t;|"
_NO_SEPARATOR = "\x1f"  # in a file of one column, a comma is part of the question
_HEADER_LINES = 30
_MAX_HEADER_CHARACTERS = 20_000


@dataclass(frozen=True)
class _Header:
    line: int
    separator: str
    names: list[str]


def delimited_rows(text: str, path: Path, wanted: Wanted) -> Iterator[Row]:
    if not text.strip():
        return
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))  # long responses exceed the default
    header = _find_header(text, path, wanted)
    names = header.names
    named_width = max(index for index, name in enumerate(names, 1) if name)
    for line, cells in _records(text, header, path):
        # A header comes again where files were joined; a code fence ends a table copied from a chat.
        if not any(cells) or cells in (names, ["```"]):
            continue
        if not named_width <= len(cells) <= len(names) or any(cells[named_width:]):
            raise InputError(
                f"{path}, line {line}: the row has {len(cells)} cells and the header names {named_width}. "
                f"Give it a cell for each column, and put double quotes around a cell that holds {header.separator!r}."
            )
        yield Row(f"{path}, line {line}", dict(zip(names, cells, strict=False)), wanted.columns)


def _find_header(text: str, path: Path, wanted: Wanted) -> _Header:
    """The early line, and the separator, that name the most known columns. What is above it is a title."""
    candidates = [
        _Header(number, separator, _split_header(line, separator))
        for number, line in enumerate(islice(io.StringIO(text), _HEADER_LINES), 1)
        for separator in _SEPARATORS
    ]
    header = max(candidates, key=lambda each: (wanted.header_score(each.names), -each.line, len(each.names)))
    if not wanted.header_score(header.names):
        guess = min(candidates, key=lambda each: (not any(each.names), each.line, -len(each.names)))
        problem = missing_column(wanted.role, guess.names, wanted.columns)
        raise InputError(f"{path}, line {guess.line}: {problem} If the file has no header row, add one.")
    for role in USUAL_NAMES:
        found = matching_columns(tuple(header.names), role, wanted.columns)
        if len(found) > len(set(found)):
            raise InputError(f"{path}, line {header.line}: two columns are named {found[0]!r}. Rename one.")
    return header if len(header.names) > 1 else _Header(header.line, _NO_SEPARATOR, header.names)


def _split_header(line: str, separator: str) -> list[str]:
    names = next(csv.reader([line[:_MAX_HEADER_CHARACTERS]], delimiter=separator, skipinitialspace=True), [])
    return [name.strip() for name in names]


def _records(text: str, header: _Header, path: Path) -> Iterator[tuple[int, list[str]]]:
    """The cells of each record below the header, after the line that it starts on."""
    lines = islice(io.StringIO(text), header.line, None)
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
    line = header.line + 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = header.line + reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"{path}, line {line}: a quote is not closed at the end of its cell. Put double quotes around "
            'the whole cell, and write each one inside it twice ("").'
        ) from None
