"""One source's tasks: a list in memory, or an Arrow file in the cache that is mapped and never read whole."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
from filelock import FileLock

from cgttrl.curriculum.task import Kind, Task
from cgttrl.storage import cache_folder, json_lines, replacing

FORMAT_VERSION = 2  # raise it when the file changes, or the same source would be read as other tasks
PRIOR = "achievement_prior"
_TEXTS = [field.name for field in fields(Task) if field.name != PRIOR]
SCHEMA = pa.schema([*((name, pa.large_string()) for name in _TEXTS), (PRIOR, pa.float64())])
_BATCH = 64  # few, as one task's tests can take megabytes


@dataclass(frozen=True, eq=False)
class Part:
    fingerprint: str  # a hash of the tasks' texts, in order
    _batches: Sequence[pa.RecordBatch]

    @classmethod
    def of(cls, tasks: Iterable[Task]) -> "Part":
        marked = list(_marked_batches(tasks))
        return cls(marked[-1][1], [batch for batch, _ in marked])

    @property
    def kinds(self) -> set[Kind]:
        return {kind for batch in self._batches for kind in batch["kind"].unique().to_pylist()}

    @property
    def priors(self) -> list[float | None]:
        return [prior for batch in self._batches for prior in batch[PRIOR].to_pylist()]

    def __len__(self) -> int:
        return _BATCH * (len(self._batches) - 1) + len(self._batches[-1])

    def __getitem__(self, position: int) -> Task:
        batch, row = divmod(range(len(self))[position], _BATCH)
        return Task(**self._batches[batch].slice(row, 1).to_pylist()[0])

    def __iter__(self) -> Iterator[Task]:
        return self.without()

    def without(self, *names: str) -> Iterator[Task]:
        """The tasks with these fields left empty, and so unread."""
        for batch in self._batches:
            yield from (Task(**cells) for cells in batch.drop_columns(list(names)).to_pylist())


def cached_part(key: str, read: Callable[[], Iterable[Task]]) -> Part:
    path = cache_folder() / "corpora" / f"{key}.v{FORMAT_VERSION}.arrow"
    with suppress(OSError, pa.ArrowException):
        return _load(path)
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    with FileLock(path.with_suffix(".lock"), mode=0o600):
        with suppress(OSError, pa.ArrowException):  # another process may have written it while we waited
            return _load(path)
        with replacing(path) as file, pa.ipc.new_file(file, SCHEMA) as writer:
            for batch, fingerprint in _marked_batches(read()):
                writer.write_batch(batch, custom_metadata={"fingerprint": fingerprint})
        return _load(path)


def _load(path: Path) -> Part:
    reader = pa.ipc.open_file(pa.memory_map(str(path)))
    last = reader.get_batch_with_custom_metadata(reader.num_record_batches - 1)
    table = reader.read_all()
    table.drop_columns("tests").validate(full=True)  # the tests may be gigabytes
    return Part(last.custom_metadata["fingerprint"].decode(), table.to_batches())


def batches(tasks: Iterable[Task]) -> Iterator[Sequence[dict[str, Any]]]:
    rows = map(vars, tasks)
    while batch := list(islice(rows, _BATCH)):
        yield batch


def _marked_batches(tasks: Iterable[Task]) -> Iterator[tuple[pa.RecordBatch, str]]:
    """Each batch, with a hash of all the texts up to its end."""
    digest = hashlib.sha256()
    for rows in batches(tasks):
        digest.update(json_lines({name: row[name] for name in _TEXTS} for row in rows))
        yield pa.RecordBatch.from_pylist(rows, SCHEMA), digest.hexdigest()
