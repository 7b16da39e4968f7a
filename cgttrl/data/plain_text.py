"""A `.txt` file: a question a line, unless its first line is a header."""

import re
from collections.abc import Iterator
from pathlib import Path

from cgttrl.data.columns import Wanted
from cgttrl.data.delimited import delimited_rows
from cgttrl.data.limits import check_rows
from cgttrl.data.row import Row, make_row
from cgttrl.errors import InputError

_OPTION_LINES = re.compile(r"\n[ \t]*\(?A[).] .*\n[ \t]*\(?B[).] ")


def text_rows(text: str, path: Path, wanted: Wanted) -> Iterator[Row]:
    first_line = text[:10_000].lstrip().partition("\n")[0]
    names = re.split("[\t,;|]", first_line.replace('"', ""))
    # Excel saves a table under this name too, and its answers must not become part of the questions.
    if wanted.header_score(names) > (0 if "\t" in first_line else 1):
        yield from delimited_rows(text, path, wanted)
        return
    check_rows(text.count("\n"), path)
    if options := _OPTION_LINES.search(text):
        number = text.count("\n", 0, options.start()) + 2
        raise InputError(
            f"{path}, line {number}: this looks like an option, but every line of a .txt file is a question. "
            "Put a question and its options on one line, or in one row of a spreadsheet."
        )
    lines = ((number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip())
    if wanted.header_score([first_line]):
        next(lines)
    for number, line in lines:
        yield make_row(f"{path}, line {number}", line, wanted.columns)
