"""From a file to its rows, by the format that its name gives."""

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cgttrl.data.columns import Wanted
from cgttrl.data.delimited import delimited_rows
from cgttrl.data.json_text import json_line_rows, json_rows
from cgttrl.data.row import Row, make_row
from cgttrl.errors import InputError

MAX_FILE_BYTES = 2**30
_LARGE_FILE_BYTES = 2**24
TABLE_FORMATS = (".parquet", ".jsonl", ".ndjson", ".json", ".csv", ".tsv")
FORMATS = (*TABLE_FORMATS, ".txt")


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
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file in it.")
    if file_format(path.name) not in FORMATS:
        raise InputError(f"{path}: unknown file type. Save it as one of {', '.join(FORMATS)}, optionally with .gz.")
    if not (streamed and _is_worth_streaming(path)):
        _check_size(size, path)
    return path


def file_rows(path: Path, wanted: Wanted) -> Iterator[Row]:
    suffix = file_format(path.name)
    streamed = wanted.streamed and _is_worth_streaming(path)
    if suffix == ".parquet":
        return _parquet_rows(path, wanted, streamed)
    if streamed:
        return _streamed_json_rows(path, wanted)
    text = _decode(_read_bytes(path), path)
    if suffix in (".csv", ".tsv"):
        return delimited_rows(text, path, wanted)
    if suffix == ".txt":
        return _line_rows(text, path, wanted)
    return json_rows(text, path, wanted, one_a_line=suffix != ".json")


def _check_size(size: int, path: Path) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(f"{path} holds more than {MAX_FILE_BYTES / 2**30:g} GiB, the limit. Use a part of it.")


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
            _check_size(file.seek(MAX_FILE_BYTES + 1), path)  # seeking measures it without filling memory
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
    with _opened(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_FILE_BYTES + 1), b""), 1):
            if len(line) > MAX_FILE_BYTES:
                raise InputError(f"{path}, line {number}: it is over {MAX_FILE_BYTES / 2**30:g} GiB. Put a row a line.")
            yield from json_line_rows(_decode(line, path, number), path, wanted, number)


def _line_rows(text: str, path: Path, wanted: Wanted) -> Iterator[Row]:
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            yield make_row(f"{path}, line {number}", line, wanted.columns)


def _parquet_rows(path: Path, wanted: Wanted, streamed: bool) -> Iterator[Row]:
    import pyarrow
    import pyarrow.parquet

    content = path if streamed else io.BytesIO(_read_bytes(path))
    try:
        file = pyarrow.parquet.ParquetFile(content, buffer_size=2**20, pre_buffer=False)
        labels = _class_labels(file.schema_arrow.metadata or {})
        number = size = 0
        for batch in file.iter_batches(batch_size=64):
            size = batch.nbytes + (0 if streamed else size)
            _check_size(size, path)
            for cells in batch.to_pylist():
                number += 1
                cells |= {name: names.get(cells[name]) for name, names in labels.items() if name in cells}
                yield Row(f"{path}, row {number}", cells, wanted.columns)
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError, json.JSONDecodeError) as error:
        raise InputError(f"{path} is not a whole Parquet file ({error}). Fetch or save it again.") from None


def _class_labels(metadata: dict[bytes, bytes]) -> dict[str, dict[Any, str]]:
    """Hub sets such as MMLU store an answer as a number, and what it stands for in the schema."""
    features = json.loads(metadata.get(b"huggingface", b"{}")).get("info", {}).get("features", {})
    return {
        name: dict(enumerate(feature["names"]))
        for name, feature in features.items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }
