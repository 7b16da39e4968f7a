"""Pools that the user has added under a name: their examples as JSON lines, beside a note of their source."""

from dataclasses import dataclass

from cgttrl.data import Columns, Source, read_examples
from cgttrl.data.records import USUAL_COLUMNS
from cgttrl.data.sources import POOL_NAME, added_pool_names, added_pool_path, describe, is_built_in
from cgttrl.errors import InputError
from cgttrl.retrieval.cache import open_pool
from cgttrl.retrieval.pool import Pool
from cgttrl.storage import json_lines, replacing, write_private


@dataclass(frozen=True)
class PoolInfo:
    name: str
    examples: int
    source: str


def add_pool(name: str, source: Source, columns: Columns = USUAL_COLUMNS, *, replace: bool = False) -> Pool:
    """Keep a copy of the source's examples under `name`, and index it."""
    from filelock import FileLock

    if not POOL_NAME.fullmatch(name):
        raise InputError(f"{name!r} cannot name a pool. Use up to 60 letters, digits, _ and -, not starting with -.")
    if is_built_in(name.lower()):
        raise InputError(f"{name!r} is built in. Choose another name.")
    path = added_pool_path(name)
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    with FileLock(path.with_suffix(".lock"), mode=0o600):
        if path.exists() and not replace:
            raise InputError(f"There is already a pool named {name!r}. Choose another name, or pass --replace.")
        with replacing(path) as file:
            file.writelines(json_lines([vars(example)]) for example in read_examples(source, columns))
        write_private(path.with_suffix(".source"), describe(source).encode(errors="replace"))
        return open_pool(name)


def list_pools() -> list[PoolInfo]:
    """The built-in pools, then the added ones by name."""
    built_in = [
        PoolInfo(name, len(read_examples(name)), "built-in") for name in ("starter", "logic") if is_built_in(name)
    ]
    return [*built_in, *map(_added_info, added_pool_names())]


def _added_info(name: str) -> PoolInfo:
    path = added_pool_path(name)
    note = path.with_suffix(".source")
    with path.open("rb") as lines:
        return PoolInfo(name, sum(1 for _ in lines), note.read_text("utf-8") if note.exists() else "unknown")
