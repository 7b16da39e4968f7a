"""What CSV files and workbooks have in common: a header somewhere near the top, and rows under it."""

from collections.abc import Iterator, Sequence
from typing import Any

from cgttrl.data.columns import USUAL_NAMES, Wanted, has_options, matching_columns, missing_column
from cgttrl.data.row import Row
from cgttrl.data.typed_answers import typed_answers
from cgttrl.errors import InputError

HEADER_ROWS = 30

Record = tuple[int, list[Any]]  # a line's or row's number, and its cells; an empty one is ""


def no_header(place: str, names: Sequence[str], wanted: Wanted) -> InputError:
    return InputError(f"{place}: {missing_column(wanted.role, names, wanted.columns)} If there is no header, add one.")


def table_rows(
    header: Record, records: Sequence[Record], place: str, wanted: Wanted, *, semicolons: bool = False
) -> Iterator[Row]:
    """`place` is what goes before a record's number, such as "a.csv, line"."""
    names = tuple(header[1])
    for role in USUAL_NAMES:
        found = matching_columns(names, role, wanted.columns)
        if len(found) > len(set(found)):
            raise InputError(f"{place} {header[0]}: two columns are named {found[0]!r}. Rename one.")
    records = [record for record in records if record[1] != header[1]]  # it comes again where files were joined
    answer_columns = matching_columns(names, "answer", wanted.columns)
    if answer_columns and not has_options(names, wanted.columns):  # or an answer has to stay as its option is written
        column = names.index(answer_columns[0])
        answers = typed_answers([cells[column] for _, cells in records], semicolons)
        for (_, cells), answer in zip(records, answers, strict=True):
            cells[column] = answer
    for number, cells in records:
        yield Row(f"{place} {number}", dict(zip(names, cells, strict=False)), wanted.columns)
