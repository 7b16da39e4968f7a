"""A table's column of answers, which a spreadsheet or a country's habits may have respelled."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from cgttrl.data.row import RETYPE, Unreadable

_MISSING = ("n/a", "N/A", "NA", "NaN", "nan", "NULL")
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_DOUBTFUL = re.compile(
    rf"(?P<date>\d\d?-{_MONTH}|{_MONTH}-\d\d)|(?P<rounded>-?\d\.\d{{5}}E\+1[1-9])|(?P<negative>\([\d.]+\)|[\d.]+-)"
)
_DOUBTS = {
    "date": f"which is how a spreadsheet shows a fraction that it took for a date. {RETYPE}",
    "rounded": f"which is how a spreadsheet rounds a long number. {RETYPE}",
    "negative": "which may or may not be a negative number. Write it bare, or with a minus sign in front.",
}

_UNIT = r"(?: ?[%€]| [^\W\d]+)?"
_COMMA_STYLE = re.compile(rf"-?(?:[1-9]\d{{0,2}}(?:[. \xa0\u202f]\d{{3}})+|\d+)(?:,\d+)?{_UNIT}")
_POINT_STYLE = re.compile(rf"-?(?:[1-9]\d{{0,2}}(?:,\d{{3}})+|\d+)(?:\.\d+)?{_UNIT}")
_MAY_BE_LIST = re.compile(r"-?\d+,(?:0|[1-9]\d*)")


def typed_answers(cells: Sequence[Any], semicolons: bool) -> Iterator[Any]:
    """The cells with decimal points, and those that could mean two things marked as unreadable."""
    # Only the column as a whole tells whether 1.200 is more than 2, and whether 2,5 is one number or two.
    texts = [cell for cell in cells if isinstance(cell, str)]
    commas = [text for text in texts if "," in text and _only(_COMMA_STYLE, text, _POINT_STYLE)]
    has_points = any("\\" in text or ("." in text and _only(_POINT_STYLE, text, _COMMA_STYLE)) for text in texts)
    has_commas = any(semicolons or not _MAY_BE_LIST.fullmatch(text) for text in commas)
    for cell in cells:
        if not isinstance(cell, str):
            yield cell
        elif cell in _MISSING:
            yield ""
        elif doubt := _DOUBTFUL.fullmatch(cell):
            yield Unreadable(f"{cell[:40]!r}, {_DOUBTS[str(doubt.lastgroup)]}")
        elif has_points or not re.search("[.,]", cell) or not _COMMA_STYLE.fullmatch(cell):
            yield cell
        elif has_commas:
            yield re.sub(r"[. \xa0\u202f](?=\d)", "", cell).replace(",", ".")
        elif semicolons or not _POINT_STYLE.fullmatch(cell):
            yield Unreadable(
                f"{cell[:40]!r}, which can be read in two ways. Write a decimal as 2.5, thousands as 1200, "
                'and a list as "2, 5".'
            )
        else:
            yield cell


def _only(style: re.Pattern[str], text: str, other: re.Pattern[str]) -> bool:
    return bool(style.fullmatch(text)) and not other.fullmatch(text)
