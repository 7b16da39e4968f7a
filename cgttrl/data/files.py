"""From a file to its rows, by the format that its name gives."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cgttrl.data import limits
from cgttrl.data.columns import Wanted
from cgttrl.data.delimited import delimited_rows
from cgttrl.data.json_text import json_line_rows, json_rows
from cgttrl.data.plain_text import text_rows
from cgttrl.data.row import Row
from cgttrl.errors import InputError

_LARGE_FILE_BYTES = 2**24
TABLE_FORMATS = (".parquet", ".jsonl", ".ndjson", ".json", ".csv", ".tsv")
WORKBOOK_FORMATS = (".xlsx", ".xlsm")
FORMATS = (*TABLE_FORMATS, *WORKBOOK_FORMATS, ".txt")
_OTHER_SPREADSHEETS = (".xls", ".xlsb", ".ods", ".fods", ".numbers", ".gsheet")


def file_format(name: str) -> str:
    return Path(name.lower().removesuffix(".gz")).suffix


def check_file(path: Path, streamed: bool = False) -> Path:
    """Refuse what can be refused without reading it."""
    try:
        path = path.expanduser()
        size = path.stat().st_size
    except FileNotFoundError:
        raise InputError(f"{path}: there is no such file. Check the path.") from None
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"{str(path)[:200]}: cannot open it ({getattr(error, 'strerror', error)}).") from None
    if file_format(path.name) in _OTHER_SPREADSHEETS:  # Numbers may save a folder
        raise InputError(f"{path}: this kind of spreadsheet cannot be read. Save or export it as .xlsx or .csv.")
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file in it.")
    if file_format(path.name) not in FORMATS:
        raise InputError(f"{path}: unknown file type. Save it as one of {', '.join(FORMATS)}, optionally with .gz.")
    if not (streamed and _is_worth_streaming(path)):
        limits.check_bytes(size, limits.MAX_FILE_BYTES, path)
    return path


def file_rows(path: Path, wanted: Wanted, sheet: str | None = None) -> Iterator[Row]:
    try:
        yield from _rows(path, wanted, sheet)
    except MemoryError:
        raise InputError(f"{path} does not fit in memory. Use a part of it.") from None


def _rows(path: Path, wanted: Wanted, sheet: str | None) -> Iterator[Row]:
    suffix = file_format(path.name)
    streamed = wanted.streamed and _is_worth_streaming(path)
    # A phone has neither pyarrow nor openpyxl.
    if suffix == ".parquet":
        from cgttrl.data.parquet import parquet_rows

        return parquet_rows(None if streamed else _read_bytes(path), path, wanted)
    if suffix in WORKBOOK_FORMATS:
        from cgttrl.data.workbook import workbook_rows

        return workbook_rows(_read_bytes(path), path, wanted, sheet)
    if streamed:
        return _streamed_json_rows(path, wanted)
    text = _decode(_read_bytes(path), path)
    if suffix in (".csv", ".tsv"):
        return delimited_rows(text, path, wanted)
    if suffix == ".txt":
        return text_rows(text, path, wanted)
    return json_rows(text, path, wanted, one_a_line=suffix != ".json")


def _is_worth_streaming(path: Path) -> bool:
    """A small file is read whole, which lets a JSON value span lines."""
    can_be = path.suffix.lower() == ".parquet" or file_format(path.name) in (".jsonl", ".ndjson")
    return can_be and path.stat().st_size > _LARGE_FILE_BYTES


@contextmanager
def _opened(path: Path) -> Iterator[io.BufferedIOBase]:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a whole gzip file ({error}). Fetch or compress it again.") from None
    except OSError as error:
        raise InputError(f"{path}: cannot read it ({error.strerror}). Check its permissions.") from None


def _read_bytes(path: Path) -> bytes:
    with _opened(path) as file:
        if isinstance(file, gzip.GzipFile):
            limit = limits.byte_limit(path)
            limits.check_bytes(file.seek(limit + 1), limit, path)  # seeking measures it without filling memory
            file.seek(0)
        return file.read()


def _decode(content: bytes, path: Path, first_line: int = 1) -> str:
    remedy = 'Save it as UTF-8 (in Excel, "CSV UTF-8").'
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + first_line
        raise InputError(f"{path}, line {line}: this is not UTF-8 text. {remedy}") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + first_line
        raise InputError(f"{path}, line {line}: there is a zero byte, which text does not hold. {remedy}")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _streamed_json_rows(path: Path, wanted: Wanted) -> Iterator[Row]:
    limit = limits.byte_limit(path)
    with _opened(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(limit + 1), b""), 1):
            limits.check_bytes(len(line), limit, f"{path}, line {number}")
            yield from json_line_rows(_decode(line, path, number), path, wanted, number)
