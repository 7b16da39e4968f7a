"""The one reader: from a path, a name or a sequence to rows."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from cgttrl.data import hub
from cgttrl.data.columns import Wanted
from cgttrl.data.files import check_file, file_rows
from cgttrl.data.limits import check_rows
from cgttrl.data.records import USUAL_COLUMNS, Example, Question, Response, Source
from cgttrl.data.row import Row, make_row
from cgttrl.errors import InputError
from cgttrl.storage import data_folder

BUILT_IN = ("starter", "demo", "logic")
POOL_NAME = re.compile(r"\w[\w-]{0,59}")  # no dot or slash, so a name is never taken for a data file
_SHEET = re.compile(r"(?i)(.+\.xls[xm]):([^:/\\]+)")  # a sheet's name holds none of these


def added_pools_folder() -> Path:
    return data_folder() / "pools"


def added_pool_path(name: str) -> Path:
    return added_pools_folder() / f"{name}.jsonl"


def added_pool_names() -> list[str]:
    return sorted(path.stem for path in added_pools_folder().glob("*.jsonl"))


def is_built_in(source: Source) -> bool:
    """A pool that the user added keeps its name, even if a built-in one has since taken it."""
    return source in BUILT_IN and not added_pool_path(str(source)).is_file()


def describe(source: Source) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "the given list"


def source_files(source: Source, split: str, *, streamed: bool = False) -> list[Path]:
    """The files behind a source, fetched if need be. Built-in sets, sequences and named sheets are not whole files."""
    if not isinstance(source, str | os.PathLike) or is_built_in(source) or _SHEET.fullmatch(os.fspath(source)):
        return []
    if isinstance(source, str) and source.startswith(hub.PREFIX):
        return [check_file(path, streamed) for path in hub.dataset_files(source, split)]
    if isinstance(source, str) and POOL_NAME.fullmatch(source):
        if added_pool_path(source).is_file():
            return [added_pool_path(source)]
        if not Path(source).exists():
            names = ", ".join([*BUILT_IN, *added_pool_names()])
            raise InputError(
                f"There is no file, set or pool named {source!r}. Give a path, hf:owner/name, or: {names}."
            )
    return [check_file(Path(source), streamed)]


def read_rows(source: Source, wanted: Wanted) -> Iterator[Row]:
    """Every row of the source, which must have at least one."""
    count, name = 0, describe(source)
    for count, row in enumerate(_rows(source, wanted), 1):
        if not wanted.streamed:
            check_rows(count, name)
        yield row
    if not count:
        raise InputError(f"There are no {wanted.role}s in {name}. Add at least one.")


def _rows(source: Source, wanted: Wanted) -> Iterator[Row]:
    if not isinstance(source, str | os.PathLike):
        yield from _memory_rows(source, describe(source), wanted)
    elif is_built_in(source):
        import cgttrl_pools

        yield from _memory_rows(getattr(cgttrl_pools, str(source))(), str(source), wanted)
    elif named := _SHEET.fullmatch(os.fspath(source)):
        yield from file_rows(check_file(Path(named[1])), wanted, sheet=named[2])
    else:
        for path in source_files(source, wanted.split, streamed=wanted.streamed):
            yield from file_rows(path, wanted)


def _memory_rows(items: object, name: str, wanted: Wanted) -> Iterator[Row]:
    # Iterating over a mapping or a data frame gives its column names, which would pass for questions.
    if not isinstance(items, Iterable) or isinstance(items, Mapping | bytes) or hasattr(items, "columns"):
        raise InputError(f"Cannot read a {type(items).__name__} value. Give a path, a name, or a list of rows.")
    for position, item in enumerate(items, 1):
        place = f"{name}, item {position}"
        if isinstance(item, Question | Example | Response):
            yield Row(place, vars(item), USUAL_COLUMNS)
        else:
            yield make_row(place, item, wanted.columns)
