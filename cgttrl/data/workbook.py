"""Excel workbooks: finding the one sheet that holds the table."""

import io
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.stylesheet import apply_stylesheet

from cgttrl.data import limits
from cgttrl.data.columns import Wanted
from cgttrl.data.row import Row
from cgttrl.data.sheet_cells import Grid, read_grid
from cgttrl.data.tables import HEADER_ROWS, no_header, table_rows
from cgttrl.errors import InputError

_OLD_CONTAINER = b"\xd0\xcf\x11\xe0"


def workbook_rows(content: bytes, path: Path, wanted: Wanted, sheet: str | None) -> Iterator[Row]:
    grids = {name: grid for name, grid in _read_sheets(content, path, sheet).items() if grid}
    if not grids:
        return
    headers = {name: number for name, grid in grids.items() if (number := _header_row(grid, wanted))}
    if not headers:
        name, grid = next(iter(grids.items()))
        widest = max(list(grid)[:HEADER_ROWS], key=lambda number: len(grid[number]))
        raise no_header(f"{path}, sheet {name!r}, row {widest}", list(_names(grid[widest]).values()), wanted)
    name, *others = [name for name, number in headers.items() if number < max(grids[name])] or list(headers)[:1]
    if others:
        sheets = ", ".join(map(repr, [name, *others[:20]]))
        raise InputError(f'{path}: the sheets {sheets} all hold {wanted.role}s. Name one, as in "{path}:{name}".')
    yield from _sheet_rows(grids[name], headers[name], f"{path}, sheet {name!r}", wanted)


def _header_row(grid: Grid, wanted: Wanted) -> int | None:
    """The early row that names the most known columns. What is above it is a title."""
    early = list(grid)[:HEADER_ROWS]
    scores = {number: wanted.header_score(list(_names(grid[number]).values())) for number in early}
    best = max(early, key=scores.__getitem__)
    below = next((grid[number] for number in early if number > best), {})
    is_title = scores[best] < 1 and len(grid[best]) == 1 and len(_names(below)) > 1  # "Questions", over other names
    return None if not scores[best] or is_title else best


def _names(cells: Mapping[int, Any]) -> dict[int, str]:
    return {column: cell for column, cell in sorted(cells.items()) if isinstance(cell, str)}


def _sheet_rows(grid: Grid, header: int, place: str, wanted: Wanted) -> Iterator[Row]:
    """What stands in a column with no name is a note in the margin."""
    names = _names(grid[header])
    limits.check_bytes(8 * len(names) * len(grid), limits.MAX_WORKBOOK_BYTES, place)
    records = [
        (number, [cells.get(column, "") for column in names])
        for number, cells in grid.items()
        if number > header and any(column in names for column in cells)
    ]
    return table_rows((header, list(names.values())), records, f"{place}, row", wanted)


def _read_sheets(content: bytes, path: Path, named: str | None) -> dict[str, Grid]:
    """The sheet that is named, or else all that are not hidden."""
    if content.startswith(_OLD_CONTAINER):
        raise InputError(f"{path} has a password, or is an older Excel file. Save it as .xlsx, with no password.")
    try:
        with warnings.catch_warnings(action="ignore"):  # about features that it would lose on saving
            book = ExcelReader(_xml_parts(content, path), read_only=True, keep_links=False, rich_text=True)
            book.read_manifest()
            book.read_strings()
            book.read_workbook()
            apply_stylesheet(book.archive, book.wb)
            sheets = {
                link.target: sheet for sheet, link in book.parser.find_sheets() if link.Type.endswith("worksheet")
            }
            chosen = {
                part: sheet.name
                for part, sheet in sheets.items()
                if (sheet.name.strip().casefold() == named.strip().casefold() if named else sheet.state == "visible")
            }
            if named and not chosen:
                found = ", ".join(repr(sheet.name) for sheet in list(sheets.values())[:20])
                raise InputError(f"{path} has no sheet named {named!r}. Its sheets are: {found}.")
            return {name: read_grid(book, part, f"{path}, sheet {name!r}") for part, name in chosen.items()}
    except (InputError, MemoryError):
        raise
    except Exception as error:  # zipfile and openpyxl raise every kind
        raise InputError(
            f"{path} is not a whole Excel workbook ({str(error)[:200]}). Save it again as .xlsx."
        ) from None


def _xml_parts(content: bytes, path: Path) -> io.BytesIO:
    """The workbook without its pictures, and unpacked: a part may inflate to far more than the size that it states."""
    unpacked = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as archive, zipfile.ZipFile(unpacked, "w") as copy:
        parts = [part for part in archive.infolist() if part.filename.endswith((".xml", ".rels"))]
        limits.check_bytes(sum(part.file_size for part in parts), limits.MAX_WORKBOOK_BYTES, path)
        for part in parts:
            if part.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError("it is packed in an unusual way")
            with archive.open(part) as file:
                xml = file.read(part.file_size)
            if b"<!ENTITY" in xml.replace(b"\0", b""):  # entities can multiply, in UTF-16 too
                raise ValueError("it defines XML entities")
            copy.writestr(part.filename, xml)
    return unpacked
