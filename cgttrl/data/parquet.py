"""Parquet, read a few rows at a time."""

import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

from cgttrl.data import limits
from cgttrl.data.columns import Wanted
from cgttrl.data.row import Row
from cgttrl.errors import InputError


def parquet_rows(content: bytes | None, path: Path, wanted: Wanted) -> Iterator[Row]:
    """Without its content, the file is streamed and may be of any size."""
    is_streamed, limit = content is None, limits.byte_limit(path)
    try:
        source = path if content is None else io.BytesIO(content)
        file = pyarrow.parquet.ParquetFile(source, buffer_size=2**20, pre_buffer=False)
        if not is_streamed:
            limits.check_rows(file.metadata.num_rows, path)
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            limits.check_bytes(sum(group.total_byte_size for group in groups), limit, path)
        labels = _class_labels(file.schema_arrow.metadata or {})
        number = size = 0
        for batch in file.iter_batches(batch_size=64):
            size = batch.nbytes + (0 if is_streamed else size)  # the stated size counts a repeated value once
            limits.check_bytes(size, limit, path)
            for cells in _with_short_floats(batch).to_pylist():
                number += 1
                cells |= {name: names.get(cells[name]) for name, names in labels.items() if name in cells}
                yield Row(f"{path}, row {number}", cells, wanted.columns)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Arrow's own, and whatever odd values or metadata lead to
        raise InputError(f"{path} is not a whole Parquet file ({str(error)[:200]}). Fetch or save it again.") from None


def _with_short_floats(batch: pyarrow.RecordBatch) -> pyarrow.RecordBatch:
    """Widened directly, a 32-bit 0.1 would be 0.10000000149011612."""
    for index, field in enumerate(batch.schema):
        if pyarrow.types.is_float32(field.type):
            batch = batch.set_column(index, field.name, batch[index].cast("string").cast("float64"))
    return batch


def _class_labels(metadata: dict[bytes, bytes]) -> dict[str, dict[Any, str]]:
    """Hub sets such as MMLU store an answer as a number, and what it stands for in the schema."""
    features = json.loads(metadata.get(b"huggingface", b"{}")).get("info", {}).get("features", {})
    return {
        name: dict(enumerate(feature["names"]))
        for name, feature in features.items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }
