"""The cells of one sheet, as the values that their author meant."""

import re
from bisect import bisect_right
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Any

from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import BUILTIN_FORMATS, BUILTIN_FORMATS_MAX_SIZE, STRIP_RE
from openpyxl.utils.escape import unescape
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

from cgttrl.data import limits
from cgttrl.data.row import RETYPE, Unreadable, failed_formula

Grid = dict[int, dict[int, Any]]  # row -> column -> value, with no empty cell or row

_EAST_ASIAN_DATES = {*range(27, 37), *range(50, 59)}  # number formats that a workbook uses without spelling them out
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


class _Parser(WorkSheetParser):
    """openpyxl's public readers fill in every empty cell, and show a formula or its result but never both."""

    def __init__(self, book: ExcelReader, part: str) -> None:
        styles = {"date_formats": book.wb._date_formats, "timedelta_formats": book.wb._timedelta_formats}
        super().__init__(book.archive.open(part), book.shared_strings, True, book.wb.epoch, rich_text=True, **styles)
        self.workbook = book.wb
        # Programs that cannot calculate store 0 for every formula, and ask Excel to put that right.
        self.is_stale = b'fullCalcOnLoad="1"' in book.archive.read(book.parser.workbook_part_name)

    def parse_cell(self, element: Any) -> tuple[int, Any]:
        cell = super().parse_cell(element)
        value, is_formula = cell["value"], element.find(FORMULA_TAG) is not None
        if is_formula and ((value is None and cell["data_type"] != "str") or (value == 0 and self.is_stale)):
            value = Unreadable("a formula with no stored result. Open the workbook in a spreadsheet, and save it.")
        elif value is not None and cell["data_type"] == "e":
            value = failed_formula(value)
        elif isinstance(value, str | list):
            value = unescape(value if isinstance(value, str) else "".join(map(_run_text, value))).strip()
        elif value is not None and not isinstance(value, bool):
            value = self._formatted(value, cell["style_id"])
        return cell["column"], value

    def _formatted(self, value: Any, style: int) -> Any:
        code = self.workbook._cell_styles[style].numFmtId
        if code in _EAST_ASIAN_DATES:
            return Unreadable(f"a date or time, which may have been typed as a fraction. {RETYPE}")
        if code < BUILTIN_FORMATS_MAX_SIZE:
            layout = BUILTIN_FORMATS.get(code, "")
        else:
            layout = self.workbook._number_formats[code - BUILTIN_FORMATS_MAX_SIZE]
        layout = re.sub(r"[\\_].", "", STRIP_RE.sub("", layout[:255])).lower()  # without its literal text
        if isinstance(value, date):
            return _date(value, layout)
        return _time(value, layout) if isinstance(value, time | timedelta) else _number(value, layout)


def read_grid(book: ExcelReader, part: str, place: str) -> Grid:
    parser, grid = _Parser(book, part), {}
    for count, (number, cells) in enumerate(parser.parse(), 1):
        limits.check_rows(count, place)
        if filled := {column: value for column, value in cells if value not in (None, "")}:
            grid[number] = filled
    # One long text may be shown in many cells, so the size of the file does not bound that of the sheet.
    size, numbers = sum(_size(value) for cells in grid.values() for value in cells.values()), sorted(grid)
    for merged in parser.merged_cells.mergeCell if parser.merged_cells else ():
        # A cell that is merged downwards, such as a passage, belongs to each of its rows.
        if (value := grid.get(merged.min_row, {}).get(merged.min_col)) is not None:
            below = numbers[bisect_right(numbers, merged.min_row) : bisect_right(numbers, merged.max_row)]
            limits.check_bytes(size := size + len(below) * _size(value), limits.MAX_WORKBOOK_BYTES, place)
            for number in below:
                grid[number][merged.min_col] = value
    limits.check_bytes(size, limits.MAX_WORKBOOK_BYTES, place)
    return {number: grid[number] for number in numbers}


def _size(value: Any) -> int:
    return 16 + (len(value) if isinstance(value, str) else 0)


def _run_text(run: Any) -> str:
    """Part of a cell in one font. Without its height, 5 squared would read as 52."""
    text, height = str(run), getattr(getattr(run, "font", None), "vertAlign", None)
    if height == "superscript" and text.strip() not in ("", "st", "nd", "rd", "th"):
        return f"^{{{text}}}"
    if height == "subscript" and text.strip():
        return text.translate(_SUBSCRIPTS) if text.isdecimal() else f"_{{{text}}}"
    return text


def _number(value: float, layout: str) -> Any:
    shown = Decimal(f"{value:.15g}").normalize()  # a spreadsheet's precision, at which 0.1 + 0.2 is 0.3
    if abs(value) >= 10**15 and len(shown.as_tuple().digits) > 12:
        return Unreadable(f"a number that is longer than the 15 digits that a spreadsheet keeps. {RETYPE}")
    if "%" in layout:
        return f"{shown.scaleb(2):f}%"
    if "?/" in layout and abs((fraction := Fraction(shown).limit_denominator(1000)) - value) < 1e-12:
        return str(fraction)
    return float(shown)


def _date(value: date, layout: str) -> Any:
    if ("d" in layout) != ("y" in layout):  # what is typed as 3/4 or 1/50 is shown without its year or day
        return Unreadable(f"the date {value:%Y-%m-%d}, which may have been typed as a fraction or a range. {RETYPE}")
    return _time(value.time(), layout) if isinstance(value, datetime) and "h" in layout and "d" not in layout else value


def _time(value: time | timedelta, layout: str) -> str:
    if isinstance(value, time):
        value = timedelta(hours=value.hour, minutes=value.minute, seconds=value.second)
    minutes, seconds = divmod(round(value.total_seconds()), 60)
    if "h" not in layout and "s" in layout:
        return f"{minutes}:{seconds:02}"
    hours, rest = minutes // 60, f":{minutes % 60:02}" + (f":{seconds:02}" if seconds else "")
    return f"{hours % 12 or 12}{rest} {'AM' if hours < 12 else 'PM'}" if "am/pm" in layout else f"{hours}{rest}"
