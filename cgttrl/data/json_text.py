"""JSON and JSON lines. Either may hide under the other's name, so both are read as a run of values."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cgttrl.data.columns import Wanted, matching_columns, plain_name
from cgttrl.data.limits import check_rows
from cgttrl.data.row import Row, make_row
from cgttrl.errors import InputError

_VALUE_START = re.compile(r"[^\s\ufeff]")  # joined files keep their byte-order marks
_LIST_NAMES = ("examples", "questions", "data", "rows", "items")


def json_rows(text: str, path: Path, wanted: Wanted, *, one_a_line: bool) -> Iterator[Row]:
    check_rows(text.count("\n" if one_a_line else "\n{"), path)
    for line, value, is_whole_file in _values(text, path, one_a_line):
        items = _listed_rows(value, wanted) if is_whole_file else None
        if items is None:
            yield make_row(f"{path}, line {line}", value, wanted.columns)
        else:
            check_rows(len(items), path)
            for position, item in enumerate(items, 1):
                yield make_row(f"{path}, item {position}", item, wanted.columns)


def json_line_rows(text: str, path: Path, wanted: Wanted, line: int) -> Iterator[Row]:
    """The rows on one line of a file that is too large to read whole."""
    for _, value, _ in _values(text, path, True, line):
        yield make_row(f"{path}, line {line}", value, wanted.columns)


def _values(text: str, path: Path, one_a_line: bool, line: int = 1) -> Iterator[tuple[int, Any, bool]]:
    """Each top-level value, after its line number, and whether it is the only one."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    previous, is_first = 0, True
    found = _VALUE_START.search(text)
    while found:
        line += text.count("\n", previous, found.start())
        previous = found.start()
        try:
            value, end = decoder.raw_decode(text, previous)
        except json.JSONDecodeError as error:
            # A cut-off line is only noticed on the next one, which is not at fault.
            line = error.lineno if is_first and not one_a_line else line
            near = text[max(error.pos - 20, previous) : error.pos + 20]
            raise InputError(f"{path}, line {line}: broken JSON near {near!r} ({error.msg}). Mend it.") from None
        except RecursionError:
            raise InputError(f"{path}, line {line}: the JSON is nested too deeply. Use flat rows.") from None
        except ValueError as error:
            raise InputError(f"{path}, line {line}: {error}") from None
        found = _VALUE_START.search(text, end)
        yield line, value, is_first and not found
        is_first = False


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    cells: dict[str, Any] = {}
    for name, value in pairs:
        if name in cells:
            raise ValueError(f"an object has the key {name!r} twice. Keep one.")
        cells[name] = value
    return cells


def _listed_rows(value: Any, wanted: Wanted) -> list[Any] | None:
    """The rows of a list, or of an object that wraps one as BBH does. None if the value is itself a row."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else None
    lists = {name: item for name, item in value.items() if isinstance(item, list)}
    if matching_columns(tuple(name for name in value if name not in lists), wanted.role, wanted.columns):
        return None
    if len(lists) > 1 and matching_columns(tuple(lists), wanted.role, wanted.columns):  # a list for each column
        is_table = len({len(items) for items in lists.values()}) == 1
        return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)] if is_table else None
    named = [items for name, items in lists.items() if plain_name(name) in _LIST_NAMES]
    candidates = named or [items for items in lists.values() if items and isinstance(items[0], dict)]
    return candidates[0] if len(candidates) == 1 else None
